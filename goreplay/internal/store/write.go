package store

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/selector"
)

// A write goes: validate, reserve room, fill a Draft, Push. Nothing can fail once there is room.

// Reserve makes room for so many rows, and for extra bytes of the heap besides. Varying values
// count as extra.
func (s *Store) Reserve(rows, extra int) error {
	if err := s.Prepare(rows); err != nil {
		return err
	}
	return s.region.Reserve(rows*s.rowRoom + s.slack + extra)
}

// Draft returns the row to fill next, zeroed. It may commit.
func (s *Store) Draft() Row {
	s.Reclaim()
	s.NextRow()
	clear(s.draft)
	return s.draft
}

// NextRow comes between the Puts of one row and those of the next.
func (s *Store) NextRow() {
	for _, pool := range s.pools {
		pool.Forget()
	}
}

// Put fills an empty cell. Frame i of the value is compared first with hints[i], if there is one.
func (s *Store) Put(row Row, field int, value []byte, hints []frames.Ref) {
	if c := &s.columns[field]; c.pool == nil {
		copy(s.Cell(row, field), value)
	} else {
		s.cutter.Put(c.pool, c.order(), s.Refs(row, field), value, hints)
	}
}

// ReserveReplacements makes room for so many calls of Replace on a field.
func (s *Store) ReserveReplacements(field, count int) error {
	if c := &s.columns[field]; c.pool != nil {
		return s.region.Reserve(count*c.Frames*c.pool.WorstCase() + s.slack)
	}
	return nil
}

// Replace gives the row in a slot another value in one field.
func (s *Store) Replace(slot int64, field int, value []byte) {
	row, draft, pool := s.Row(slot), s.Draft(), s.columns[field].pool
	var old []frames.Ref
	if pool != nil {
		old = s.Refs(row, field)
	}
	s.Put(draft, field, value, old)
	for _, ref := range old {
		pool.Release(ref)
	}
	s.region.NoteBytes(s.Cell(row, field))
	copy(s.Cell(row, field), s.Cell(draft, field))
}

// Retain counts the frames of a row's first fields once more, for a copy of those cells.
func (s *Store) Retain(row Row, fields int) {
	for field := range fields {
		if pool := s.columns[field].pool; pool != nil {
			for _, ref := range s.Refs(row, field) {
				pool.Retain(ref)
			}
		}
	}
}

// Release gives up the frames of a row's first fields. It is not for use in a run.
func (s *Store) Release(row Row, fields int) {
	s.dropped = s.dropped[:0]
	s.Drop(row, fields)
	s.releaseDropped()
}

// Push moves the draft into the ring, over the oldest row if it is full, and returns its id.
// The priority must have passed selector.Check; a store without priorities ignores it.
func (s *Store) Push(priority float64) int64 {
	row := s.Row(s.Head)
	if s.Head < s.Written {
		s.evict(s.Head)
	}
	s.region.NoteBytes(row)
	copy(row, s.draft)
	s.Priorities.Put(s.Head, priority)
	return s.Advance(1)
}

func (s *Store) evict(slot int64) {
	if s.Release(s.Row(slot), len(s.columns)); s.chain != nil {
		s.chain.Evict(slot)
	}
}

// Append adds a row with one value for each field, and returns its id. An empty value is zeros.
func (s *Store) Append(values [][]byte, priority float64) (int64, error) {
	if len(values) != len(s.columns) {
		return 0, fault.Value("a row has %d fields, not %d", len(s.columns), len(values))
	}
	for field, value := range values {
		if size := s.columns[field].Size; len(value) != 0 && len(value) != size {
			return 0, fault.Value("field %d has %d bytes, not %d", field, size, len(value))
		}
	}
	if err := selector.Check(priority); err != nil {
		return 0, err
	}
	if err := s.Reserve(1, 0); err != nil {
		return 0, err
	}
	draft := s.Draft()
	for field, value := range values {
		if len(value) != 0 {
			s.Put(draft, field, value, s.hints(field))
		}
	}
	return s.Push(priority), nil
}

// hints guesses that a state is the last row's successor, and a successor its state moved on by one.
func (s *Store) hints(field int) []frames.Ref {
	c := &s.columns[field]
	if c.predecessor >= 0 {
		return s.Refs(s.draft, c.predecessor)[1:]
	}
	if newest := s.Slot(s.Added - 1); c.successor >= 0 && newest != ring.None {
		return s.Refs(s.Row(newest), c.successor)
	}
	return nil
}

// Clear empties the store. Its memory is kept for the rows to come, and ids go on counting.
func (s *Store) Clear() {
	s.Rewind()
	s.Trim()
}

// Trim zeroes the rows that a Rewind has left behind. It commits each, to keep the undo log short.
func (s *Store) Trim() {
	for slot := s.Written - 1; slot >= s.Size; slot-- {
		s.evict(slot)
		s.region.NoteBytes(s.Row(slot))
		clear(s.Row(slot))
		s.Priorities.Put(slot, 0)
		region.Set(s.region, &s.Written, slot)
		s.region.Commit()
	}
}
