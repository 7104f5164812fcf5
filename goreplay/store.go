package goreplay

import (
	"encoding/json"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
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
	return with(root, anyStore, func(e *engine) (string, error) {
		now := state{Cursor: *e.store.Cursor, Usage: e.store.Usage()}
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

// Len returns the number of stored steps.
func Len(root int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) { return e.store.Size, nil })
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
		if highest {
			priority = e.store.HighestOr(priority)
		}
		return e.store.Append(spans(args), priority)
	})
}

var bytesToFloat32 = &store.Conversion{ItemSize: 4, Divisor: 1}

// Gather reads rows. The first few fields, as many as widened, are bytes to be read as float32.
// Spans: the slots, then an output for each field, empty to skip it.
func Gather(args, root int64, widened int) (int64, error) {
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
		return 0, e.store.Gather(e.outputs)
	})
}

// GatherLong is Gather without the GIL.
func GatherLong(args, root int64, widened int) (int64, error) { return Gather(args, root, widened) }

// Stack is store.Stack. Spans: slots, states, successors.
func Stack(args, root int64, depth, state, next, flags, endMask int) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		in := spans(args)
		how := store.Stacking{Depth: depth, State: state, Next: next, Flags: flags, EndMask: byte(endMask)}
		return 0, e.store.Stack(how, ints(in[0]), in[1], in[2])
	})
}

// StackLong is Stack without the GIL.
func StackLong(args, root int64, depth, state, next, flags, endMask int) (int64, error) {
	return Stack(args, root, depth, state, next, flags, endMask)
}

// Windows is store.Windows. Spans: first slots, slots.
func Windows(args, root, history int64, flags, search int) (int, error) {
	return with(root, anyStore, func(e *engine) (int, error) {
		in := spans(args)
		how := store.Windowing{History: history, Flags: flags, Search: store.Search(search)}
		return e.store.Windows(how, ints(in[0]), ints(in[1]))
	})
}

// Pick is selector.Distinct.Pick. Spans: words, picks.
func Pick(args, root int64, population uint32, have int) (int, error) {
	return with(root, anyStore, func(e *engine) (int, error) {
		in := spans(args)
		return e.distinct.Pick(region.SliceOf[uint32](in[0]), population, ints(in[1]), have), nil
	})
}

// Masses returns how many priorities are positive. Its one span receives their total, the smallest
// and the largest of them, and the mass before the last live slot.
func Masses(args, root int64) (int64, error) {
	return with(root, prioritizedStore, func(e *engine) (int64, error) {
		tree := e.store.Tree
		beforeLast := e.store.MassBefore(max(e.store.Size-1, 0))
		copy(floats(spans(args)[0]), []float64{tree.Total(), tree.Min(), tree.Max(), beforeLast})
		return int64(tree.Positive()), nil
	})
}

// Find is store.Find. With a total above 0, the masses come as fractions for store.Stratify.
// Spans: masses, slots.
func Find(args, root int64, total float64) (int64, error) {
	return with(root, prioritizedStore, func(e *engine) (int64, error) {
		in := spans(args)
		if total > 0 {
			store.Stratify(floats(in[0]), total)
		}
		return 0, e.store.Find(floats(in[0]), ints(in[1]))
	})
}

// Priorities fills its one span with the priorities of the slots from 0 on.
func Priorities(args, root int64) (int64, error) {
	return with(root, prioritizedStore, func(e *engine) (int64, error) {
		into := floats(spans(args)[0])
		if int64(len(into)) > e.store.Capacity {
			return 0, fault.Index("a ring of %d has no %d priorities", e.store.Capacity, len(into))
		}
		for slot := range into {
			into[slot] = e.store.Priority(int64(slot))
		}
		return 0, nil
	})
}

// SetPriorities is store.SetPriorities. Spans: slots, priorities.
func SetPriorities(args, root int64) (int64, error) {
	return change(root, prioritizedStore, func(e *engine) (int64, error) {
		in := spans(args)
		return 0, e.store.SetPriorities(ints(in[0]), floats(in[1]))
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
