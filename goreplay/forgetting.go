package goreplay

// Remove is replay.Buffer.Remove. Its span has the ids.
func Remove(args, root int64) (int, error) {
	return change(root, replayBuffer, func(e *engine) (int, error) { return e.buffer.Remove(ints(spans(args)[0])) })
}

// Reinstate is replay.Buffer.Reinstate. Its span has the ids.
func Reinstate(args, root int64) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) { return 0, e.buffer.Reinstate(ints(spans(args)[0])) })
}

// Stored is replay.Buffer.Stored. Spans: ids, flags.
func Stored(args, root int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		e.buffer.Stored(ints(spans(args)[0]), bools(spans(args)[1]))
		return 0, nil
	})
}

// Removed returns the number of rows whose steps are removed.
func Removed(root int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		removed, _ := e.buffer.Forgotten()
		return removed, nil
	})
}

// Forgettings is replay.Buffer.Forgettings.
func Forgettings(root int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) { return e.buffer.Forgettings(), nil })
}

// TakeBack is replay.Buffer.TakeBack. Its span has the ids.
func TakeBack(args, root int64, episodes bool) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		e.buffer.TakeBack(ints(spans(args)[0]), episodes)
		return 0, nil
	})
}
