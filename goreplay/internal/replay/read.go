package replay

import (
	"encoding/binary"
	"errors"
	"math"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
)

// Query says which steps to read, and what to make of each.
type Query struct {
	// With Draw the sampler picks the steps. Otherwise IDs names them.
	Draw bool
	Beta float64
	IDs  []int64

	Gamma float64
	NStep int // of transitions

	// A Length above 0 asks for sequences of BurnIn + Length single steps.
	Length, BurnIn int
	CrossEpisodes  bool

	Skip uint // a bit for each Part whose leaves are not wanted, and are empty in the Batch
}

// Batch is the caller's memory to fill. Weights has an entry for each step that is picked, and the
// rest have one for each transition or for each place in a sequence.
type Batch struct {
	Weights               []float32
	IDs                   []int64
	Reward, Discount      []float32
	Terminated, Truncated []bool
	Valid, IsFirst        []bool   // sequences only
	Leaves                [][]byte // the fields before the reward, in order
}

// Read fills a batch. After store.ErrRoom, the same query draws the same steps again.
func (b *Buffer) Read(q *Query, batch *Batch) error {
	_, err := b.Pick(q, batch, store.Now)
	return err
}

// Pick is Read, but may leave the large frames to a job, as store.Store.Pick does.
func (b *Buffer) Pick(q *Query, batch *Batch, when store.When) (*store.Job, error) {
	if len(b.varying) == 0 {
		return b.read(q, batch, when)
	}
	generator, counts := *b.Sampler.Generator, *b.counts
	job, err := b.read(q, batch, when)
	if errors.Is(err, store.ErrRoom) {
		*b.Sampler.Generator, *b.counts = generator, counts
	}
	return job, err
}

func (b *Buffer) read(q *Query, batch *Batch, when store.When) (*store.Job, error) {
	if err := b.checkBatch(q, batch); err != nil {
		return nil, err
	}
	picked := region.Scratch(b.region, &b.drawn, len(batch.Weights))
	unrolled, lasts := region.Scratch(b.region, &b.firsts, len(batch.Valid)), region.Scratch(b.region, &b.lasts, len(batch.IDs))
	returns := region.Scratch(b.region, &b.returns, b.spec.Rewards)
	if err := b.choose(q, picked, batch.Weights); err != nil {
		return nil, err
	}
	for _, slot := range picked {
		b.fetchRow(slot)
	}
	firsts, steps := picked, q.NStep
	if q.Length > 0 {
		b.unroll(q, picked, unrolled, batch)
		firsts, steps = unrolled, 1
	}
	b.summarize(firsts, lasts, steps, q.Gamma, returns, batch)
	b.outputs = b.outputs[:0]
	for field, into := range batch.Leaves {
		output := store.Output{Field: field, Slots: firsts, Into: into, Convert: b.conversion(field)}
		if b.fromLastStep(field) {
			output.Slots = lasts
		}
		if !b.skips(q, field) {
			b.outputs = append(b.outputs, output)
		}
	}
	return b.Store.Pick(b.outputs, when)
}

func (b *Buffer) skips(q *Query, field int) bool {
	for part := NextObs; q.Skip>>part != 0 && part < Parts; part++ {
		if field < b.first[part+1] {
			return q.Skip>>part&1 != 0
		}
	}
	return false
}

func (b *Buffer) conversion(field int) *store.Conversion {
	if leaf, observed := b.observedLeaf(field); observed {
		return b.spec.Conversions[leaf]
	}
	return nil
}

func (b *Buffer) checkBatch(q *Query, batch *Batch) error {
	entries, flagged := len(batch.Weights), 0
	if q.Length > 0 {
		entries *= q.BurnIn + q.Length
		flagged = entries
	}
	fits := q.BurnIn >= 0 && (q.Draw || len(q.IDs) == len(batch.Weights)) &&
		len(batch.IDs) == entries && len(batch.Discount) == entries && len(batch.Reward) == entries*b.spec.Rewards &&
		len(batch.Terminated) == entries && len(batch.Truncated) == entries &&
		len(batch.Valid) == flagged && len(batch.IsFirst) == flagged && len(batch.Leaves) == b.first[Reward]
	for field, into := range batch.Leaves {
		fits = fits && (b.skips(q, field) || b.Store.Fits(field, b.conversion(field), entries, len(into)))
	}
	if !fits {
		return fault.Value("the outputs do not hold %d steps of this buffer", entries)
	}
	return nil
}

func (b *Buffer) choose(q *Query, slots []int64, weights []float32) error {
	if q.Draw {
		return b.draw(q.Beta, slots, weights)
	}
	for i, id := range q.IDs {
		if slots[i], weights[i] = b.Store.Slot(id), 1; slots[i] == ring.None {
			return b.missing(id)
		}
	}
	return nil
}

func (b *Buffer) draw(beta float64, slots []int64, weights []float32) error {
	if b.spec.RateLimit.HoldsSampling(b.Store.Size, b.counts.Credit) {
		return fault.ErrWait
	}
	region.Note(b.region, b.Sampler.Generator)
	if err := b.Sampler.Draw(b.Store.Population(), beta, slots, weights); err != nil {
		return err
	}
	b.spend(len(slots))
	return nil
}

// Locate is selector.Selector.Locate, with ids in place of slots. It lets a caller that has its own
// random numbers draw from several buffers as if they were one.
func (b *Buffer) Locate(fractions []float64, ids []int64) error {
	if err := b.Sampler.Locate(b.Store.Population(), fractions, ids); err != nil {
		return err
	}
	for i, slot := range ids {
		ids[i] = b.Store.ID(slot)
	}
	return nil
}

func (b *Buffer) missing(id int64) error {
	why := "is no longer stored"
	if id < 0 || id >= b.Store.Added {
		why = "was never added"
	}
	if b.Store.Size == 0 {
		return fault.Index("step %d %s: the buffer is empty", id, why)
	}
	return fault.Index("step %d %s: the buffer holds ids %d to %d", id, why, b.Store.Added-b.Store.Size, b.Store.Added-1)
}

// unroll writes the slots of the sequence around each picked slot, and flags them in the batch.
func (b *Buffer) unroll(q *Query, picked, slots []int64, batch *Batch) {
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
	for i, slot := range slots {
		batch.Valid[i] = slot != ring.None
		batch.IsFirst[i] = slot != ring.None && b.link(slot).has(FlagFirst)
	}
}

// summarize fills the batch's numbers for windows of up to so many steps, and writes their last slots.
func (b *Buffer) summarize(firsts, lasts []int64, steps int, gamma float64, returns []float64, batch *Batch) {
	if steps > 1 {
		b.fetchWindows(firsts, steps)
	}
	width := b.spec.Rewards
	for i, slot := range firsts {
		reward, discount := batch.Reward[i*width:][:width], gamma
		if lasts[i] = slot; slot == ring.None {
			clear(reward)
			batch.IDs[i], batch.Discount[i], batch.Terminated[i], batch.Truncated[i] = -1, 0, false, false
			continue
		}
		batch.IDs[i] = b.Store.ID(slot)
		copy(region.BytesOf(reward), b.Store.Cell(b.Store.Row(slot), b.first[Reward]))
		if steps > 1 {
			lasts[i], discount = b.extendWindow(slot, steps, gamma, reward, returns)
		}
		l := b.link(lasts[i])
		if l.has(FlagTerminated) {
			discount = 0
		}
		batch.Discount[i], batch.Terminated[i], batch.Truncated[i] = float32(discount), l.has(FlagTerminated), l.has(FlagTruncated)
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

// fetchWindows starts the cache misses of all windows at once. It guesses that a stream's steps are
// evenly spaced, as those of one environment or of a vector of them are.
func (b *Buffer) fetchWindows(firsts []int64, steps int) {
	const mostRows = 16 // more would push the first windows out of the cache
	for _, slot := range firsts {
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
