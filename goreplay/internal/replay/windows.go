package replay

import (
	"encoding/binary"
	"math"

	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/ring"
)

// unroll writes the slots of the sequence around each picked slot.
func (b *Buffer) unroll(q *Query, picked, slots []int64) {
	span := q.BurnIn + q.Length
	for i := range slots {
		slots[i] = ring.None
	}
	for i, slot := range picked {
		sequence := slots[i*span:][:span]
		sequence[q.BurnIn] = slot
		for t := q.BurnIn; t > 0 && sequence[t] != ring.None; t-- {
			sequence[t-1] = b.before(sequence[t], q.CrossEpisodes)
		}
		for t := q.BurnIn; t < span-1 && sequence[t] != ring.None; t++ {
			sequence[t+1] = b.after(sequence[t], q.CrossEpisodes)
		}
	}
}

// summarize fills the batch's numbers for windows of up to so many steps, and writes their last slots.
func (b *Buffer) summarize(firsts, lasts []int64, steps int, gamma float64, returns []float64, batch *Batch) {
	if steps > 1 {
		b.fetchWindows(firsts, steps)
	}
	width, rewardOffset := b.spec.Rewards, b.Store.Cells(nil, 0, b.first[Reward]).Offset
	for i, slot := range firsts {
		reward, discount := batch.Reward[i*width:][:width], gamma
		if lasts[i] = slot; slot == ring.None {
			clear(reward)
			batch.IDs[i], batch.Discount[i], batch.Terminated[i], batch.Truncated[i] = -1, 0, false, false
			continue
		}
		batch.IDs[i] = b.Store.ID(slot)
		row := b.Store.Row(slot)
		for j := range reward {
			reward[j] = math.Float32frombits(binary.NativeEndian.Uint32(row[rewardOffset+4*j:]))
		}
		if steps > 1 {
			lasts[i], discount = b.extendWindow(slot, steps, gamma, reward, returns)
			row = b.Store.Row(lasts[i])
		}
		flags := b.linkCellOf(row)[flagsAt]
		if flags&FlagTerminated != 0 {
			discount = 0
		}
		batch.Discount[i], batch.Terminated[i], batch.Truncated[i] = float32(discount), flags&FlagTerminated != 0, flags&FlagTruncated != 0
	}
}

// extendWindow adds to the reward of a slot those of the steps after it, and returns the window's
// last slot and its discount. It sums in returns.
func (b *Buffer) extendWindow(slot int64, steps int, gamma float64, reward []float32, returns []float64) (last int64, discount float64) {
	for j := range returns {
		returns[j] = float64(reward[j])
	}
	for last, discount = slot, gamma; steps > 1; steps, discount = steps-1, discount*gamma {
		next := b.after(last, false)
		if next == ring.None || b.spec.Agents > 0 && !b.agentsGoOn(last, next) {
			break
		}
		rewards := b.Store.Cell(b.Store.Row(next), b.first[Reward])
		for j := range returns {
			later := math.Float32frombits(binary.NativeEndian.Uint32(rewards[4*j:]))
			// The outer conversion forbids a fused multiply-add, which would round differently.
			returns[j] += float64(discount * float64(later))
			reward[j] = float32(returns[j])
		}
		last = next
	}
	return last, discount
}

// fetchSteps starts the cache misses of the picked steps. If the newest step lies right after the one
// before it in its stream, it guesses that theirs do too, and so that each next_obs lies after its obs.
func (b *Buffer) fetchSteps(picked []int64) {
	states := 1
	if b.chain != nil && b.Store.Size > 0 && b.link(b.Store.Slot(b.Store.Added-1)).back() == 1 {
		states = 2
	}
	b.Store.Fetch(picked, states)
}

// fetchWindows starts the cache misses of all windows at once. It guesses that a stream's steps are
// evenly spaced, as those of one environment or of a vector of them are.
func (b *Buffer) fetchWindows(firsts []int64, steps int) {
	const mostRows = 16 // more would push the first windows out of the cache
	for _, slot := range firsts {
		if slot == ring.None {
			continue
		}
		stride := b.link(slot).on()
		for range min(steps, mostRows) - 1 {
			if slot += stride; slot < b.Store.Capacity {
				b.fetchRow(slot)
			}
		}
	}
}

// fetchRow hints at both ends of a row: the references to frames, and the reward and link.
func (b *Buffer) fetchRow(slot int64) {
	if slot != ring.None {
		row := b.Store.Row(slot)
		kernel.Fetch(&row[0])
		kernel.Fetch(&row[len(row)-1])
	}
}
