package replay

import (
	"cmp"
	"errors"

	"goreplay/goreplay/internal/fault"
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
	// Newest, if above 0, draws only among so many of the last steps that were added.
	Newest int64
	// Batches, if above 0, is how many equal parts of the Batch are each drawn by itself.
	Batches int
	// With Mask, an id that is no longer stored, or is -1, gives zeros in place of an error.
	Mask bool

	Gamma float64
	NStep int // of transitions

	// A Length above 0 asks for sequences of BurnIn + Length single steps.
	Length, BurnIn int
	CrossEpisodes  bool
	Full           bool // draw only those that need no padding

	Hindsight *Hindsight // nil for none

	Skip uint // a bit for each Part whose leaves are not wanted, and are empty in the Batch

	// Overlap, if above 0, gives the Batch's Blocks strips of up to so many steps, and not distinct frames.
	Overlap int
}

// Batch is the caller's memory to fill. Weights has an entry for each step that is picked, and the
// rest have one for each transition or for each place in a sequence.
type Batch struct {
	Weights               []float32
	IDs                   []int64
	Reward, Discount      []float32
	Terminated, Truncated []bool
	Valid, IsFirst        []bool   // only for sequences, and with Mask
	Leaves                [][]byte // the fields before the reward, in order
	// Blocks is empty, or has the frames and the ledger of a store.Block for each leaf of an observation.
	// Unless those are empty, they take that leaf's obs and next_obs, in place of Leaves.
	Blocks [][]byte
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
	if q.Length == 0 && q.NStep > 1 || q.BurnIn+q.Length > 1 || q.Hindsight != nil {
		if err := b.checkLinks(); err != nil {
			return nil, err
		}
	}
	picked := region.Scratch(b.region, &b.drawn, len(batch.Weights))
	unrolled, lasts := region.Scratch(b.region, &b.firsts, len(batch.Valid)), region.Scratch(b.region, &b.lasts, len(batch.IDs))
	returns := region.Scratch(b.region, &b.returns, b.spec.Rewards)
	var relabelled relabelling
	var err error
	if q.Hindsight != nil {
		if relabelled, err = b.prepareHindsight(q, q.Hindsight, len(picked)); err != nil {
			return nil, err
		}
	}
	if err := b.choose(q, picked, batch.Weights); err != nil {
		return nil, err
	}
	if q.Draw && b.spec.MaxDraws > 0 && b.region.Shared() {
		when = store.Now // another process could revoke a job, and its steps would be spent for nothing
	}
	b.fetchSteps(picked)
	firsts, steps := picked, q.NStep
	if q.Length > 0 {
		b.unroll(q, picked, unrolled)
		firsts, steps = unrolled, 1
	}
	for i, slot := range firsts[:len(batch.Valid)] {
		batch.Valid[i] = slot != ring.None
		batch.IsFirst[i] = slot != ring.None && b.link(slot).has(FlagFirst)
	}
	b.summarize(firsts, lasts, steps, q.Gamma, returns, batch)
	if q.Hindsight != nil {
		// If room is lacking, the rest is still gathered, since the caller learns from every output what room it needs.
		if err = b.relabel(q, q.Hindsight, relabelled, firsts, lasts, batch); err != nil {
			when = store.Now
		}
	}
	b.outputs = b.outputs[:0]
	for field, into := range batch.Leaves {
		output := store.Output{Field: field, Slots: firsts, Into: into, Convert: b.conversion(field)}
		if b.fromLastStep(field) {
			output.Slots = lasts
		}
		if !b.leavesOut(q, batch, field) && !b.isGoal(q.Hindsight, field) {
			b.outputs = append(b.outputs, output)
		}
	}
	b.outputs = b.appendBlocks(b.outputs, q, batch, firsts, lasts)
	job, failure := b.Store.Pick(b.outputs, when)
	if err = cmp.Or(err, failure); err != nil && q.Draw {
		b.unclaim(false, picked...)
	}
	return job, err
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
	}
	if q.Length > 0 || q.Mask {
		flagged = entries
	}
	fits := q.BurnIn >= 0 && len(batch.Weights)%max(q.Batches, 1) == 0 && (q.Draw || len(q.IDs) == len(batch.Weights)) &&
		len(batch.IDs) == entries && len(batch.Discount) == entries && len(batch.Reward) == entries*b.spec.Rewards &&
		len(batch.Terminated) == entries && len(batch.Truncated) == entries &&
		len(batch.Valid) == flagged && len(batch.IsFirst) == flagged && len(batch.Leaves) == b.first[Reward] && b.blocksFit(q, batch)
	for field, into := range batch.Leaves {
		fits = fits && (b.leavesOut(q, batch, field) || b.Store.Fits(field, b.conversion(field), entries, len(into)))
	}
	if !fits {
		return fault.Value("the outputs do not hold %d steps of this buffer", entries)
	}
	return nil
}

func (b *Buffer) choose(q *Query, slots []int64, weights []float32) error {
	if q.Draw {
		return b.draw(q, slots, weights)
	}
	if q.Mask {
		if err := b.checkIssued(q.IDs); err != nil {
			return err
		}
	}
	for i, id := range q.IDs {
		if slots[i], weights[i] = b.slotOf(id), 1; slots[i] == ring.None {
			if weights[i] = 0; !q.Mask {
				return b.missing(id)
			}
		}
	}
	return nil
}

// Shuffle puts ids in a random order.
func (b *Buffer) Shuffle(ids []int64) {
	region.Note(b.region, b.Sampler.Generator)
	b.Sampler.Random().Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
}

func (b *Buffer) missing(id int64) error {
	why := "is no longer stored"
	if id < 0 || id >= b.Store.Added {
		why = "was never added"
	}
	if b.Store.Slot(id) != ring.None {
		return fault.Index("step %d %s: it has been removed", id, why)
	}
	if b.Store.Size == 0 {
		return fault.Index("step %d %s: the buffer is empty", id, why)
	}
	return fault.Index("step %d %s: the buffer holds ids %d to %d", id, why, b.oldest(), b.Store.Added-1)
}
