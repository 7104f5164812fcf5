package goreplay

import "goreplay/goreplay/internal/replay"

// Add adds one step and returns its id, or the id's complement if the step has set a new bit of
// Counts.Mistakes. Spans: terminated, truncated, the error or nothing, then replay.Steps.Values.
func Add(args, root, stream int64) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		in, known := spans(args), e.buffer.Mistakes()
		var id [1]int64
		err := e.buffer.Add(&replay.Steps{
			Terminated: bools(in[0]), Truncated: bools(in[1]), Errors: floats(in[2]), Values: in[3:], Stream: stream,
		}, id[:])
		if e.buffer.Mistakes() != known {
			return ^id[0], err
		}
		return id[0], err
	})
}

// AddMany adds steps and returns the bits of Counts.Mistakes that they have set.
// Spans: ids (written), where, then those of Add.
func AddMany(args, root, stream, streamStride int64) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		in, known := spans(args), e.buffer.Mistakes()
		err := e.buffer.Add(&replay.Steps{
			Where: bools(in[1]), Terminated: bools(in[2]), Truncated: bools(in[3]), Errors: floats(in[4]),
			Values: in[5:], Stream: stream, StreamStride: streamStride,
		}, ints(in[0]))
		return e.buffer.Mistakes() &^ known, err
	})
}

// AddManyLong is AddMany without the GIL.
func AddManyLong(args, root, stream, streamStride int64) (int64, error) {
	return AddMany(args, root, stream, streamStride)
}

// EndEpisode is replay.Buffer.EndEpisode.
func EndEpisode(root, stream int64) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		e.buffer.EndEpisode(stream)
		return 0, nil
	})
}

// Knows is replay.Buffer.Knows.
func Knows(root, stream int64) (bool, error) {
	return with(root, replayBuffer, func(e *engine) (bool, error) { return e.buffer.Knows(stream), nil })
}

// History is replay.Buffer.History. Spans: the leaves of the observation, then of the stack.
func History(args, root, stream int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		in := spans(args)
		return 0, e.buffer.History(stream, in[:len(in)/2], in[len(in)/2:])
	})
}

// Read is replay.Buffer.Read. Spans: the query's ids, then the fields of replay.Batch in order,
// without Valid and IsFirst unless it is for sequences.
func Read(args, root int64, draw bool, beta, gamma float64, nStep, length, burnIn int, cross bool) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		in := spans(args)
		batch := replay.Batch{
			Weights: singles(in[1]), IDs: ints(in[2]), Reward: singles(in[3]), Discount: singles(in[4]),
			Terminated: bools(in[5]), Truncated: bools(in[6]), Leaves: in[7:],
		}
		if length > 0 {
			batch.Valid, batch.IsFirst, batch.Leaves = bools(in[7]), bools(in[8]), in[9:]
		}
		return 0, e.buffer.Read(&replay.Query{
			Draw: draw, Beta: beta, IDs: ints(in[0]), Gamma: gamma, NStep: nStep,
			Length: length, BurnIn: burnIn, CrossEpisodes: cross,
		}, &batch)
	})
}

// ReadLong is Read without the GIL.
func ReadLong(args, root int64, draw bool, beta, gamma float64, nStep, length, burnIn int, cross bool) (int64, error) {
	return Read(args, root, draw, beta, gamma, nStep, length, burnIn, cross)
}

// UpdatePriorities is replay.Buffer.UpdatePriorities. Spans: ids, errors.
func UpdatePriorities(args, root int64) (int, error) {
	return change(root, replayBuffer, func(e *engine) (int, error) {
		in := spans(args)
		return e.buffer.UpdatePriorities(ints(in[0]), floats(in[1]))
	})
}

// UpdatePlain is replay.Buffer.UpdatePlain. Spans: ids, then the columns.
func UpdatePlain(args, root int64) (int, error) {
	return change(root, replayBuffer, func(e *engine) (int, error) {
		in := spans(args)
		return e.buffer.UpdatePlain(ints(in[0]), in[1:])
	})
}

// Mix stirs a key into the buffer's generator.
func Mix(root int64, key uint64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		e.buffer.Sampler.Mix(key)
		return 0, nil
	})
}
