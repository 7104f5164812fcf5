package records

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/region"
)

// Entry is one record of a batch whose records may differ in form.
type Entry struct {
	Index  int64
	Record Record
	Form   int64 // 0 for a blank
	Token  int64 // 0 if its form has none
	Route  int64 // where the lanes of its fields start, among the routes
}

// So many cache misses can be in flight at once.
const fetchAhead = 32

// Survey sets the Record, Form and Token of entries that have an Index.
func (l List) Survey(entries []Entry) error {
	t := l.table
	for start := 0; start < len(entries); start += fetchAhead {
		some := entries[start:min(start+fetchAhead, len(entries))]
		for i := range some {
			index, err := l.Index(some[i].Index)
			if err != nil {
				return err
			}
			if some[i].Record = l.At(index); some[i].Record != Blank {
				kernel.Prefetch(t.region.UpTo(region.Ref(some[i].Record), 128))
			}
		}
		for i := range some {
			entry := &some[i]
			entry.Form, entry.Token = 0, 0
			if f := t.FormOf(entry.Record); f != nil {
				if entry.Form = f.Number; f.HasToken {
					entry.Token = t.Token(entry.Record)
				}
			}
		}
	}
	return nil
}

// A largeRead is one value that a helper thread may read.
type largeRead struct {
	record   Record
	form     *Form
	field    int
	into     []byte
	checksum *uint64
}

// Deal writes each value of the surveyed entries to the next row of the lane that its route names.
// Where a lane has room for checksums, it writes those too. It uses up the slices of both.
func (l List) Deal(entries []Entry, routes []int64, lanes, checksums [][]byte) error {
	t := l.table
	var later []largeRead
	bytes := 0
	for at, entry := range entries {
		f, err := l.formOf(entry)
		if err != nil {
			return err
		}
		if f == nil {
			continue
		}
		if ahead := at + 4; len(f.pools) > 0 && f.Size < 1<<12 && ahead < len(entries) {
			if next, _ := l.formOf(entries[ahead]); next != nil {
				t.prefetch(t.Body(entries[ahead].Record, next), next)
			}
		}
		body := t.Body(entry.Record, f)
		for i, lane := range routes[entry.Route:][:len(f.Fields)] {
			field := &f.Fields[i]
			into := take(&lanes[lane], field.Size)
			if field.Size <= LargestUnsummed {
				t.readField(body, field, into)
				continue
			}
			read := largeRead{entry.Record, f, i, into, nil}
			if len(checksums[lane]) > 0 {
				read.checksum = region.As[uint64](take(&checksums[lane], checksumSize))
			}
			// Unpacking and interleaving use scratch memory, of which the table has one.
			if t.spec.Compress || field.Interleaved || field.Size < 1<<12 {
				t.readLarge(read)
				t.keepChecksum(read)
			} else {
				later, bytes = append(later, read), bytes+field.Size
			}
		}
	}
	t.readInParallel(later, bytes)
	return nil
}

// formOf makes sure that an entry is still what Survey found.
func (l List) formOf(entry Entry) (*Form, error) {
	if entry.Index >= -l.Len() && entry.Index < l.Len() && l.At(entry.Index) == entry.Record {
		if f := l.table.FormOf(entry.Record); f == nil || f.Number == entry.Form {
			return f, nil
		}
	}
	return nil, fault.Value("the container was changed while it was being read")
}

func take(lane *[]byte, size int) []byte {
	row := (*lane)[:size]
	*lane = (*lane)[size:]
	return row
}

func (t *Table) readInParallel(reads []largeRead, bytes int) {
	if len(reads) == 0 {
		return
	}
	// A state and the next share most of their frames, so one core reads both while those are in its cache.
	const together = 4
	parallel.Run(parallel.Workers(bytes), (len(reads)+together-1)/together, func(_, at int) {
		for _, read := range reads[at*together : min((at+1)*together, len(reads))] {
			t.readLarge(read)
		}
	})
	for _, read := range reads {
		t.keepChecksum(read)
	}
}

// readLarge changes nothing in the table but its scratch memory.
func (t *Table) readLarge(r largeRead) {
	t.readField(t.Body(r.record, r.form), &r.form.Fields[r.field], r.into)
	if r.checksum != nil {
		*r.checksum = checksumOf(t.keptChecksum(r.record, r.form, r.field), r.into)
	}
}

func (t *Table) keepChecksum(r largeRead) {
	if r.checksum != nil {
		keep(t.keptChecksum(r.record, r.form, r.field), *r.checksum)
	}
}
