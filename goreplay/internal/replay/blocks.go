package replay

import (
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/store"
)

// blockFor returns the Block, if the batch has one, that takes a field in place of its own leaf.
func (b *Buffer) blockFor(batch *Batch, field int) (block store.Block, ok bool) {
	if len(batch.Blocks) == 0 {
		return block, false
	}
	leaf, observed := b.observedLeaf(field)
	if !observed || len(batch.Blocks[2*leaf]) == 0 {
		return block, false
	}
	return store.Block{Frames: batch.Blocks[2*leaf], Ledger: region.SliceOf[int64](batch.Blocks[2*leaf+1])}, true
}

// leavesOut reports whether a field has no leaf of its own in the batch.
func (b *Buffer) leavesOut(q *Query, batch *Batch, field int) bool {
	_, inBlock := b.blockFor(batch, field)
	return inBlock || b.skips(q, field)
}

// sides appends what is wanted of a leaf of the observations: that of obs, and then that of next_obs.
func (b *Buffer) sides(to []store.Output, q *Query, leaf int, firsts, lasts []int64) []store.Output {
	for _, side := range [...]store.Output{{Field: b.field(Obs, leaf), Slots: firsts}, {Field: b.field(NextObs, leaf), Slots: lasts}} {
		if side.Convert = b.conversion(side.Field); !b.skips(q, side.Field) {
			to = append(to, side)
		}
	}
	return to
}

func (b *Buffer) blocksFit(q *Query, batch *Batch) bool {
	fit := len(batch.Blocks) == 0 || len(batch.Blocks) == 2*b.leaves && q.Hindsight == nil && len(batch.IDs)%max(q.Overlap, 1) == 0
	for leaf := 0; fit && 2*leaf < len(batch.Blocks); leaf++ {
		field, room := b.field(Obs, leaf), [2]store.Output{}
		if block, ok := b.blockFor(batch, field); ok {
			fit = b.Store.Holds(block, field, b.conversion(field), len(batch.IDs)*len(b.sides(room[:0], q, leaf, nil, nil)))
		}
	}
	return fit
}

// appendBlocks appends the output that fills each of the batch's blocks.
func (b *Buffer) appendBlocks(outputs []store.Output, q *Query, batch *Batch, firsts, lasts []int64) []store.Output {
	for leaf := range len(batch.Blocks) / 2 {
		var room [2]store.Output
		switch block, ok := b.blockFor(batch, b.field(Obs, leaf)); {
		case !ok:
		case q.Overlap > 0:
			outputs = append(outputs, b.Store.Strips(block, b.sides(room[:0], q, leaf, firsts, lasts), q.Overlap))
		default:
			outputs = append(outputs, b.Store.Distinct(block, b.sides(room[:0], q, leaf, firsts, lasts)))
		}
	}
	return outputs
}
