package store

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/ring"
)

// Stacking says how to rebuild stacks from rows that hold one frame each, by slot adjacency.
type Stacking struct {
	Depth       int
	State, Next int // fields of one size
	// A row ends its episode if the first byte of its Flags field has a bit of EndMask.
	Flags   int
	EndMask byte
}

// Stack writes, for each slot, the Depth states that end there and the Depth successors. A stack
// stops at an episode's end or at slot 0, and is padded with zeros. The successors of a row that
// ends its episode are all zeros.
func (s *Store) Stack(how Stacking, slots []int64, states, nexts []byte) error {
	size := s.columns[how.State].Size
	if want := len(slots) * how.Depth * size; len(states) != want || len(nexts) != want ||
		s.columns[how.Next].Size != size {
		return fault.Value("the outputs do not fit %d stacks of %d frames", len(slots), how.Depth)
	}
	ends := func(slot int64) bool { return s.Cell(s.Row(slot), how.Flags)[0]&how.EndMask != 0 }
	for i, slot := range slots {
		if slot < 0 || slot >= s.Size {
			return fault.Index("slot %d holds no step: %d are stored", slot, s.Size)
		}
		bottom, start := slot-int64(how.Depth)+1, slot
		for start > max(bottom, 0) && !ends(start-1) {
			start--
		}
		for layer := range how.Depth {
			at := bottom + int64(layer)
			state, next, nextField := at, at, how.Next
			if at < start {
				state, next = ring.None, ring.None
			}
			if at == start-1 {
				next, nextField = start, how.State // the frame that the episode began with
			}
			if ends(slot) {
				next = ring.None
			}
			offset := (i*how.Depth + layer) * size
			s.readSlot(state, how.State, states[offset:][:size], nil)
			s.readSlot(next, nextField, nexts[offset:][:size], nil)
		}
	}
	return nil
}
