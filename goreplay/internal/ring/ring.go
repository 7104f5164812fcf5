// Package ring keeps fixed-width rows in a circle, and names them by id.
//
// A row's id is the number of rows appended before it, so the id of an overwritten row is never
// mistaken for its successor's. The live rows always fill slots 0 to Size-1.
//
// A Ring is not safe for concurrent changes.
package ring

import (
	"fmt"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
)

// MaxCapacity lets the distance between two live rows fit in 32 bits.
const MaxCapacity = 1<<31 - 1

// None is the slot of a row that is not there.
const None = -1

// Cursor is where a ring stands.
type Cursor struct {
	Added   int64 `json:"added"`   // the next id
	Size    int64 `json:"size"`    // live rows
	Head    int64 `json:"head"`    // the next slot
	Written int64 `json:"written"` // slots that hold a row, live or from before a Rewind
}

// InWords describes the cursor for an error.
func (c Cursor) InWords() string {
	return fmt.Sprintf("the cursor (%d steps added, %d stored, %d written, the next in slot %d)", c.Added, c.Size, c.Written, c.Head)
}

// Ring is a view of the rows.
type Ring struct {
	*Cursor
	Capacity int64
	Width    int
	// PrepareBeside, if set, gets the memory for whatever else is kept for each of the first slots.
	PrepareBeside func(slots int) error
	rows          region.Gradual
	beside        []array
	blank         []byte // stands in for the rows that have no memory yet
	region        *region.Region
}

// An array has so many bytes for each slot.
type array struct {
	*region.Gradual
	width int
}

// New takes the sections of a ring from r.
func New(r *region.Region, capacity int64, width int) (*Ring, error) {
	if capacity < 1 || capacity > MaxCapacity {
		return nil, fault.Value("capacity must lie between 1 and %d, not %d", MaxCapacity, capacity)
	}
	if width >= 1<<31 {
		return nil, fault.Value("a step's arrays, all but its observations, must be under 2 GB together, and have %d bytes", width)
	}
	cursor, err := region.Struct[Cursor](r)
	if err != nil {
		return nil, err
	}
	rows, err := r.GradualSection(int(capacity) * width)
	if err != nil {
		return nil, err
	}
	ring := &Ring{Cursor: cursor, Capacity: capacity, Width: width, rows: rows, region: r}
	if region.NeedsBacking {
		ring.blank = make([]byte, width)
	}
	return ring, ring.Prepare(1)
}

// Beside takes a section with so many bytes for each slot, whose memory Prepare gets with the rows'.
func (r *Ring) Beside(width int) (*region.Gradual, error) {
	section, err := r.region.GradualSection(int(r.Capacity) * width)
	if err != nil {
		return nil, err
	}
	r.beside = append(r.beside, array{&section, width})
	return &section, r.Prepare(1)
}

// Prepare gets the memory for so many more rows. It comes before they are written.
func (r *Ring) Prepare(rows int) error {
	if !region.NeedsBacking {
		return nil
	}
	slots := int(min(r.Written+int64(rows), r.Capacity))
	for _, a := range r.beside {
		if err := a.Back(slots * a.width); err != nil {
			return err
		}
	}
	if err := r.rows.Back(slots * r.Width); err != nil || r.PrepareBeside == nil {
		return err
	}
	return r.PrepareBeside(slots)
}

// Row returns the bytes of a slot. One that Prepare has not reached is zeros, and only for reading.
func (r *Ring) Row(slot int64) []byte {
	start := int(slot) * r.Width
	if !r.rows.Has(start + r.Width) {
		return r.blank
	}
	return r.rows.Bytes[start : start+r.Width : start+r.Width]
}

// Rows returns the bytes of all slots. Only those that Prepare has reached may be touched.
func (r *Ring) Rows() []byte { return r.rows.Bytes }

// Advance makes so many rows from Head on the newest, and returns the last one's id. They must not
// run past the ring's end.
func (r *Ring) Advance(rows int64) int64 {
	if !r.rows.Has(int(r.Head+rows) * r.Width) {
		panic("ring: Advance without Prepare")
	}
	region.Note(r.region, r.Cursor)
	r.Size = min(r.Size+rows, r.Capacity)
	r.Written = max(r.Written, r.Size)
	if r.Head += rows; r.Head == r.Capacity {
		r.Head = 0
	}
	r.Added += rows
	return r.Added - 1
}

// Slot returns the slot of a live id, or None.
func (r *Ring) Slot(id int64) int64 {
	if id >= r.Added || id < r.Added-r.Size {
		return None
	}
	slot := r.Head - (r.Added - id)
	if slot < 0 {
		slot += r.Capacity
	}
	return slot
}

// ID returns the id of a live slot.
func (r *Ring) ID(slot int64) int64 {
	age := r.Head - slot
	if age <= 0 {
		age += r.Capacity
	}
	return r.Added - age
}

// Rewind leaves no row live, and their bytes as they are. Ids go on counting.
func (r *Ring) Rewind() {
	region.Note(r.region, r.Cursor)
	r.Size, r.Head = 0, 0
}

// Seek moves to a saved cursor, over rows that have been written again.
func (r *Ring) Seek(to Cursor) error {
	if to.Written != r.Written || !to.Fits(r.Capacity) {
		return fault.Value("%s does not fit %d rows of %d", to.InWords(), r.Written, r.Capacity)
	}
	region.Set(r.region, r.Cursor, to)
	return nil
}

// Fits reports whether a ring of this capacity could stand at the cursor.
func (c Cursor) Fits(capacity int64) bool {
	return 0 <= c.Size && c.Size <= c.Written && c.Written <= capacity && c.Size <= c.Added && c.Added <= 1<<62 &&
		0 <= c.Head && c.Head < capacity && (c.Head == c.Size || c.Size == capacity)
}

// Oldest is the slot of the oldest live row, or 0 if there is none.
func (r *Ring) Oldest() int64 {
	if r.Size < r.Capacity {
		return 0
	}
	return r.Head
}
