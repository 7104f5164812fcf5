package store

import (
	"cmp"
	"unsafe"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
)

// Conversion turns a field of bytes into floats while it is read. It must map 0 to 0.
type Conversion struct {
	ItemSize int          `json:"item_size"` // of the floats: 2, 4 or 8
	Divisor  float64      `json:"divisor"`
	Halves   *[256]uint16 `json:"halves"` // the float16 of each byte, a type that Go lacks

	pastCache bool // whether the Gather in progress is larger than any cache
}

func (c *Conversion) apply(dst, src []byte) {
	scale := kernel.Scale{Factor: c.Divisor, Divide: c.Divisor != 1, PastCache: c.pastCache}
	switch c.ItemSize {
	case 2:
		kernel.Lookup(region.SliceOf[uint16](dst), src, c.Halves)
	case 4:
		kernel.Widen32(region.SliceOf[float32](dst), src, scale)
	default:
		kernel.Widen64(region.SliceOf[float64](dst), src, scale)
	}
}

// Write converts src into dst. If c is nil, it copies.
func (c *Conversion) Write(dst, src []byte) {
	if c == nil {
		copy(dst, src)
	} else {
		c.apply(dst, src)
	}
}

// Output asks for one field of a list of slots. A slot of ring.None gives zeros.
// For a varying field, Into gets all the lengths and then all the values, and may be longer.
type Output struct {
	Field   int
	Slots   []int64
	Into    []byte
	Convert *Conversion // nil for the value as it is

	listed []frames.Ref // for a Block: the frames that Into gets, in place of the slots' values
}

// ValueSize is the number of bytes that reading one value writes.
func (s *Store) ValueSize(field int, convert *Conversion) int {
	if convert == nil {
		return s.columns[field].Size
	}
	return s.columns[field].Size * convert.ItemSize
}

// Fits reports whether an output of this size is right for so many values of a field.
func (s *Store) Fits(field int, convert *Conversion, count, size int) bool {
	want := count * s.ValueSize(field, convert)
	return size == want || s.columns[field].Varying && size > want
}

// CheckSlots returns an error unless every slot lies in the ring or is ring.None.
func (s *Store) CheckSlots(slots []int64) error {
	for _, slot := range slots {
		if slot < ring.None || slot >= s.Capacity {
			return fault.Index("slot %d is outside a ring of %d", slot, s.Capacity)
		}
	}
	return nil
}

// Writing past the cache is faster above about this size, and half as fast well below it.
const largestCache = 48 << 20

// Gather fills the outputs, whose slots are as many in each and would pass CheckSlots. It may
// return ErrRoom.
func (s *Store) Gather(outputs []Output) error {
	_, err := s.Pick(outputs, Now)
	return err
}

// Pick is Gather, but may leave the large frames to a Job. The outputs' memory must then stay in
// place until its Wait returns.
func (s *Store) Pick(outputs []Output, when When) (*Job, error) {
	for _, o := range outputs {
		if o.listed == nil && !s.Fits(o.Field, o.Convert, len(o.Slots), len(o.Into)) {
			return nil, fault.Value("%d bytes are no output for %d values of field %d", len(o.Into), len(o.Slots), o.Field)
		}
	}
	var err error
	s.large = s.large[:0]
	for i := range outputs {
		switch o, c := &outputs[i], &s.columns[outputs[i].Field]; {
		case c.Varying:
			err = cmp.Or(s.gatherVarying(o), err)
		case c.pool != nil && c.pool.Protected():
			s.large = append(s.large, *o)
		case o.Convert != nil:
			for row, slot := range o.Slots {
				size := s.ValueSize(o.Field, o.Convert)
				s.ReadSlot(slot, o.Field, o.Into[row*size:][:size], o.Convert)
			}
		case c.pool == nil:
			s.gatherCells(o)
		default:
			s.gatherSmallFrames(o)
		}
	}
	if err != nil || len(s.large) == 0 || len(s.large[0].Slots) == 0 {
		return nil, err
	}
	return s.copyFrames(s.large, when), nil
}

// gatherSmallFrames is for lone frames that take less time to copy than to find.
func (s *Store) gatherSmallFrames(o *Output) {
	const block = 64 // misses in flight
	c := &s.columns[o.Field]
	var refs [block]frames.Ref
	for start := 0; start < len(o.Slots); start += block {
		slots := o.Slots[start:min(start+block, len(o.Slots))]
		for i, slot := range slots {
			if refs[i] = frames.Zeros; slot != ring.None {
				refs[i] = *region.As[frames.Ref](s.Row(slot)[c.offset:])
				c.pool.Prefetch(refs[i])
			}
		}
		for i, ref := range refs[:len(slots)] {
			c.pool.Read(ref, o.Into[(start+i)*c.Size:])
		}
	}
}

// gatherCells copies the values of a field that has no frames.
func (s *Store) gatherCells(o *Output) {
	blocks := (len(o.Slots) + cellBlock - 1) / cellBlock
	if workers := parallel.Workers(len(o.Into)); workers > 1 && blocks > 1 {
		parallel.Run(workers, blocks, func(_, block int) { s.gatherBlock(o, block) })
		return
	}
	for block := range blocks {
		s.gatherBlock(o, block)
	}
}

const cellBlock = 64 // rows

func (s *Store) gatherBlock(o *Output, block int) {
	var addresses [cellBlock]unsafe.Pointer
	c, slots := &s.columns[o.Field], o.Slots[block*cellBlock:min((block+1)*cellBlock, len(o.Slots))]
	for i, slot := range slots {
		var holder Row
		if slot != ring.None && c.Chained && c.predecessor >= 0 {
			slot, holder = s.chain.Holder(slot)
		}
		switch {
		case holder != nil:
			addresses[i] = unsafe.Pointer(&holder[c.offset])
		case slot == ring.None || c.Size == 0:
		case c.Chained:
			addresses[i] = unsafe.Pointer(&c.states.Bytes[int(slot)*c.Size])
		default:
			addresses[i] = unsafe.Pointer(&s.Row(slot)[c.offset])
		}
	}
	cells := kernel.Cells{Rows: addresses[:len(slots)], Size: c.Size}
	cells.Gather(o.Into[block*cellBlock*c.Size:])
}

// ReadSlot is Read for the row in a slot. A slot of ring.None gives zeros.
func (s *Store) ReadSlot(slot int64, field int, into []byte, convert *Conversion) {
	switch {
	case slot == ring.None:
		clear(into)
	case s.columns[field].pool == nil:
		convert.Write(into, s.Value(slot, field))
	default:
		s.Read(s.Row(slot), field, into, convert)
	}
}

// Read writes one value of a row to into, which has ValueSize bytes.
func (s *Store) Read(row Row, field int, into []byte, convert *Conversion) {
	c := &s.columns[field]
	if c.pool == nil {
		convert.Write(into, s.Cell(row, field))
	} else {
		s.readFrames(c, s.Refs(row, field), into, convert)
	}
}

func (s *Store) readFrames(c *column, refs []frames.Ref, into []byte, convert *Conversion) {
	switch scratch := s.cutter.Scratch; {
	case convert == nil:
		s.cutter.Read(c.pool, c.order(), refs, into)
	case c.Interleaved:
		merged := scratch[len(scratch)/2:][:c.Size]
		s.cutter.Read(c.pool, c.order(), refs, merged)
		convert.apply(into, merged)
	default:
		for i, ref := range refs {
			convert.apply(into[i*c.pool.Size*convert.ItemSize:], c.pool.View(ref, scratch))
		}
	}
}
