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

// WindowOutputs is where to read windows to. Each has room for one window for every offset.
type WindowOutputs struct {
	// States gets the first field of each window's rows. If there is a Later, States gets all but
	// the last row, and Later all but the first.
	States, Later []byte
	Last          [][]byte // the other fields, of each window's last row
}

// Read is Find, and reads the windows that it finds into the start of each output. An offset means
// another window once a row has been added, so finding and reading cannot be separate calls. A
// Consecutive search that finds too few reads nothing.
//
// It needs 2*History + 2 numbers of scratch for each offset.
func (w Windows) Read(search Search, offsets, scratch []int64, into WindowOutputs) (int, error) {
	wanted := len(offsets)
	count, err := w.Find(search, offsets, scratch[:wanted])
	if err != nil || count == 0 || (search == Consecutive && count < wanted) {
		return count, err
	}
	found, scratch := scratch[:count], scratch[wanted:]
	output := func(field int, slots []int64, room []byte) store.Output {
		return store.Output{Field: field, Slots: slots, Into: room[:len(room)/wanted*count]}
	}
	outputs := make([]store.Output, 0, 4)
	if len(into.Later) > 0 {
		earlier := w.slots(scratch, found, 0, w.History)
		later := w.slots(scratch[len(earlier):], found, 1, w.History)
		outputs = append(outputs, output(0, earlier, into.States), output(0, later, into.Later))
	} else if len(into.States) > 0 {
		outputs = append(outputs, output(0, w.slots(scratch, found, 0, w.History+1), into.States))
	}
	if err := w.Gather(outputs); err != nil {
		return 0, err
	}
	outputs, last := outputs[:0], w.slots(scratch, found, w.History, 1)
	for i, room := range into.Last {
		if len(room) > 0 {
			outputs = append(outputs, output(1+i, last, room))
		}
	}
	return count, w.Gather(outputs)
}

// slots lists, at the start of room, length slots of each window from its row number first on.
func (w Windows) slots(room, windows []int64, first, length int64) []int64 {
	room = room[:0]
	for _, offset := range windows {
		for i := range length {
			room = append(room, w.wrap(w.Head+offset+first+i))
		}
	}
	return room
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
