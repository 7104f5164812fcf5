package records

import (
	"iter"
	"math"
	"unsafe"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// MaxLength is the most entries that a list can have.
const MaxLength = 1 << 36

// List is a view of one sequence of records and blanks. An index below 0 counts from its end.
type List struct {
	table   *Table
	entries *sequence
}

// Lists is the number of lists.
func (t *Table) Lists() int64 { return t.state.lists.length }

// NewList adds an empty list, and returns its number.
func (t *Table) NewList() (int64, error) {
	lists, size := &t.state.lists, int(unsafe.Sizeof(sequence{}))
	if lists.length == MaxLists {
		return 0, fault.Value("at most %d containers can share their frames", MaxLists)
	}
	if err := t.region.Reserve(lists.room(1, 1) + size); err != nil {
		return 0, err
	}
	t.widen(lists, lists.length, 1)
	t.set(lists, lists.length-1, t.region.Alloc(size))
	return lists.length - 1, nil
}

// List returns the list with this number.
func (t *Table) List(number int64) (List, error) {
	if number < 0 || number >= t.Lists() {
		return List{}, fault.Value("there is no list %d", number)
	}
	return List{t, region.At[sequence](t.region, t.get(&t.state.lists, number))}, nil
}

// Len is the number of records and blanks.
func (l List) Len() int64 { return l.entries.length }

// Index returns the index from the start that means the same.
func (l List) Index(index int64) (int64, error) {
	if index < -l.Len() || index >= l.Len() {
		return 0, fault.Index("index %d is out of range for a length of %d", index, l.Len())
	}
	if index < 0 {
		index += l.Len()
	}
	return index, nil
}

// At returns the record at an index that Index would accept.
func (l List) At(index int64) Record {
	if index < 0 {
		index += l.Len()
	}
	return Record(l.table.get(l.entries, index))
}

// Adopt puts a record at an index from the start, and releases the one that was there. The region
// must have the room that Reserve makes.
func (l List) Adopt(index int64, record Record) {
	l.table.release(Record(l.table.set(l.entries, index, region.Ref(record))))
}

// Records yields those from start up to stop, with their indices. It skips blanks, and quickly.
func (l List) Records(start, stop int64) iter.Seq2[int64, Record] {
	return func(yield func(int64, Record) bool) {
		for index := start; index < stop; index++ {
			if page, offset := l.table.locate(l.entries, index); *page == 0 {
				index += pageEntries - 1 - int64(offset/refSize)
			} else if record := l.At(index); record != Blank && !yield(index, record) {
				return
			}
		}
	}
}

// Room is what to reserve in the region for so many records of a form, at any indices.
func (l List) Room(f *Form, count int) int {
	return l.table.Room(f, count) + l.entries.room(0, min(int64(count), l.entries.pages))
}

func (l List) checkIndices(indices []int64) error {
	for _, index := range indices {
		if _, err := l.Index(index); err != nil {
			return err
		}
	}
	return nil
}

// Set replaces the entries at some indices, by one row of the values each or all by the same row.
// Where an index comes twice, the last wins.
func (l List) Set(indices []int64, v Values) error {
	rows, err := v.rows()
	if err == nil && rows != 1 && rows != len(indices) || v.Form != nil && v.Form.HasToken && len(indices) != 1 {
		err = fault.Value("%d indices came with %d values", len(indices), rows)
	}
	if err == nil {
		err = l.checkIndices(indices)
	}
	if err == nil {
		err = l.table.region.Reserve(l.Room(v.Form, len(indices)))
	}
	if err != nil {
		return err
	}
	if rows > 1 && v.Form.hasLoneFrames() {
		l.setLoneFrames(indices, v)
		return nil
	}
	// A row's last step lies just before it, unless each call brings a row for each environment.
	back, other := int64(1), int64(len(indices))
	for i, index := range indices {
		index, _ = l.Index(index)
		before := Blank
		if index >= back && v.Form.isOneStack() && l.table.FormOf(l.At(index-back)) == v.Form {
			before = l.At(index - back)
		}
		record := l.table.make(v, i%rows, before)
		if before == Blank || !l.table.follows(record, before, v.Form) {
			back, other = other, back
		}
		l.Adopt(index, record)
	}
	return nil
}

// Insert adds one record before an index, which is first clamped to the list. If the list would
// then be longer than limit, it loses the entry at the other end.
func (l List) Insert(index int64, v Values, limit int64) error {
	if rows, err := v.rows(); err != nil || rows != 1 {
		return fault.Value("the values do not hold one record")
	}
	atStart := index == 0
	if index < 0 {
		index += l.Len()
	}
	index = min(max(index, 0), l.Len())
	if err := l.reserveSplice(index, index, 1, l.table.Room(v.Form, 1)+PageSize); err != nil {
		return err
	}
	// The new record comes first, so that it can share the frames of the one that goes.
	l.splice(index, index, 1)
	l.Adopt(index, l.table.make(v, 0, Blank))
	if l.Len() > limit && atStart {
		l.splice(l.Len()-1, l.Len(), 0)
	} else if l.Len() > limit {
		l.splice(0, 1, 0)
	}
	return nil
}

// NoLimit lets Insert grow a list without bound.
const NoLimit = math.MaxInt64

// Splice replaces the entries from start up to stop by so many blanks. It reserves extra bytes too,
// so that the caller can go on to fill those blanks without a failure in between.
func (l List) Splice(start, stop, blanks int64, extra int) error {
	if start < 0 || stop < start || stop > l.Len() || blanks < 0 {
		return fault.Index("cannot replace the range %d to %d, of %d, by %d entries", start, stop, l.Len(), blanks)
	}
	if err := l.reserveSplice(start, stop, blanks, extra); err != nil {
		return err
	}
	l.splice(start, stop, blanks)
	return nil
}

func (l List) reserveSplice(start, stop, blanks int64, extra int) error {
	added := blanks - (stop - start)
	if added > MaxLength-l.Len() {
		return fault.Value("a container can have %d entries", int64(MaxLength))
	}
	written := int64(0)
	if moved := min(start+min(blanks, stop-start), l.Len()-stop); moved > 0 && added != 0 {
		written = pagesIn(moved)
	}
	return l.table.region.Reserve(l.entries.room(max(added, 0), written) + extra)
}

func (l List) splice(start, stop, blanks int64) {
	for index := range l.Records(start, stop) {
		l.Adopt(index, Blank)
	}
	if kept := stop - start; blanks < kept {
		l.table.narrow(l.entries, start+blanks, kept-blanks)
	} else {
		l.table.widen(l.entries, stop, blanks-kept)
	}
}

// Rotate moves the last entry to the start, so many times. A negative count goes the other way.
func (l List) Rotate(count int64) error {
	t, s, length := l.table, l.entries, l.Len()
	if length == 0 {
		return nil
	}
	if count = (count%length + length) % length; count > length/2 {
		count -= length
	}
	if err := t.region.Reserve(s.room(0, pagesIn(max(count, -count)))); err != nil {
		return err
	}
	for ; count > 0; count-- {
		t.set(s, -1, t.set(s, length-1, 0))
		s.moveFirst(-1)
	}
	for ; count < 0; count++ {
		t.set(s, length, t.set(s, 0, 0))
		s.moveFirst(1)
	}
	return nil
}

// Select keeps only the entries at these indices, which must differ, in this order. It uses them up.
func (l List) Select(indices []int64) error {
	t, count := l.table, int64(len(indices))
	if count > l.Len() {
		return fault.Index("cannot keep %d of %d entries", count, l.Len())
	}
	if err := l.checkIndices(indices); err != nil {
		return err
	}
	if err := t.region.Reserve(l.entries.room(0, pagesIn(count))); err != nil {
		return err
	}
	for i, index := range indices {
		index, _ = l.Index(index)
		indices[i] = int64(t.set(l.entries, index, 0))
	}
	l.splice(0, l.Len(), l.Len())
	for i, record := range indices {
		l.Adopt(int64(i), Record(record))
	}
	l.splice(count, l.Len(), 0)
	return nil
}

// Gather writes the values of the records at some indices to a column for each field, and reports
// whether it could: all must have this form. With blanksAsZeros they may be blanks too.
func (l List) Gather(indices []int64, f *Form, columns [][]byte, blanksAsZeros bool) (bool, error) {
	if rows, err := (Values{Form: f, Columns: columns}).rows(); f == nil || err != nil || rows != len(indices) && f.Size > 0 {
		return false, fault.Value("the outputs do not hold %d records", len(indices))
	}
	if err := l.checkIndices(indices); err != nil {
		return false, err
	}
	t := l.table
	var found [fetchAhead]Record
	for start := 0; start < len(indices); start += fetchAhead {
		some := found[:min(fetchAhead, len(indices)-start)]
		for i := range some {
			if some[i] = l.At(indices[start+i]); some[i] != Blank {
				kernel.Prefetch(t.region.UpTo(region.Ref(some[i]), min(f.width, 256)))
			}
		}
		for _, record := range some {
			if form := t.FormOf(record); form != f && (form != nil || !blanksAsZeros) {
				return false, nil
			} else if form != nil && f.Size < 1<<10 {
				t.prefetch(t.Body(record, f), f)
			}
		}
		for i, record := range some {
			// The frames of many large records would not stay in the cache, so those are fetched one ahead.
			if f.Size >= 1<<10 && i+1 < len(some) && some[i+1] != Blank {
				t.prefetch(t.Body(some[i+1], f), f)
			}
			t.readRow(record, f, columns, start+i)
		}
	}
	return true, nil
}

func (t *Table) readRow(record Record, f *Form, columns [][]byte, row int) {
	for i := range f.Fields {
		field := &f.Fields[i]
		if into := columns[i][row*field.Size:][:field.Size]; record == Blank {
			clear(into)
		} else {
			t.readField(t.Body(record, f), field, into)
		}
	}
}
