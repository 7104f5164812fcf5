package replay

import (
	"cmp"
	"math"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
)

// A Strategy says from which step of its episode a row gets its new goal.
type Strategy int

// The strategies of Andrychowicz et al. (2017). Each chooses among the steps that are stored.
const (
	Future  Strategy = iota // the row's own step, or any later one
	Final                   // the last
	Episode                 // any
)

// Hindsight asks for new goals in a share of a batch's rows, and has the memory for what the caller
// needs to work out their rewards. Each step in the window of such a row is an entry. The caller
// then passes its results to Rescore.
type Hindsight struct {
	Strategy Strategy
	Ratio    float64
	// A goal is a run of an observation's leaves. These are the first of each run.
	Achieved, Desired int

	Ledger Ledger
	// These have a column for each leaf, with room for the most entries that there can be. Goals are
	// as they were stored, not converted. Under History they are stacks, whose last frame counts.
	AchievedGoals, NewGoals, Extras [][]byte
	// Inner, if not empty, gets the next_obs of the entries that are not the last of their window.
	Inner [][]byte
}

// A Ledger lists the rows that have a new goal, in order:
//
//	| how many rows | how many entries | each row's place in the batch | the length of its window |
//
// The last two have room for the most rows that there can be.
type Ledger []int64

func (l Ledger) room() int        { return len(l)/2 - 1 }
func (l Ledger) rows() []int64    { return l[2:][:l[0]] }
func (l Ledger) lengths() []int64 { return l[2+l.room():][:l[0]] }

// relabelling has the slots of one read, with ring.None in the room that is left over.
type relabelling struct{ entries, goals, inner []int64 }

// isGoal reports whether a field holds a desired goal that h, which may be nil, is to write.
func (b *Buffer) isGoal(h *Hindsight, field int) bool {
	if h == nil {
		return false
	}
	leaf, observed := b.observedLeaf(field)
	return observed && leaf >= h.Desired && leaf < h.Desired+len(h.NewGoals)
}

// prepareHindsight does all that can fail, before a random number is taken.
func (b *Buffer) prepareHindsight(q *Query, h *Hindsight, rows int) (r relabelling, err error) {
	leaves, batches := len(h.NewGoals), max(q.Batches, 1)
	fits := !q.Mask && q.Length == 0 && h.Ratio >= 0 && h.Ratio <= 1 && len(h.AchievedGoals) == leaves &&
		min(h.Achieved, h.Desired) >= 0 && max(h.Achieved, h.Desired)+leaves <= b.leaves &&
		len(h.Extras) == len(b.spec.Extras) && (len(h.Inner) == 0 || len(h.Inner) == b.leaves) &&
		h.Ledger.room() == batches*int(math.Ceil(h.Ratio*float64(rows/batches)))
	for leaf := 0; fits && leaf < leaves; leaf++ {
		achieved, desired := b.spec.Obs[h.Achieved+leaf], b.spec.Obs[h.Desired+leaf]
		fits = achieved.Size == desired.Size && !achieved.Varying && !desired.Varying
	}
	if !fits {
		return r, fault.Value("the outputs do not hold the goals of this buffer")
	}
	most, inner := h.Ledger.room()*q.NStep, h.Ledger.room()*(q.NStep-1)
	slots := region.Scratch(b.region, &b.relabelled, 2*most+inner)
	for i := range slots {
		slots[i] = ring.None
	}
	return relabelling{slots[:most], slots[most : 2*most], slots[2*most:]}, b.listEpisodes()
}

// chooseRows fills the ledger's rows. Each batch gets its share, rounded up or down by chance so
// that the mean is right, and in random places so that any slice is a fair sample.
func (b *Buffer) chooseRows(h *Hindsight, firsts []int64, batches int) {
	random, size, rows := b.Sampler.Random(), len(firsts)/batches, h.Ledger[2:2]
	for start := 0; start < len(firsts); start += size {
		whole, fraction := math.Modf(h.Ratio * float64(size))
		wanted := int(whole)
		if random.Float64() < fraction {
			wanted++
		}
		for i := 0; wanted > 0; i++ {
			if random.IntN(size-i) < wanted {
				rows, wanted = append(rows, int64(start+i)), wanted-1
				kernel.Fetch(b.lists.place(firsts[start+i]))
			}
		}
	}
	h.Ledger[0] = int64(len(rows))
}

func (b *Buffer) chooseGoals(h *Hindsight, r relabelling, firsts, lasts []int64) {
	for _, row := range h.Ledger.rows() {
		at, words := b.lists.place(firsts[row]), b.lists.words()
		kernel.Fetch(&words[at.list()])
		kernel.Fetch(&words[at.list()+1+at.position()])
	}
	random, lengths, entry := b.Sampler.Random(), h.Ledger.lengths(), 0
	for i, row := range h.Ledger.rows() {
		halves, from := b.episodeOf(firsts[row])
		switch h.Strategy {
		case Final:
			from = len(halves) - 1
		case Episode:
			from = 0
		}
		goal, start := b.slotOfHalf(halves[from+random.IntN(len(halves)-from)]), entry
		b.fetchRow(goal)
		for slot := firsts[row]; ; slot = b.following(slot) {
			r.entries[entry], r.goals[entry] = slot, goal
			if entry++; slot == lasts[row] {
				break
			}
			r.inner[entry-1-i] = slot
		}
		lengths[i] = int64(entry - start)
	}
	h.Ledger[1] = int64(entry)
}

// relabel fills h, and the batch's desired goals. It may return store.ErrRoom.
func (b *Buffer) relabel(q *Query, h *Hindsight, r relabelling, firsts, lasts []int64, batch *Batch) error {
	b.chooseRows(h, firsts, max(q.Batches, 1))
	b.chooseGoals(h, r, firsts, lasts)
	b.outputs = b.outputs[:0]
	for leaf := range h.NewGoals {
		field := b.field(NextObs, h.Achieved+leaf)
		b.outputs = append(b.outputs, store.Output{Field: field, Slots: r.entries, Into: h.AchievedGoals[leaf]},
			store.Output{Field: field, Slots: r.goals, Into: h.NewGoals[leaf]})
	}
	for leaf, into := range h.Extras {
		b.outputs = append(b.outputs, store.Output{Field: b.field(Extras, leaf), Slots: r.entries, Into: into})
	}
	err := b.Store.Gather(b.outputs)
	b.outputs = b.outputs[:0]
	for leaf, into := range h.Inner {
		field := b.field(NextObs, leaf)
		if !b.Store.Fits(field, b.conversion(field), len(r.inner), len(into)) {
			return fault.Value("the outputs do not hold %d observations of this buffer", len(r.inner))
		}
		if !b.isGoal(h, field) {
			b.outputs = append(b.outputs, store.Output{Field: field, Slots: r.inner, Into: into, Convert: b.conversion(field)})
		}
	}
	if err = cmp.Or(err, b.Store.Gather(b.outputs)); err != nil {
		return err
	}
	for leaf, goals := range h.NewGoals {
		writers := make([]goalWriter, 0, 2)
		for part, slots := range [...][]int64{Obs: firsts, NextObs: lasts} {
			if field := b.field(Part(part), h.Desired+leaf); !b.skips(q, field) {
				writers = append(writers, b.goalWriter(field, slots, goals, batch.Leaves[field]))
				writers[len(writers)-1].keepOld(h.Ledger)
			}
		}
		write := func(_, i int) { writers[i].writeNew(h.Ledger) }
		if size := len(goals) / q.NStep; parallel.Workers(len(writers)*size) > 1 {
			parallel.Run(len(writers), len(writers), write)
		} else {
			for i := range writers {
				write(0, i)
			}
		}
		if len(h.Inner) > 0 {
			w := b.goalWriter(b.field(NextObs, h.Desired+leaf), r.inner, goals, h.Inner[h.Desired+leaf])
			w.writeInner(h.Ledger)
		}
	}
	return nil
}

// Rescore gives the rows of a ledger the sums of their entries' new rewards, which have this width.
//
// With a flag for each entry that says whether it terminates under the new goal, those replace the
// stored ones, and a window ends at its first. Each length in the ledger then becomes the place in
// Hindsight.Inner of the row's new next_obs, or -1 if that is as it was.
func Rescore(ledger Ledger, gamma float64, width int, rewards []float32, terminates []bool, batch *Batch) {
	lengths, entry := ledger.lengths(), 0
	for i, row := range ledger.rows() {
		whole := int(lengths[i])
		steps, ends := whole, false
		for k := 0; k < whole && len(terminates) > 0 && !ends; k++ {
			steps, ends = k+1, terminates[entry+k]
		}
		discount := gamma
		for j := range width {
			sum := float64(rewards[entry*width+j])
			discount = gamma
			for k := 1; k < steps; k, discount = k+1, discount*gamma {
				sum += float64(discount * float64(rewards[(entry+k)*width+j])) // rounded as in extendWindow
			}
			batch.Reward[int(row)*width+j] = float32(sum)
		}
		if len(terminates) > 0 {
			// An episode that terminated only because of its old goal has simply been cut short.
			batch.Truncated[row] = steps == whole && (batch.Truncated[row] || batch.Terminated[row] && !ends)
			if batch.Terminated[row], batch.Discount[row] = ends, float32(discount); ends {
				batch.Discount[row] = 0
			}
			if lengths[i] = -1; steps < whole {
				lengths[i] = int64(entry - i + steps - 1)
			}
		}
		entry += whole
	}
}
