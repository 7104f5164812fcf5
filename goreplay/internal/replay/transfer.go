package replay

import (
	"iter"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
)

// State is what a buffer holds beside its store and its streams.
type State struct {
	Counts
	Generator []byte `json:"generator"`
	Streams   int    `json:"streams"`
	Removed   int64  `json:"removed,omitempty"`
	Spent     int64  `json:"spent,omitempty"`
}

// State returns a copy of the buffer's state.
func (b *Buffer) State() (State, error) {
	generator, err := b.Sampler.Generator.MarshalBinary()
	removed, spent := b.Forgotten()
	return State{Counts: *b.counts, Generator: generator, Streams: b.streams.Len(), Removed: removed, Spent: spent}, err
}

// Restore takes over the counts and the generator of a State.
func (b *Buffer) Restore(state State) error {
	if err := b.Sampler.Generator.UnmarshalBinary(state.Generator); err != nil {
		return fault.Value("cannot read the generator's state: %v", err)
	}
	*b.counts = state.Counts
	return nil
}

// Streams yields every stream.
func (b *Buffer) Streams() iter.Seq[*stream.Stream] { return b.streams.All() }

// Tail returns a stream's last next_obs, as a row of TailFields fields.
func (b *Buffer) Tail(s *stream.Stream) store.Row { return b.streams.Tail(s) }

// TailFields is the number of leaves in an observation.
func (b *Buffer) TailFields() int { return b.leaves }

// RestoreStream gives a saved stream to a buffer that has its steps. It takes over the references
// in the tail.
func (b *Buffer) RestoreStream(number, last int64, open bool, tail store.Row) error {
	if number == NoStream || b.Knows(number) || last < 0 || last >= b.Store.Added || b.streams.Len() == MaxStreams {
		return fault.Value("stream %d comes twice, is one too many, or ends on a step that was never added", number)
	}
	if err := b.reserve(0, 1, 0); err != nil {
		return err
	}
	s := b.streams.Insert(number)
	s.Last, s.Open = last, open
	copy(b.streams.Tail(s), tail)
	return nil
}
