package goreplay

import (
	"encoding/json"

	"goreplay/goreplay/internal/abi"
	"goreplay/goreplay/internal/compat"
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/records"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
)

type state struct {
	Cursor ring.Cursor   `json:"cursor"`
	Usage  store.Usage   `json:"usage"`
	Replay *replay.State `json:"replay,omitempty"`
}

// State returns the buffer's cursor, usage, counts and generator, as JSON.
func State(root int64) (string, error) {
	return with(root, anything, func(e *engine) (string, error) {
		var now state
		if e.store != nil {
			now = state{Cursor: *e.store.Cursor, Usage: e.store.Usage()}
		} else {
			now.Cursor = ring.Cursor{Size: e.records.Live(), Added: e.records.Made()}
			now.Usage = store.Usage{Bytes: e.records.Bytes(), Heap: e.records.Bytes()}
		}
		if e.records != nil {
			for _, pool := range e.records.Pools() {
				now.Usage.Frames += pool.Live()
				if e.store != nil { // a table's own count of bytes leaves it out
					now.Usage.Slack += pool.Slack()
				}
			}
		}
		if e.buffer != nil {
			replayState, err := e.buffer.State()
			if err != nil {
				return "", err
			}
			now.Replay = &replayState
		}
		text, err := json.Marshal(now)
		return string(text), err
	})
}

// CheckLong is region.Region.Check, for all that the buffer has.
func CheckLong(root int64) (int64, error) {
	return with(root, anything, func(e *engine) (int64, error) {
		switch {
		case e.buffer != nil:
			return 0, e.buffer.Check()
		case e.store != nil:
			return 0, e.region.Check(e.store, e.records)
		}
		return 0, e.region.Check(e.records)
	})
}

// Len returns the number of stored steps, without any that are removed or spent.
func Len(root int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		if e.buffer != nil {
			return e.buffer.Len(), nil
		}
		return e.store.Size, nil
	})
}

// Oldest returns the id of the oldest row, or Added if there is none.
func Oldest(root int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) { return e.store.Added - e.store.Size, nil })
}

// Added returns the id that the next step will get.
func Added(root int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) { return e.store.Added, nil })
}

// Head returns the slot that the next step will get.
func Head(root int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) { return e.store.Head, nil })
}

// Append adds a row and returns its id. With highest, the priority is used only if no stored one
// is positive. Spans: a value for each field.
func Append(args, root int64, priority float64, highest bool) (int64, error) {
	return change(root, anyStore, func(e *engine) (int64, error) {
		return e.append(spans(args), priority, highest)
	})
}

func (e *engine) append(values [][]byte, priority float64, highest bool) (int64, error) {
	if highest {
		priority = e.store.Priorities.HighestOr(priority)
	}
	slot := e.store.Head
	id, err := e.store.Append(values, priority)
	if err == nil && e.records != nil && e.records.Live() > 0 {
		// The overwritten row may have had a record beside it. See AppendWithRecord.
		if list, err := e.records.List(0); err == nil && slot < list.Len() {
			list.Adopt(slot, records.Blank)
		}
	}
	return id, err
}

var bytesToFloat32 = &store.Conversion{ItemSize: 4, Divisor: 1}

// Gather reads rows, and returns what `picked` does.
// The first few fields, as many as widened, are bytes to be read as float32.
// Spans: the slots, then an output for each field, empty to skip it.
func Gather(args, root int64, when, widened int) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		in := spans(args)
		slots := ints(in[0])
		if err := e.store.CheckSlots(slots); err != nil {
			return 0, err
		}
		e.outputs = e.outputs[:0]
		for field, into := range in[1:] {
			output := store.Output{Field: field, Slots: slots, Into: into}
			if field < widened {
				output.Convert = bytesToFloat32
			}
			if len(into) > 0 {
				e.outputs = append(e.outputs, output)
			}
		}
		return picked(e.store.Pick(e.outputs, store.When(when)))
	})
}

// Newest fills its one span with the slots of the newest rows, oldest first.
func Newest(args, root int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		slots := ints(spans(args)[0])
		if int64(len(slots)) > e.store.Size {
			return 0, fault.Value("cannot read the last %d of %d steps", len(slots), e.store.Size)
		}
		for i := range slots {
			slots[i] = e.store.Slot(e.store.Added - int64(len(slots)-i))
		}
		return 0, nil
	})
}

// IDs writes the id of the row in each slot, or -1 if it is not live. Spans: slots, ids.
func IDs(args, root int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		in := spans(args)
		ids := ints(in[1])
		for i, slot := range ints(in[0]) {
			if ids[i] = -1; slot >= 0 && slot < e.store.Size {
				ids[i] = e.store.ID(slot)
			}
		}
		return 0, nil
	})
}

// Masses fills its one span with the figures that package abi lists.
func Masses(args, root int64) (int64, error) {
	return with(root, prioritizedStore, func(e *engine) (int64, error) {
		writeMasses(e.store, floats(spans(args)[0]))
		return 0, nil
	})
}

// Positive returns how many priorities are above 0.
func Positive(root int64) (int, error) {
	return with(root, prioritizedStore, func(e *engine) (int, error) { return e.store.Priorities.Positive(), nil })
}

func writeMasses(s *store.Store, into []float64) {
	figures := [abi.Masses]float64{
		abi.MassTotal: s.Priorities.Total(), abi.MassSmallest: s.Priorities.Min(), abi.MassLargest: s.Priorities.Max(),
		abi.MassBeforeLast: compat.MassBeforeLast(s), abi.MassPositive: float64(s.Priorities.Positive()),
		abi.MassSize: float64(s.Size),
	}
	copy(into, figures[:])
}

// Find is selector.Priorities.Find. Spans: masses, slots, priorities.
func Find(args, root int64) (int64, error) {
	return with(root, prioritizedStore, func(e *engine) (int64, error) {
		in := spans(args)
		copy(in[2], in[0])
		return 0, e.store.Priorities.Find(floats(in[2]), ints(in[1]))
	})
}

// Priorities writes the priority of each slot, live or not. Spans: slots, priorities.
func Priorities(args, root int64) (int64, error) {
	return with(root, prioritizedStore, func(e *engine) (int64, error) {
		in := spans(args)
		into := floats(in[1])
		for i, slot := range ints(in[0]) {
			if slot < 0 || slot >= e.store.Capacity {
				return 0, fault.Index("slot %d is outside a ring of %d", slot, e.store.Capacity)
			}
			into[i] = e.store.Priorities.Of(slot)
		}
		return 0, nil
	})
}

// SetPriorities is selector.Priorities.Set. Spans: slots, priorities.
func SetPriorities(args, root int64) (int64, error) {
	return change(root, prioritizedStore, func(e *engine) (int64, error) {
		in := spans(args)
		return 0, e.store.Priorities.Set(ints(in[0]), floats(in[1]))
	})
}

// Rewind leaves no row of a bare store live, and their content as it is.
func Rewind(root int64) (int64, error) {
	return change(root, anyStore, func(e *engine) (int64, error) {
		e.store.Rewind()
		return 0, nil
	})
}

// TrimLong is store.Trim.
func TrimLong(root int64) (int64, error) {
	return change(root, anyStore, func(e *engine) (int64, error) {
		e.store.Trim()
		return 0, nil
	})
}

// ClearLong removes every step.
func ClearLong(root int64) (int64, error) {
	return change(root, anyStore, func(e *engine) (int64, error) {
		if e.buffer != nil {
			e.buffer.Clear()
		} else {
			e.store.Clear()
		}
		return 0, nil
	})
}
