// Package records keeps lists of values whose shapes differ, with their frames stored once.
//
// A record is the arrays and numbers of one item. Its Form says how many there are and how each is
// cut into frames. A List is a sequence of records and blanks, which grows and shrinks at both ends
// in constant time. All the lists of a Table share its frames.
//
// A record in the region's arena:
//
//	| form (4) | token (8), if the form has one | references to frames (8 each) | the other bytes | checksums (8 each) |
//
// Only large values have a checksum. It is 0 until it is first needed, and no checkpoint holds it.
//
// A token is a number by which the caller knows the part of an item that it keeps by itself. The
// table reports each token whose record is gone: see TakeTokens.
//
// A method that returns an error has changed nothing. A Table is not safe for concurrent use, and
// its region must be private.
package records

import (
	"encoding/binary"

	"goreplay/goreplay/internal/arena"
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
)

// Spec describes a table.
type Spec struct {
	Compress bool `json:"compress"`
	// Frames is about how many the table will hold. It sizes their index, and more are fine.
	Frames int `json:"frames"`
}

// Limits of a table.
const (
	MaxLists = 1 << 16
	MaxForms = 1 << 20
	MaxPools = 64

	// Records up to each of these sizes have an arena of their own, since an arena takes memory in
	// pieces of several times its largest block.
	smallRecord = 2 << 10
	maxRecord   = 4 << 20

	formSize, tokenSize, refSize = 4, 8, 8
)

// Record is the place of one in the region.
type Record region.Ref

// Blank stands where a list has no record. Its form is 0.
const Blank Record = 0

type tableState struct {
	forms, lists sequence // of the places of each form's JSON, and of each list's own sequence
	pools        [MaxPools]poolEntry
	poolCount    int
	live, made   int64  // records
	unused       int    // of the region's heap, the bytes that directories have not filled
	newest       Record // Blank once it is gone
	dead         Record // the first of those whose tokens nobody has taken yet
}

// Table is a view of the lists, records and frames in one region.
type Table struct {
	spec         Spec
	region       *region.Region
	state        *tableState
	small, large *arena.Arena
	pools        []*frames.Pool
	forms        []*Form // by number, and nil until this view has needed it
	cutter       frames.Cutter
	echoes       map[*sequence]*echo  // by the entries of each list
	chained      map[*frames.Pool]int // frames found one batch back, since one was last found only by the index
}

// New takes the sections of a table from r. It must be the last to do so, since the table takes
// more of them as it meets new sizes of frames.
func New(r *region.Region, spec Spec) (t *Table, err error) {
	t = &Table{spec: spec, region: r, echoes: map[*sequence]*echo{}, chained: map[*frames.Pool]int{}}
	if t.state, err = region.Struct[tableState](r); err != nil {
		return nil, err
	}
	if t.small, err = arena.New(r, smallRecord); err != nil {
		return nil, err
	}
	if t.large, err = arena.New(r, maxRecord); err != nil {
		return nil, err
	}
	return t, t.attachPools()
}

// IsEmpty reports whether no list has an entry, and every token has been taken.
func (t *Table) IsEmpty() bool {
	for number := range t.Lists() {
		if l, _ := t.List(number); l.Len() > 0 {
			return false
		}
	}
	return t.state.dead == Blank
}

// Like makes an empty table in another region, with the same forms and as many lists.
func (t *Table) Like(r *region.Region) (*Table, error) {
	like, err := New(r, t.spec)
	for number := int64(1); err == nil && number < t.state.forms.length; number++ {
		if t.get(&t.state.forms, number) != 0 {
			err = like.Define(number, string(t.formText(number)))
		}
	}
	for err == nil && like.Lists() < t.Lists() {
		_, err = like.NewList()
	}
	if err != nil {
		return nil, err
	}
	like.state.made = t.state.made
	return like, nil
}

// Live is the number of records in the lists.
func (t *Table) Live() int64 { return t.state.live }

// Made is the number of records that have ever been stored.
func (t *Table) Made() int64 { return t.state.made }

// Bytes is the memory that the records, their frames and the lists take.
func (t *Table) Bytes() int {
	unused := t.state.unused + t.small.Unused() + t.large.Unused()
	for _, pool := range t.pools {
		unused += pool.Unused()
	}
	return t.region.HeapUsed() - unused
}

// Pools holds the frames of every form.
func (t *Table) Pools() []*frames.Pool { return t.pools }

func (t *Table) arenaOf(f *Form) *arena.Arena {
	if f.width <= smallRecord {
		return t.small
	}
	return t.large
}

// Room is what to reserve in the region for so many records of a form, which may be nil.
func (t *Table) Room(f *Form, count int) int {
	if f == nil {
		return 0
	}
	// A block has a header, is aligned, and leaves up to an eighth of each piece unused.
	piece := t.arenaOf(f).Piece()
	return (count*(f.width+40)*8/7/piece+2)*piece + count*f.frameRoom + f.slack
}

// FormOf returns the form of a record, or nil for Blank.
func (t *Table) FormOf(record Record) *Form {
	if record == Blank {
		return nil
	}
	return t.form(int64(binary.LittleEndian.Uint32(t.region.Bytes(region.Ref(record), formSize))))
}

// Body is the bytes of a record between the number of its form and its checksums.
func (t *Table) Body(record Record, f *Form) []byte {
	return t.region.Bytes(region.Ref(record), f.width)[formSize:f.checksums]
}

// Token returns that of a record whose form has one.
func (t *Table) Token(record Record) int64 {
	return int64(binary.LittleEndian.Uint64(t.region.Bytes(region.Ref(record)+formSize, tokenSize)))
}

// Allocate returns a record whose body is still to be filled. The region must have Room for it.
func (t *Table) Allocate(f *Form) Record {
	place := t.arenaOf(f).Alloc(f.width)
	binary.LittleEndian.PutUint32(t.region.Bytes(place, formSize), uint32(f.Number))
	t.state.live++
	t.renew(Record(place), f)
	return Record(place)
}

// renew prepares a record for new values.
func (t *Table) renew(record Record, f *Form) {
	clear(t.region.Bytes(region.Ref(record), f.width)[f.checksums:])
	t.state.made++
}

// Values is the content of one or more new records: for each field of the form, the values of all
// records end to end.
type Values struct {
	Form    *Form // nil for blanks
	Token   int64
	Columns [][]byte
}

// rows returns how many records the columns hold, or 1 if they could hold any number.
func (v Values) rows() (int, error) {
	if v.Form == nil {
		return 1, nil
	}
	rows := -1
	fits := len(v.Columns) == len(v.Form.Fields)
	for i := 0; fits && i < len(v.Columns); i++ {
		size := v.Form.Fields[i].Size
		if rows < 0 && size > 0 {
			rows = len(v.Columns[i]) / size
		}
		fits = len(v.Columns[i]) == max(rows, 0)*size
	}
	if !fits {
		return 0, fault.Value("the values do not fit form %d", v.Form.Number)
	}
	if rows < 0 {
		return 1, nil
	}
	return rows, nil
}

// make stores one row of the values. The region must have Room for it. If the form is one stack,
// before may be a record of it that the row is likely to have slid on from.
func (t *Table) make(v Values, row int, before Record) Record {
	f := v.Form
	if f == nil {
		return Blank
	}
	record := t.Allocate(f)
	body := t.Body(record, f)
	if f.HasToken {
		binary.LittleEndian.PutUint64(body, uint64(v.Token))
		clear(body[tokenSize:][:refSize]) // it may be padding, which checkpoints hold too
	}
	for _, pool := range f.pools {
		pool.Forget()
	}
	for i := range f.Fields {
		field := &f.Fields[i]
		value := v.Columns[i][row*field.Size:][:field.Size]
		copy(body[field.rest:], value[field.framed():])
		if field.Frames > 0 {
			t.cutter.Put(field.pool, field.order(), field.Refs(body), value, t.hints(body, f, field, before))
		}
	}
	if len(f.pools) > 0 {
		t.state.newest = record
	}
	return record
}

// isOneStack reports whether a form, which may be nil, is a single value of several frames.
func (f *Form) isOneStack() bool {
	return f != nil && len(f.Fields) == 1 && f.Fields[0].Frames > 1
}

// follows reports whether one stack begins with the second frame of another.
func (t *Table) follows(record, before Record, f *Form) bool {
	return f.Fields[0].Refs(t.Body(record, f))[0] == f.Fields[0].Refs(t.Body(before, f))[1]
}

// hints guesses the frames of a record that is being made, which spares hashing them. In a step, the
// state is the last step's next state, and the next state is the state slid on by one frame.
func (t *Table) hints(body []byte, f *Form, field *Field, before Record) (refs []frames.Ref) {
	switch twin, newest := field.twin, t.state.newest; {
	case t.spec.Compress:
		// Compression needs a frame that resembles the first: the last that the newest record has in this pool.
		if f = t.FormOf(newest); f != nil && field.firstInPool {
			for i := range f.Fields {
				if other := &f.Fields[i]; other.pool == field.pool {
					refs = other.Refs(t.Body(newest, f))[other.Frames-1:]
				}
			}
		}
	case before != Blank:
		return field.Refs(t.Body(before, f))[1:]
	case twin != nil && !field.firstInPool:
		return twin.Refs(body)[1:]
	case twin != nil && t.FormOf(newest) == f:
		return twin.Refs(t.Body(newest, f))
	}
	return refs
}

// readField writes one value of a record to the start of into.
func (t *Table) readField(body []byte, field *Field, into []byte) {
	if field.Frames > 0 {
		t.cutter.Read(field.pool, field.order(), field.Refs(body), into)
	}
	copy(into[field.framed():field.Size], body[field.rest:])
}

// Read writes the values of a record, each to the start of its field's column.
func (t *Table) Read(record Record, f *Form, columns [][]byte) {
	t.prefetch(t.Body(record, f), f)
	t.readRow(record, f, columns, 0)
}

func (t *Table) prefetch(body []byte, f *Form) {
	for i := range f.Fields {
		for _, ref := range f.Fields[i].Refs(body) {
			f.Fields[i].pool.Prefetch(ref)
		}
	}
}

func (t *Table) release(record Record) {
	f := t.FormOf(record)
	if f == nil {
		return
	}
	body := t.Body(record, f)
	for i := range f.Fields {
		for _, ref := range f.Fields[i].Refs(body) {
			f.Fields[i].pool.Release(ref)
		}
	}
	if t.state.live--; record == t.state.newest {
		t.state.newest = Blank
	}
	if !f.HasToken {
		t.free(record, f)
		return
	}
	// The dead form a list through their own bodies, so that releasing one needs no memory.
	binary.LittleEndian.PutUint64(body[tokenSize:], uint64(t.state.dead))
	t.state.dead = record
}

func (t *Table) free(record Record, f *Form) {
	t.arenaOf(f).Free(region.Ref(record))
}

// TakeTokens writes the tokens of records that are gone, each once, and returns how many.
func (t *Table) TakeTokens(into []int64) (count int) {
	for ; count < len(into) && t.state.dead != Blank; count++ {
		record := t.state.dead
		f := t.FormOf(record)
		into[count] = t.Token(record)
		t.state.dead = Record(binary.LittleEndian.Uint64(t.Body(record, f)[tokenSize:]))
		t.free(record, f)
	}
	return count
}
