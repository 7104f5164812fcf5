package goreplay

import (
	"goreplay/goreplay/internal/compat"
)

// DrawInSegments is compat.DrawInSegments, and then Masses. Spans: fractions, slots, priorities, figures.
func DrawInSegments(args, root int64, how int) (int64, error) {
	return with(root, prioritizedStore, func(e *engine) (int64, error) {
		in := spans(args)
		writeMasses(e.store, floats(in[3]))
		return 0, compat.DrawInSegments(e.store, compat.Segmenting(how), floats(in[0]), ints(in[1]), floats(in[2]))
	})
}

// Stackable is compat.Stackable.
func Stackable(root, depth int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) { return compat.Stackable(e.store, depth), nil })
}

// StackSlots is compat.StackSlots. Spans: ranks, tops, layers.
func StackSlots(args, root, depth int64) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		in := spans(args)
		return 0, compat.StackSlots(e.store, depth, ints(in[0]), ints(in[1]), ints(in[2]))
	})
}

// Stack is compat.Stack. Spans: slots, states, successors.
func Stack(args, root int64, depth, state, next, flags, endMask int) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		in := spans(args)
		how := compat.Stacking{Depth: depth, State: state, Next: next, Flags: flags, EndMask: byte(endMask)}
		return 0, compat.Stack(e.store, how, ints(in[0]), in[1], in[2])
	})
}

// FindWindows is compat.Windows.Find. Spans: offsets, found.
func FindWindows(args, root, history int64, flags, search int) (int, error) {
	return with(root, anyStore, func(e *engine) (int, error) {
		in, windows := spans(args), compat.Windows{Store: e.store, History: history, Flags: flags}
		return windows.Find(compat.Search(search), ints(in[0]), ints(in[1]))
	})
}

// ReadWindows is compat.Windows.Read. Spans: offsets, scratch, states, later, then an output for
// each field after the first.
func ReadWindows(args, root, history int64, flags, search int) (int, error) {
	return with(root, anyStore, func(e *engine) (int, error) {
		in, windows := spans(args), compat.Windows{Store: e.store, History: history, Flags: flags}
		into := compat.WindowOutputs{States: in[2], Later: in[3], Last: in[4:]}
		return windows.Read(compat.Search(search), ints(in[0]), ints(in[1]), into)
	})
}
