package compat

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/store"
)

// Search is what to do about a window that an episode ends in.
type Search int

// The searches.
const (
	Reject      Search = iota // leave it out
	WalkBack                  // move it back, round the ring if need be, until no episode ends in it
	Consecutive               // WalkBack, with each window after the first starting below the one before
)

// Windows describes windows of History + 1 neighbouring rows. An episode ends in a window if the
// first byte of the Flags field is set in any row but its last.
//
// A window is named by the offset of its first row from the write head, so -1 is the newest row.
// Offsets count modulo the capacity.
type Windows struct {
	*store.Store
	History int64
	Flags   int
}

// Find looks for one window from each offset. It writes the offsets of those that it finds, between
// -Capacity and -1, and returns how many. A window that crosses the write head or has a row that
// is not live is left out, and ends a Consecutive search.
func (w Windows) Find(search Search, offsets, found []int64) (int, error) {
	if w.History < 0 || len(found) != len(offsets) {
		return 0, fault.Value("cannot find %d windows with a history of %d", len(found), w.History)
	}
	count := 0
	for _, offset := range offsets {
		if search == Consecutive && count > 0 {
			offset = found[count-1] - 1
		}
		if offset, ok := w.settle(search, offset); ok {
			found[count] = offset
			count++
		} else if search == Consecutive {
			break
		}
	}
	return count, nil
}

// WindowSlots is where to write the slots of windows, end to end. Any of them may be empty.
type WindowSlots struct {
	Whole   []int64 // all History + 1
	Earlier []int64 // all but the last
	Later   []int64 // all but the first
	Last    []int64
}

// Slots writes the slots of windows that Find has found. If another thread's rows have spoilt one
// since then, the nearest older window that is sound takes its place.
func (w Windows) Slots(offsets []int64, into WindowSlots) error {
	for i, offset := range offsets {
		settled, ok := w.settle(WalkBack, offset)
		if !ok { // it ran past the oldest row, so go on from the newest
			if settled, ok = w.settle(WalkBack, -w.History-1); !ok {
				return fault.Value("cannot sample: no window of stored steps is left")
			}
		}
		w.fill(into.Whole, i, settled, w.History+1)
		w.fill(into.Earlier, i, settled, w.History)
		w.fill(into.Later, i, settled+1, w.History)
		w.fill(into.Last, i, settled+w.History, 1)
	}
	return nil
}

func (w Windows) fill(slots []int64, window int, offset, length int64) {
	for i := int64(0); i < length && len(slots) > 0; i++ {
		slots[int64(window)*length+i] = w.wrap(w.Head + offset + i)
	}
}

func (w Windows) settle(search Search, offset int64) (int64, bool) {
	first := w.wrap(w.Head + offset)
	for lapEnd, i := first-w.Capacity, int64(0); i < w.History; i++ {
		if w.Cell(w.Row(w.wrap(first+i)), w.Flags)[0] == 0 {
			continue
		}
		// Every window between here and there would have the same end in it.
		first, i = first+i-w.History, -1
		if search == Reject || first <= lapEnd {
			return 0, false
		}
	}
	offset = w.wrap(first-w.Head) - w.Capacity
	return offset, offset >= -w.Size && offset+w.History < 0
}

func (w Windows) wrap(slot int64) int64 {
	if slot >= 0 && slot < w.Capacity {
		return slot
	}
	return (slot%w.Capacity + w.Capacity) % w.Capacity
}
