package replay

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/selector"
)

// claim counts a draw of a step, or of each step of the episode that it starts, unless it is spent.
func (b *Buffer) claim(slot int64, episode bool) bool {
	if b.spec.MaxDraws == 0 {
		return true
	}
	if !b.drawable(slot) {
		return false
	}
	for ; slot != ring.None; slot = b.after(slot, false) {
		if b.setMark(slot, b.Draws(slot)+1); !episode {
			break
		}
	}
	return true
}

// unclaim is the reverse of claim, for draws that nobody will get.
func (b *Buffer) unclaim(episodes bool, slots ...int64) {
	for i := 0; b.spec.MaxDraws > 0 && i < len(slots); i++ {
		for slot := slots[i]; slot != ring.None && b.Draws(slot) > 0; slot = b.after(slot, false) {
			if b.setMark(slot, b.Draws(slot)-1); !episodes {
				break
			}
		}
	}
}

// TakeBack undoes what Locate has counted for these steps or episodes, as far as they are still stored.
func (b *Buffer) TakeBack(ids []int64, episodes bool) {
	for _, id := range ids {
		b.unclaim(episodes, b.slotOf(id))
	}
}

// drawLimited is draw under MaxDraws, for batches of a size. It counts all the draws or none.
//
// The sampler fills a batch's open places, and those that get a step which is spent by then stay open
// for another round. So each place has the sampler's chances among the steps that have a draw left.
func (b *Buffer) drawLimited(a Among, beta float64, size int, slots []int64, weights []float32) error {
	if b.Len()*int64(b.spec.MaxDraws) < int64(len(slots)) { // a draw that waits should cost little
		return b.starved(a, size, len(slots), b.shortage(0, a, len(slots)))
	}
	priorities, generator := region.Scratch(b.region, &b.priorities, size), *b.Sampler.Generator
	// The rounds show the index changes that an undo may yet take back, so it must look at them again.
	defer func(edit int64) {
		for _, c := range b.candidates {
			c.edit = min(c.edit, edit)
		}
	}(b.edits.count)
	region.Note(b.region, b.Sampler.Generator)
	for start := 0; start < len(slots); start += size {
		filled, err := b.fillLimited(a, beta, slots[start:][:size], weights[start:][:size], priorities)
		if filled < size {
			b.unclaim(false, slots[:start+filled]...)
			if *b.Sampler.Generator = generator; err != nil {
				return err
			}
			return b.starved(a, size, len(slots), b.shortage(0, a, len(slots)))
		}
	}
	b.spend(len(slots))
	return nil
}

// fillLimited draws one batch, and returns how many of its places it could fill.
func (b *Buffer) fillLimited(a Among, beta float64, slots []int64, weights []float32, priorities []float64) (filled int, err error) {
	var from selector.Population
	least, rounds := 0.0, 0
	for ; filled < len(slots); rounds++ {
		if from, err = b.population(a); err != nil || !b.serves(from, a, len(slots)) {
			return filled, err
		}
		if rounds == 0 {
			least = from.Priorities.Min()
		}
		if err = b.Sampler.Draw(from, beta, slots[filled:], weights[filled:]); err != nil {
			return filled, err
		}
		for _, slot := range slots[filled:] {
			if b.claim(slot, false) {
				slots[filled], priorities[filled] = slot, b.priority(slot)
				filled++
			}
		}
	}
	if rounds > 1 {
		b.Sampler.Reweigh(priorities, least, beta, weights)
	}
	return filled, nil
}

// starved is the error of a draw that lacks steps. With both MaxDraws and a rate limit it is
// fault.ErrWait, unless no buffer of this size could fill so many places in batches of this size.
func (b *Buffer) starved(a Among, size, places int, shortage error) error {
	room := b.Store.Capacity
	if a.Newest > 0 {
		room = min(room, a.Newest)
	}
	if b.spec.RateLimit == nil || int64(places) > room*int64(b.spec.MaxDraws) || b.distinct(a) && int64(size) > room {
		return shortage
	}
	// The samples that adds have earned cannot be drawn, and both sides would wait for ever.
	if b.holdsAdding() {
		region.Set(b.region, &b.counts.Credit, 0)
	}
	return fault.ErrWait
}
