package replay

import (
	"slices"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
)

// putFrames fills the cells of a row that refer to frames, and moves those of its stream's tail on.
// s is nil for a step without a stream.
func (b *Buffer) putFrames(step int, row store.Row, s *stream.Stream, values [][]byte, d *difference) {
	b.Store.NextRow()
	rest := b.putSlides(step, row, s)
	b.putObs(row, s, rest, b.leavesOf(Obs, values), d)
	for _, leaf := range rest {
		b.putNextObs(row, leaf, values[leaf])
	}
	for _, field := range b.framed {
		if field >= b.first[Action] {
			b.Store.Put(row, field, values[field], nil)
		}
	}
	if s == nil {
		return
	}
	tail := b.streams.Tail(s)
	b.Store.Retain(row, b.leaves)
	b.Store.Drop(tail, b.leaves)
	for _, leaf := range b.framedLeaves {
		copy(b.Store.Cell(tail, leaf), b.Store.Cell(row, leaf))
	}
}

// foresee shows the pools the next_obs of some entries from one on, in each leaf that is a single frame.
// At the run's end it shows them none, so that they forget the caller's memory.
func (b *Buffer) foresee(r *run, from int) {
	for _, leaf := range b.framedLeaves {
		if pool, size := b.Store.Pool(leaf), b.inputSizes[leaf]; pool.CanForesee() && pool.Size == size {
			pool.Foresee(b.column(r, leaf)[from*size:min(from+frames.MaxForeseen, len(r.rows))*size], nil)
		}
	}
}

// putObs fills the cells of some framed leaves of obs, and adds to d how they differ from the tail of s.
func (b *Buffer) putObs(row store.Row, s *stream.Stream, leaves []int, obs [][]byte, d *difference) {
	var tail store.Row
	if s != nil && s.Last >= 0 {
		tail = b.streams.Tail(s)
	}
	for _, leaf := range leaves {
		var hints []frames.Ref
		if tail != nil {
			hints = b.Store.Refs(tail, leaf)
		}
		field := b.field(Obs, leaf)
		refs := b.Store.Refs(row, field)
		if b.stacks(leaf) {
			hint := frames.Zeros
			if refs = refs[len(refs)-1:]; tail != nil {
				hints = hints[len(hints)-1:]
				hint = hints[0]
			}
			refs[0] = b.Store.Pool(field).Put(obs[leaf], hint)
		} else {
			b.Store.Put(row, field, obs[leaf], hints)
		}
		// A frame that equals its hint gets the hint's reference, so equal values have equal cells.
		if !slices.Equal(refs, hints) {
			b.differs(d, leaf, obs[leaf])
		}
	}
	if b.spec.History > 1 {
		if tail != nil && (!b.matches(*d) || !s.Open) {
			tail = nil
		}
		b.putEarlierFrames(row, tail)
	}
}

// putEarlierFrames completes a row's obs stacks from a tail, or with padding if that is nil.
func (b *Buffer) putEarlierFrames(row, tail store.Row) {
	for _, leaf := range b.framedLeaves {
		pool, refs := b.Store.Pool(leaf), b.Store.Refs(row, b.field(Obs, leaf))
		earlier := refs[:len(refs)-1]
		if clear(earlier); tail != nil {
			copy(earlier, b.Store.Refs(tail, leaf))
		}
		for i := range earlier {
			if tail == nil && b.spec.RepeatPadding {
				earlier[i] = refs[len(earlier)]
			}
			pool.Retain(earlier[i])
		}
	}
}

func (b *Buffer) putNextObs(row store.Row, leaf int, value []byte) {
	slid := b.Store.Refs(row, b.field(Obs, leaf))[1:]
	if !b.stacks(leaf) {
		b.Store.Put(row, leaf, value, slid)
		return
	}
	pool, refs := b.Store.Pool(leaf), b.Store.Refs(row, leaf)
	for i, ref := range slid {
		refs[i] = pool.Retain(ref)
	}
	refs[len(slid)] = pool.Put(value, frames.Zeros)
}

// stacks reports whether the buffer builds this leaf's stacks itself. An empty leaf has no frames.
func (b *Buffer) stacks(leaf int) bool { return b.spec.History > 0 && b.Store.Pool(leaf) != nil }
