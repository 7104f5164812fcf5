package replay

import (
	"bytes"

	"github.com/zeebo/xxh3"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
	"goreplay/goreplay/internal/wiring"
)

// History pads the stack of an obs that does not continue its stream. That is right at an episode's
// start. This file tells when the caller has named the wrong stream instead, or never adds the steps.

const unlessMeant = " If this is meant, make the buffer with check_wiring=False"

var (
	errMisnamed = fault.Value("this stream has no steps, and `obs` continues another one, so its stack would lack the earlier " +
		"frames. Ask in the way that you add: history_vector(obs) for add_vector(...), history(obs) for add(...), and with the same " +
		"`stream`. After add_vector(..., stream=0), row i is history(obs, stream=i)." + unlessMeant)
	errNotAdded = fault.Value("time after time `obs` does not continue this stream's last step, so its stack would lack the earlier " +
		"frames. Add each step, to the same `stream`, before you ask about the next. An environment that is only evaluated needs " +
		"a small buffer of its own, or Gymnasium's FrameStackObservation." + unlessMeant)
)

// A padding is the last call that got a padded stack from some stream.
type padding struct {
	added, last int64  // the buffer's count and the stream's newest id at the time
	hash        uint64 // of the obs
	streak      int    // such calls in a row that no new episode explains
}

// checkAsking is for a call's first stream, s, which is nil if it has no steps. A caller that asks
// on behalf of others passes the zero Own, and is not checked.
func (b *Buffer) checkAsking(number int64, s *stream.Stream, obs [][]byte, own Own, continues, alone bool) error {
	const mostStreams, longestStreak = 1 << 12, 8
	if b.judge == nil || own == (Own{}) || b.spec.History < 2 || b.counts.Sampled >= wiring.LongRun || len(b.paddings) >= mostStreams {
		return nil
	}
	if continues {
		delete(b.paddings, number)
		return nil
	}
	before, asked := b.paddings[number]
	now := padding{added: b.Store.Added, last: b.lastID(number)}
	for _, value := range obs {
		now.hash = xxh3.HashSeed(value, now.hash)
	}
	if s == nil && b.continuesAnother(number, obs, own, asked && before.added < now.added) {
		return errMisnamed
	}
	// A row of a vector may rightly be idle, with any obs.
	if alone && asked && (before.last == now.last || s != nil && s.Open) {
		if now.streak = before.streak; now.hash != before.hash {
			now.streak++
		}
	}
	if now.streak >= longestStreak {
		return errNotAdded
	}
	b.paddings[number] = now
	return nil
}

// continuesAnother reports whether obs is where another stream left off, while no stream has been named
// in the way that this one is. again says that the caller has asked before, and has added steps since.
func (b *Buffer) continuesAnother(number int64, obs [][]byte, own Own, again bool) bool {
	for s := range b.streams.All() {
		if own.kind(s.Number) == own.kind(number) {
			return false
		}
	}
	for s := range b.streams.All() {
		// Just before its first step, a new environment may happen to be where another is. That is likely
		// only if the other stands still, or has itself just begun.
		tail := b.streams.Tail(s)
		telling := again || s.Last > 0 && b.moved(tail)
		if s.Open && own.kind(s.Number) != foreignStream && telling && b.isNewest(obs, tail) {
			return true
		}
	}
	return false
}

// isNewest reports whether obs is the newest frame of a tail's stacks, as far as its leaves have fixed sizes.
func (b *Buffer) isNewest(obs [][]byte, tail store.Row) bool {
	for leaf, value := range obs {
		if b.stacks(leaf) && !b.spec.Obs[leaf].Varying && !b.agentDropped(leaf, value) {
			newest := b.Store.Refs(tail, leaf)[b.spec.History-1]
			if !bytes.Equal(value, b.Store.Pool(leaf).View(newest, make([]byte, len(value)))) {
				return false
			}
		}
	}
	return true
}

// moved reports whether the two newest frames of a tail's stacks differ.
func (b *Buffer) moved(tail store.Row) bool {
	for leaf := range b.leaves {
		if cell := b.Store.Cell(tail, leaf); b.stacks(leaf) && !bytes.Equal(cell[len(cell)-8:], cell[len(cell)-16:][:8]) {
			return true
		}
	}
	return false
}
