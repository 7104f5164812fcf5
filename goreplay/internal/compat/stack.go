package compat

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
)

// Stacking says how to rebuild stacks from rows that hold one frame each, by slot adjacency.
type Stacking struct {
	Depth       int
	State, Next int // fields of one size
	// A row ends its episode if the first byte of its Flags field has a bit of EndMask.
	Flags   int
	EndMask byte
}

// stackRuns counts the slots that have depth - 1 older neighbours below them. They lie in two
// runs: below the write head, and above it, where the rows are from the ring's last lap.
func stackRuns(s *store.Store, depth int64) (below, above int64) {
	return max(s.Head-depth+1, 0), max(s.Size-s.Head-depth+1, 0)
}

// Stackable is the number of slots that can be the top of a whole stack.
func Stackable(s *store.Store, depth int64) int64 {
	below, above := stackRuns(s, depth)
	return below + above
}

// StackSlots writes to tops the slot that has each rank among the Stackable ones, and to layers,
// unless that is empty, the depth slots of each stack, oldest first.
func StackSlots(s *store.Store, depth int64, ranks, tops, layers []int64) error {
	below, above := stackRuns(s, depth)
	for i, rank := range ranks {
		if rank < 0 || rank >= below+above {
			return fault.Index("only %d steps can be stacked, so none has the rank %d", below+above, rank)
		}
		if tops[i] = rank + depth - 1; rank >= below {
			tops[i] += s.Head - below
		}
	}
	for i := range int64(len(layers)) {
		layers[i] = tops[i/depth] - depth + 1 + i%depth
	}
	return nil
}

// Stack writes, for each slot, the Depth states that end there and the Depth successors. A stack
// stops at an episode's end or at slot 0, and is padded with zeros. The successors of a row that
// ends its episode are all zeros.
func Stack(s *store.Store, how Stacking, slots []int64, states, nexts []byte) error {
	size := s.Field(how.State).Size
	if want := len(slots) * how.Depth * size; len(states) != want || len(nexts) != want ||
		s.Field(how.Next).Size != size {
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
			s.ReadSlot(state, how.State, states[offset:][:size], nil)
			s.ReadSlot(next, nextField, nexts[offset:][:size], nil)
		}
	}
	return nil
}
