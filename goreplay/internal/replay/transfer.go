package replay

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/ring"
)

// State is what a buffer holds beside its store and its streams.
type State struct {
	Counts
	Generator []byte `json:"generator"`
	Streams   int    `json:"streams"`
}

// State returns a copy of the buffer's state.
func (b *Buffer) State() (State, error) {
	generator, err := b.Sampler.Generator.MarshalBinary()
	return State{Counts: *b.counts, Generator: generator, Streams: b.streams.Len()}, err
}

// Restore takes over the counts and the generator of a State.
func (b *Buffer) Restore(state State) error {
	if err := b.Sampler.Generator.UnmarshalBinary(state.Generator); err != nil {
		return fault.Value("the generator's state is damaged: %v", err)
	}
	*b.counts = state.Counts
	return nil
}

// Streams is every stream of a buffer, as columns.
type Streams struct {
	Keys, Lasts []int64
	Open        []bool
	Tails       [][]byte // for each leaf of an observation, its values, unconverted
}

func (b *Buffer) checkStreams(streams *Streams, count int) error {
	fits := len(streams.Keys) == count && len(streams.Lasts) == count && len(streams.Open) == count &&
		len(streams.Tails) == b.leaves
	for leaf, field := range b.spec.Obs {
		fits = fits && len(streams.Tails[leaf]) == count*field.Size
	}
	if !fits {
		return fault.Value("the columns do not hold %d streams of this buffer", count)
	}
	return nil
}

// ExportStreams fills columns that have room for State.Streams entries.
func (b *Buffer) ExportStreams(into *Streams) error {
	if err := b.checkStreams(into, b.streams.Len()); err != nil {
		return err
	}
	i := 0
	for s := range b.streams.All() {
		into.Keys[i], into.Lasts[i], into.Open[i] = s.Key, s.Last, s.Open
		for leaf, field := range b.spec.Obs {
			b.Store.Read(b.streams.Tail(s), leaf, into.Tails[leaf][i*field.Size:][:field.Size], nil)
		}
		i++
	}
	return nil
}

// ImportStreams gives the exported streams to a buffer that has their steps and no stream yet.
func (b *Buffer) ImportStreams(from *Streams) error {
	if err := b.checkStreams(from, len(from.Keys)); err != nil {
		return err
	}
	seen := make(map[int64]bool, len(from.Keys))
	for i, key := range from.Keys {
		if last := from.Lasts[i]; seen[key] || last < 0 || last >= b.Store.Added {
			return fault.Value("stream %d comes twice, or ends on a step that was never added", key)
		}
		seen[key] = true
	}
	if err := b.reserve(len(from.Keys), len(from.Keys)); err != nil {
		return err
	}
	for i, key := range from.Keys {
		s := b.streams.Insert(key)
		s.Last, s.Open = from.Lasts[i], from.Open[i]
		tail := b.streams.Tail(s)
		if last := b.Store.Slot(s.Last); last != ring.None {
			copy(tail, b.Store.Row(last))
			b.Store.Retain(tail, b.leaves)
			continue
		}
		for leaf, field := range b.spec.Obs {
			b.Store.Put(tail, leaf, from.Tails[leaf][i*field.Size:][:field.Size], nil)
		}
	}
	return nil
}
