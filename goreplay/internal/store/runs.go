package store

import (
	"bytes"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
)

// A run is the rows from Head on, short of the ring's end. It is written in place, one field at a
// time, and then pushed. It takes no notes, so it is only for a private region.

// Cells returns the ring from a field's cell in slot 0 on. The next slot's lies Width bytes further.
func (s *Store) Cells(field int) []byte { return s.Rows()[s.columns[field].offset:] }

func (s *Store) runCells(field int) []byte { return s.Cells(field)[int(s.Head)*s.Width:] }

// EndsWith reports whether a value is a row's value of a field, or its last frames. It may miss that
// for frames that are narrowed or compressed. Any number of goroutines may call it at once.
func (s *Store) EndsWith(row Row, field int, value []byte) bool {
	c := &s.columns[field]
	if c.pool == nil {
		return bytes.Equal(row[c.offset:][:c.width], value)
	}
	for cell := c.offset + c.width; len(value) > 0; value = value[:len(value)-c.pool.Size] {
		cell -= refSize
		if !c.pool.IsVerbatim(*region.As[frames.Ref](row[cell:]), value[len(value)-c.pool.Size:]) {
			return false
		}
	}
	return true
}

// PutColumn fills so many cells of a run, for a field that is kept in the row.
func (s *Store) PutColumn(field, count int, values []byte) {
	cells, size := s.runCells(field), s.columns[field].width
	switch size {
	case 4:
		scatterFixed[[4]byte](cells, s.Width, values)
	case 8:
		scatterFixed[[8]byte](cells, s.Width, values)
	default:
		for i := range count {
			copy(cells[i*s.Width:][:size], values[i*size:])
		}
	}
}

func scatterFixed[T any](cells []byte, width int, values []byte) {
	for i, value := range region.SliceOf[T](values) {
		*region.As[T](cells[i*width:]) = value
	}
}

// Slide fills two fields of a run. Each row's state takes over the cell of the field next in its
// tail. The tail then drops its oldest frame for the last one of the row's value, and the row's next
// becomes a copy of that. A field without frames is replaced whole.
func (s *Store) Slide(state, next int, tails []Row, values []byte) {
	c, size := &s.columns[next], len(values)/len(tails)
	states, nexts := s.runCells(state), s.runCells(next)
	if c.pool != nil && !c.pool.Indexed {
		for i, tail := range tails {
			carried := region.As[frames.Ref](tail[c.offset:])
			before, after := region.As[frames.Ref](states[i*s.Width:]), region.As[frames.Ref](nexts[i*s.Width:])
			newest := c.pool.Replace(*before, *after, values[i*size:][:size])
			*before, *after, *carried = *carried, newest, newest
		}
		return
	}
	for i, tail := range tails {
		carried, value := tail[c.offset:][:c.width], values[i*size:][:size]
		before, after := states[i*s.Width:][:c.width], nexts[i*s.Width:][:c.width]
		if c.pool != nil {
			value = c.slid(carried, value, before, after, region.SliceOf[frames.Ref](s.draft[c.offset:][:c.width]))
		}
		copy(before, carried)
		copy(after, value)
		copy(carried, value)
	}
}

// slid makes the cell that follows a tail's, counted for a row and for the tail, and gives up the
// frames of the two cells that are about to be overwritten.
func (c *column) slid(tail, value, oldState, oldNext []byte, refs []frames.Ref) []byte {
	copy(refs, region.SliceOf[frames.Ref](tail)[1:])
	for _, ref := range refs[:len(refs)-1] {
		c.pool.Retain(ref)
	}
	refs[len(refs)-1] = c.pool.Put(value[len(value)-c.pool.Size:], frames.Zeros)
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
