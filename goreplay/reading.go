package goreplay

import (
	"goreplay/goreplay/internal/abi"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

// History is replay.Buffer.History. Spans: the streams, the leaves of the observations, then those
// of the stacks. It returns 1 in place of store.ErrRoom.
func History(args, root, own int64, numbered bool) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		streams, leaves := ints(spans(args)[0]), spans(args)[1:]
		return lackOfRoom(e.buffer.History(streams, replay.Own{Stream: own, Numbered: numbered}, leaves[:len(leaves)/2], leaves[len(leaves)/2:]))
	})
}

func batchOf(in [][]byte) replay.Batch {
	return replay.Batch{
		Weights: singles(in[abi.ReadWeights]), IDs: ints(in[abi.ReadIDs]),
		Reward: singles(in[abi.ReadReward]), Discount: singles(in[abi.ReadDiscount]),
		Terminated: bools(in[abi.ReadTerminated]), Truncated: bools(in[abi.ReadTruncated]),
		Valid: bools(in[abi.ReadValid]), IsFirst: bools(in[abi.ReadIsFirst]), Leaves: in[abi.ReadLeaves:],
	}
}

// Read is replay.Buffer.Pick. Package abi lists its spans, and the batch's Blocks come after those. It returns what `picked` does.
func Read(args, root int64, when int, draw bool, beta, gamma float64, nStep, length, burnIn int, cross bool, skip, batches int, full, mask bool, overlap int, newest int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		in, end := spans(args), abi.ReadLeaves+e.buffer.First(replay.Reward)
		batch := batchOf(in[:end])
		batch.Blocks = in[end:]
		return picked(e.buffer.Pick(&replay.Query{
			Draw: draw, Beta: beta, IDs: ints(in[abi.ReadWanted]), Gamma: gamma, NStep: nStep,
			Length: length, BurnIn: burnIn, CrossEpisodes: cross, Skip: uint(skip), Batches: batches, Full: full, Mask: mask, Overlap: overlap,
			Newest: newest,
		}, &batch, store.When(when)))
	})
}

// Relabel is Read for transitions with replay.Hindsight, whose goals have so many leaves. Without ids it draws.
// After Read's spans come the ledger, and the columns AchievedGoals, NewGoals, Extras and any Inner.
func Relabel(args, root int64, when int, beta, gamma float64, nStep, skip, batches int, newest int64, strategy int, ratio float64, achieved, desired, leaves int) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		in, end, extras := spans(args), abi.ReadLeaves+e.buffer.First(replay.Reward), e.buffer.First(replay.Extras+1)-e.buffer.First(replay.Extras)
		batch, columns := batchOf(in[:end]), in[end+1:]
		return picked(e.buffer.Pick(&replay.Query{
			Draw: len(in[abi.ReadWanted]) == 0, IDs: ints(in[abi.ReadWanted]), Beta: beta, Gamma: gamma, NStep: nStep, Skip: uint(skip), Batches: batches,
			Newest: newest,
			Hindsight: &replay.Hindsight{
				Strategy: replay.Strategy(strategy), Ratio: ratio, Achieved: achieved, Desired: desired, Ledger: ints(in[end]),
				AchievedGoals: columns[:leaves], NewGoals: columns[leaves:][:leaves],
				Extras: columns[2*leaves:][:extras], Inner: columns[2*leaves+extras:],
			},
		}, &batch, store.When(when)))
	})
}

// Rescore is replay.Rescore. Spans: the ledger, the entries' rewards and flags, and then the
// batch's reward, terminated, truncated and discount.
func Rescore(args int64, gamma float64, width int) (_ int64, err error) {
	defer recoverInto(&err)
	in := spans(args)
	replay.Rescore(ints(in[0]), gamma, width, singles(in[1]), replay.Flags(in[2]), &replay.Batch{
		Reward: singles(in[3]), Terminated: bools(in[4]), Truncated: bools(in[5]), Discount: singles(in[6]),
	})
	return 0, nil
}

// DrawEpisodes is replay.Buffer.DrawEpisodes. Its span has the ids.
func DrawEpisodes(args, root int64, maxLength int, newest int64) (int, error) {
	return with(root, replayBuffer, func(e *engine) (int, error) {
		return e.buffer.DrawEpisodes(maxLength, newest, ints(spans(args)[0]))
	})
}

// GroupEpisodesLong is replay.Buffer.GroupEpisodes. Spans: ids, lengths.
func GroupEpisodesLong(args, root, first int64) (int, error) {
	return with(root, replayBuffer, func(e *engine) (int, error) {
		return e.buffer.GroupEpisodes(first, ints(spans(args)[0]), ints(spans(args)[1])), nil
	})
}

// ShuffleLong is replay.Buffer.Shuffle. Its span has the ids.
func ShuffleLong(args, root int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		e.buffer.Shuffle(ints(spans(args)[0]))
		return 0, nil
	})
}

// Locate is replay.Buffer.Locate. Spans: fractions, ids, and room for its two results.
func Locate(args, root int64, burnIn, length int, cross, episodes bool, newest int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (_ int64, err error) {
		in, among := spans(args), replay.Among{BurnIn: burnIn, Length: length, Cross: cross, Episodes: episodes, Newest: newest}
		floats(in[2])[0], floats(in[2])[1], err = e.buffer.Locate(among, floats(in[0]), ints(in[1]))
		return 0, err
	})
}

// StepPriorities is replay.Buffer.Priorities. Spans: ids, priorities.
func StepPriorities(args, root int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		return 0, e.buffer.Priorities(ints(spans(args)[0]), floats(spans(args)[1]))
	})
}
