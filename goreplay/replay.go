package goreplay

import (
	"goreplay/goreplay/internal/abi"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/wiring"
)

// Add adds one step and returns its id, or else the negative of the wiring.Verdict that has refused it. Package
// abi lists its spans. A verdict that comes too late to refuse is set in the byte of the span AddMistakes.
func Add(args, root, stream int64) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		in := spans(args)
		var id [1]int64
		step := replay.Steps{
			Terminated: replay.Flags(in[abi.AddTerminated]), Truncated: replay.Flags(in[abi.AddTruncated]),
			Errors: floats(in[abi.AddError]), Values: in[abi.AddValues:], Stream: stream,
		}
		err := e.buffer.Add(&step, id[:])
		if step.Verdict&wiring.Refused != 0 {
			return -int64(step.Verdict), err
		}
		in[abi.AddMistakes][0] |= byte(step.Verdict)
		return id[0], err
	})
}

// AddMany adds steps under a replay.Hearing, and returns their wiring.Verdict. Package abi lists its spans.
func AddMany(args, root, stream, streamStride int64, hearing int) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		in := spans(args)
		steps := manySteps(in, stream)
		steps.StreamStride, steps.Hearing = streamStride, replay.Hearing(hearing)
		err := e.buffer.Add(&steps, ints(in[abi.ManyIDs]))
		return int64(steps.Verdict), err
	})
}

// AddUnpaired is replay.Buffer.AddUnpaired. It has the spans of AddMany, without those of next_obs.
func AddUnpaired(args, root, stream int64) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		in := spans(args)
		return 0, e.buffer.AddUnpaired(manySteps(in, stream), ints(in[abi.ManyIDs]))
	})
}

func manySteps(in [][]byte, stream int64) replay.Steps {
	return replay.Steps{
		Where: replay.Flags(in[abi.ManyWhere]), Terminated: replay.Flags(in[abi.ManyTerminated]),
		Truncated: replay.Flags(in[abi.ManyTruncated]), Errors: floats(in[abi.ManyErrors]),
		Values: in[abi.ManyValues:], Stream: stream, Streams: ints(in[abi.ManyStreams]),
	}
}

// EndEpisode is replay.Buffer.EndEpisode.
func EndEpisode(root, stream int64) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		e.buffer.EndEpisode(stream)
		return 0, nil
	})
}

// SetEnds is replay.Buffer.SetEnds, and has its arguments as spans.
func SetEnds(args, root int64) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		in := spans(args)
		return 0, e.buffer.SetEnds(ints(in[0]), ints(in[1]), replay.Flags(in[2]), replay.Flags(in[3]), replay.Flags(in[4]))
	})
}

// EndOwnEpisodes is replay.Buffer.EndOwnEpisodes.
func EndOwnEpisodes(root, own int64, numbered bool) (bool, error) {
	return change(root, replayBuffer, func(e *engine) (bool, error) {
		return e.buffer.EndOwnEpisodes(replay.Own{Stream: own, Numbered: numbered}), nil
	})
}

// Knows is replay.Buffer.Knows.
func Knows(root, stream int64) (bool, error) {
	return with(root, replayBuffer, func(e *engine) (bool, error) { return e.buffer.Knows(stream), nil })
}

// UpdatePriorities is replay.Buffer.UpdatePriorities. Spans: ids, and errors of 4 or 8 bytes each.
func UpdatePriorities(args, root int64, errorSize int) (int, error) {
	return change(root, replayBuffer, func(e *engine) (int, error) {
		in := spans(args)
		errors := floats(in[1])
		if errorSize == 4 {
			errors = region.Scratch(e.region, &e.errors, len(in[1])/4)
			for i, single := range singles(in[1]) {
				errors[i] = float64(single)
			}
		}
		return e.buffer.UpdatePriorities(ints(in[0]), errors)
	})
}

// UpdateRewards is replay.Buffer.UpdateRewards. Spans: ids, owners, rewards.
func UpdateRewards(args, root int64) (int, error) {
	return change(root, replayBuffer, func(e *engine) (int, error) {
		in := spans(args)
		return e.buffer.UpdateRewards(ints(in[0]), ints(in[1]), singles(in[2]))
	})
}

// CopyLong is replay.Buffer.Extend or, with succeed, Succeed. Spans: the fields, the chosen ids. It
// returns the number of steps. The caller holds the locks of both buffers.
func CopyLong(args, root, source int64, succeed bool) (int64, error) {
	return with(source, replayBuffer, func(from *engine) (int64, error) {
		return change(root, replayBuffer, func(e *engine) (int64, error) {
			in, before := spans(args), e.store.Added
			if succeed {
				return from.store.Size, e.buffer.Succeed(from.buffer, ints(in[0]))
			}
			err := e.buffer.Extend(from.buffer, ints(in[0]), ints(in[1]))
			return e.store.Added - before, err
		})
	})
}

// UpdateExtras is replay.Buffer.UpdateExtras. Spans: ids, given, then the columns.
func UpdateExtras(args, root int64) (int, error) {
	return change(root, replayBuffer, func(e *engine) (int, error) {
		in := spans(args)
		return e.buffer.UpdateExtras(ints(in[0]), bools(in[1]), in[2:])
	})
}

// Overwrite is replay.Buffer.Overwrite. Spans: ids, the column.
func Overwrite(args, root int64, part, leaf int) (int64, error) {
	return change(root, replayBuffer, func(e *engine) (int64, error) {
		in := spans(args)
		return 0, e.buffer.Overwrite(ints(in[0]), replay.Part(part), leaf, in[1])
	})
}

// Mix stirs a seed into the buffer's generator.
func Mix(root int64, seed uint64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		e.buffer.Sampler.Mix(seed)
		return 0, nil
	})
}

// Seed puts the buffer's generator in a state that depends on the seed alone.
func Seed(root int64, seed uint64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		e.buffer.Sampler.Generator.Seed(0, 0)
		e.buffer.Sampler.Mix(seed)
		return 0, nil
	})
}

// Prioritize is selector.Prioritize for a selector.Spec, as JSON. Its span has the errors.
func Prioritize(args int64, sampler string) (_ int64, err error) {
	defer recoverInto(&err)
	spec, err := decode[selector.Spec](sampler, "the sampler")
	if err == nil {
		_, err = selector.Prioritize(spec.Selector(), floats(spans(args)[0]))
	}
	return 0, err
}

// HeldBack reports whether a replay.RateLimit, as JSON, makes adding or else sampling wait, when it
// is applied to the sums of several buffers' counts.
func HeldBack(limit string, adding bool, size, added, sampled int64) (_ bool, err error) {
	defer recoverInto(&err)
	decoded, err := decode[replay.RateLimit](limit, "the rate limit")
	if adding {
		return decoded.HoldsAdding(size, decoded.Credit(added, sampled)), err
	}
	return decoded.HoldsSampling(size, decoded.Credit(added, sampled)), err
}
