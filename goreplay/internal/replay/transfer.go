package replay

import (
	"iter"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/ring"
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
	copy(b.streams.Tail(s), tail[:b.tailWidth])
	inTail := func(leaf int) []byte { return b.Store.Cell(tail, leaf) }
	if slot := b.Store.Slot(last); b.chain != nil && slot != ring.None && b.link(slot).has(flagSpare) && b.chain.leadsTo(slot, inTail) {
		b.chain.hold(b.linkToChange(slot), stream.TailPlace(s), flagInTail)
	}
	return nil
}

// A step is apart if it has chained leaves, and the next step does not hold its next_obs.

// StepsApart counts them.
func (b *Buffer) StepsApart() int64 {
	if b.chain == nil {
		return 0
	}
	return b.chain.inUse + b.chain.inTails()
}

// Apart returns the holder of a stored step that is apart, or else nil.
func (b *Buffer) Apart(slot int64) store.Row {
	_, holder := b.chain.Holder(slot)
	return holder
}

// Export returns a step's row as a checkpoint holds it, for which it may use scratch of a row's
// width. Unless the step is apart, it also returns how many ids on the next step is.
func (b *Buffer) Export(slot int64, scratch store.Row) (row store.Row, on int64) {
	row, l := b.Store.Row(slot), b.link(slot)
	if !l.has(flagsHeld) {
		return row, l.on()
	}
	copy(scratch, row)
	*b.newLink(scratch, l.flags()).distances = *l.distances
	return scratch, 0
}

// Import is the reverse of Export, for the draft that is to be pushed next. With an `on` of 0, a
// step that has chained leaves gets a holder, which the caller must find with Apart and fill.
func (b *Buffer) Import(draft store.Row, on int64) error {
	cell := b.linkCellOf(draft)
	l := link{cell, (*[distancesSize]byte)(cell[:])}
	if l.has(flagsHeld) || on != 0 && on != l.on() {
		return fault.Value("a step has unknown flags, or a next_obs that is not its successor's")
	}
	if b.chain == nil || on != 0 {
		return nil
	}
	err := b.region.Reserve(b.spareRoom())
	if err == nil {
		b.chain.giveSpare(l)
	}
	return err
}
