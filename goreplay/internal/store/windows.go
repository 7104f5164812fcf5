package store

import "goreplay/goreplay/internal/fault"

// Search is what to do about a window that an episode ends in.
type Search int

// The searches.
const (
	Reject      Search = iota // leave it out
	WalkBack                  // move it back, round the ring if need be, until no episode ends in it
	Consecutive               // WalkBack, with each window after the first starting below the one before
)

// Windowing describes windows of History + 1 neighbouring slots. An episode ends in a window if the
// first byte of the Flags field is set in any slot but its last.
type Windowing struct {
	History int64
	Flags   int
	Search  Search
}

// Windows looks for one window from each first slot, which counts modulo the capacity. It writes the
// slots of those that it finds, end to end, and returns how many. A window that crosses the write
// head or has a slot that is not live is left out, and ends a Consecutive.
func (s *Store) Windows(how Windowing, firsts, slots []int64) (int, error) {
	span := how.History + 1
	if how.History < 0 || int64(len(slots)) != int64(len(firsts))*span {
		return 0, fault.Value("%d slots are not %d windows of %d", len(slots), len(firsts), span)
	}
	found := int64(0)
	for _, first := range firsts {
		if how.Search == Consecutive && found > 0 {
			first = slots[(found-1)*span] - 1
		}
		first, ok := s.settle(how, first)
		if !ok && how.Search == Consecutive {
			break
		}
		if ok {
			for i := range span {
				slots[found*span+i] = s.wrap(first + i)
			}
			found++
		}
	}
	return int(found), nil
}

func (s *Store) settle(how Windowing, first int64) (int64, bool) {
	first = s.wrap(first)
	for lapEnd, i := first-s.Capacity, int64(0); i < how.History; i++ {
		if s.Cell(s.Row(s.wrap(first+i)), how.Flags)[0] == 0 {
			continue
		}
		// Every window between here and there would have the same end in it.
		first, i = first+i-how.History, -1
		if how.Search == Reject || first <= lapEnd {
			return 0, false
		}
	}
	oldest := s.Head - s.Size
	return first, s.wrap(first-oldest)+how.History < s.Size
}

func (s *Store) wrap(slot int64) int64 {
	if slot >= 0 && slot < s.Capacity {
		return slot
	}
	return (slot%s.Capacity + s.Capacity) % s.Capacity
}
