package store

import (
	"bytes"
	"unsafe"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// A run is the rows from Head on, short of the ring's end. It is written in place, one field at a
// time, and then pushed. It takes no notes, so it is only for a private region. The rows that it is
// compared with and made from are given by their first bytes.

// Cells returns the ring from a field's cell in slot 0 on. The next slot's lies Width bytes further.
func (s *Store) Cells(field int) []byte { return s.Rows()[s.columns[field].offset:] }

func (s *Store) runCells(field int) []byte { return s.Cells(field)[int(s.Head)*s.Width:] }

// KeepMatching takes back the flag of each row whose field, or else that field's frame of a given
// age, is not the row's value. The newest frame has the age 0, and values lie stride bytes apart. A
// narrowed or compressed frame matches nothing.
func (s *Store) KeepMatching(flags []bool, rows []*byte, field, age int, values []byte, stride int) {
	c := &s.columns[field]
	if c.pool != nil {
		c.pool.KeepVerbatim(flags, rows, c.offset+c.width-refSize*(1+age), values, stride)
		return
	}
	for i, row := range rows {
		flags[i] = flags[i] && bytes.Equal(c.cellOf(row), values[i*stride:][:c.width])
	}
}

func (c *column) cellOf(row *byte) []byte {
	return region.BytesAt(unsafe.Pointer(row), c.offset, c.width)
}

// PutColumn fills so many cells of a run, for a field that is kept in the row.
func (s *Store) PutColumn(field, count int, values []byte) {
	if size := s.columns[field].width; size > 0 {
		kernel.Scatter(s.runCells(field), s.Width, values[:count*size], size)
	}
}

// Slide fills two fields of a run. Each row's state takes over the cell of the field next in its
// tail. The tail then drops its oldest frame for the last one of the row's value, and the row's next
// becomes a copy of that. A field without frames is replaced whole.
func (s *Store) Slide(state, next int, tails []*byte, values []byte) {
	c, size := &s.columns[next], len(values)/len(tails)
	states, nexts := s.runCells(state), s.runCells(next)
	if c.pool != nil && !c.pool.Indexed {
		before, after := region.SliceOf[frames.Ref](states), region.SliceOf[frames.Ref](nexts)
		c.pool.Shift(before, after, s.Width/refSize, tails, c.offset, values)
		return
	}
	for i, tail := range tails {
		carried, value := c.cellOf(tail), values[i*size:][:size]
		before, after := states[i*s.Width:][:c.width], nexts[i*s.Width:][:c.width]
		if c.pool != nil {
			newest := c.pool.Put(value[size-c.pool.Size:], frames.Zeros)
			value = c.slid(carried, newest, before, after, s.Refs(s.draft, next))
		}
		copy(before, carried)
		copy(after, value)
		copy(carried, value)
	}
}

// slid makes the cell that follows a tail's, counted for a row and for the tail, and gives up the
// frames of the two cells that are about to be overwritten.
func (c *column) slid(tail []byte, newest frames.Ref, oldState, oldNext []byte, refs []frames.Ref) []byte {
	copy(refs, region.SliceOf[frames.Ref](tail)[1:])
	for _, ref := range refs[:len(refs)-1] {
		c.pool.Retain(ref)
	}
	refs[len(refs)-1] = newest
	for i, ref := range refs {
		c.pool.Retain(ref)
		c.pool.Release(region.SliceOf[frames.Ref](oldState)[i])
		c.pool.Release(region.SliceOf[frames.Ref](oldNext)[i])
	}
	return region.BytesOf(refs)
}

// PushRun is Push for a run. Without priorities, each row gets the highest one stored, or 1.
func (s *Store) PushRun(count int, priorities []float64) {
	s.Priorities.PutRun(s.Head, count, priorities)
	s.Advance(int64(count))
}
