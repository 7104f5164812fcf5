package replay

import (
	"math"
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/stream"
)

// NoStream stands for the stream of independent steps. Each is an episode of its own, and neither
// continues nor interrupts any other.
const NoStream = math.MinInt64

// admitStreams checks that the streams of the first few steps stay within MaxStreams.
func (b *Buffer) admitStreams(steps *Steps, count int) error {
	unknown := func() int {
		found := map[int64]bool{} // a list may name a stream many times
		for i := range max(count, len(steps.Streams)) {
			if (steps.keeps(i) || steps.StreamStride == 0) && b.streams.Find(steps.stream(i)) == nil {
				found[steps.stream(i)] = true
			}
		}
		return len(found)
	}
	if b.streams.Len()+count <= MaxStreams || b.streams.Len()+unknown() <= MaxStreams {
		return nil
	}
	if b.dropFinishing(); b.streams.Len()+unknown() > MaxStreams {
		b.dropStreams(b.finished)
		b.listFinishing()
	}
	b.region.Commit()
	if wanted := b.streams.Len() + unknown(); wanted > MaxStreams {
		return fault.Value("a buffer can have %d streams, not %d: use a stream again for later episodes", MaxStreams, wanted)
	}
	return nil
}

// At the limit, each new stream needs a finished one to go, and a sweep for each would be slow. So a
// sweep lists the streams that end on the oldest steps, since those are the next to finish, and later
// adds keep the list up to date. It is only a hint, and each process has its own.
type finishing struct {
	first   int64   // an id
	numbers []int64 // for the steps from that one on, the stream that ends there, or NoStream
}

func (b *Buffer) listFinishing() {
	const steps = 1 << 16
	f := &b.finishing
	f.first, f.numbers = b.oldest(), slices.Repeat([]int64{NoStream}, steps)
	for s := range b.streams.All() {
		f.note(s.Last, s.Number)
	}
}

func (f *finishing) note(id, number int64) {
	if at := id - f.first; at >= 0 && at < int64(len(f.numbers)) {
		f.numbers[at] = number
	}
}

func (b *Buffer) dropFinishing() {
	for f := &b.finishing; len(f.numbers) > 0 && f.first < b.oldest(); f.first, f.numbers = f.first+1, f.numbers[1:] {
		if s := b.streams.Find(f.numbers[0]); s != nil && b.finished(s) {
			b.Store.Release(b.streams.Tail(s), b.leaves)
			b.streams.Remove(s)
		}
	}
}

// finished reports whether a stream has nothing left that a later step could use.
func (b *Buffer) finished(s *stream.Stream) bool { return !s.Open && b.Store.Slot(s.Last) == ring.None }

// Knows reports whether the buffer remembers a stream.
func (b *Buffer) Knows(number int64) bool { return b.streams.Find(number) != nil }

// EndEpisode marks the last step of a stream as truncated, unless its episode is already over.
func (b *Buffer) EndEpisode(number int64) {
	if b.judge != nil {
		b.judge.End(number)
	}
	s := b.streams.Find(number)
	if s == nil || !s.Open {
		return
	}
	b.streams.Note(s)
	s.Open = false
	if last := b.Store.Slot(s.Last); last != ring.None {
		b.edits.add(last)
		b.linkToChange(last).mark(FlagTruncated, true)
		if b.spec.Agents > 0 {
			b.truncateAgents(last)
		}
	}
}

// SetEnds replaces the flags of stored steps, whose streams are given. A step that gains one ends its
// episode. One that has none and is to join runs on into its stream's next stored step, whatever that observes.
func (b *Buffer) SetEnds(ids, streams []int64, terminated, truncated, join []bool) error {
	if len(streams) != len(ids) || len(join) != len(ids) || len(terminated) != len(ids) || len(truncated) != len(ids) || b.spec.Agents > 0 || b.spec.History > 0 {
		return fault.Value("these are not the flags of %d steps of this buffer", len(ids))
	}
	if err := b.checkStored(ids); err != nil {
		return err
	}
	b.forgetting.relinkings++
	for i, id := range ids {
		slot := b.Store.Slot(id)
		l := b.linkToChange(slot)
		ends, old := terminated[i] || truncated[i], l.flags()
		l.unmark(flagsEnd)
		l.mark(FlagTerminated, terminated[i])
		if l.mark(FlagTruncated, truncated[i]); l.flags() != old {
			b.ends.add(slot)
		}
		if !ends && !join[i] {
			continue
		}
		if next := b.following(slot); next != ring.None {
			if b.link(next).has(FlagFirst) != ends {
				b.ends.add(slot)
				b.setFirst(next, ends)
			}
		} else if s := b.streams.Find(streams[i]); s != nil && s.Last == id && ends {
			b.streams.Note(s)
			s.Open = false
		}
	}
	return nil
}

// setFirst makes a step that went on with an episode start its own, or the reverse.
func (b *Buffer) setFirst(slot int64, first bool) {
	l, episodes := b.linkToChange(slot), b.counts.Episodes-1
	l.unmark(FlagFirst)
	if l.mark(FlagFirst, first); first {
		episodes = b.counts.Episodes + 1
	}
	region.Set(b.region, &b.counts.Episodes, episodes)
}

// Own tells the streams of one process from those of others.
type Own struct {
	// Stream is the one for steps that name none. Those of its rows count down from there, and numbered ones up from 0.
	Stream   int64
	Numbered bool // whether numbered streams count as this process's
}

type streamKind int

const (
	foreignStream streamKind = iota
	singleStream
	rowStream
	numberedStream
)

func (o Own) kind(number int64) streamKind {
	switch {
	case number == o.Stream:
		return singleStream
	case o.Stream-MaxStreams <= number && number < o.Stream:
		return rowStream
	case number >= 0 && o.Numbered:
		return numberedStream
	}
	return foreignStream
}

// EndOwnEpisodes is EndEpisode for a process's own stream or, if the process has added only rows,
// for the stream of each row.
//
// It returns false if it has ended nothing although the caller probably meant other streams.
func (b *Buffer) EndOwnEpisodes(own Own) bool {
	mine := b.streams.Find(own.Stream)
	if mine != nil && (mine.Open || mine.Last == b.Store.Added-1) {
		b.EndEpisode(own.Stream)
		return true
	}
	for s := range b.streams.All() {
		if kind := own.kind(s.Number); mine != nil && kind == rowStream && s.Open && s.Last > mine.Last || mine == nil && kind == numberedStream {
			return false
		}
	}
	for s := range b.streams.All() {
		if mine == nil && own.kind(s.Number) == rowStream {
			b.EndEpisode(s.Number)
		}
	}
	return true
}
