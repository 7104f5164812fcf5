package replay

import (
	"fmt"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/selector"
)

// Among says which steps a draw is for. With a Length of 0 it is for any, and otherwise for those that
// have a full sequence around them or, with Episodes, that start a whole episode no longer than Length.
type Among struct {
	BurnIn, Length  int
	Cross, Episodes bool
	Newest          int64 // if above 0, only so many of the last steps that were added
}

// population is the one place that says which steps can be drawn.
func (b *Buffer) population(a Among) (selector.Population, error) {
	from, newest := b.Store.Population(), a.Newest
	// A priority of 0 keeps a removed step out by itself.
	if removed, _ := b.Forgotten(); a.Length == 0 && (b.spec.MaxDraws > 0 || removed > 0 && from.Priorities == nil) {
		a.Length = 1
	}
	if a.Newest = 0; a.Length > 0 && b.Store.Size > 0 {
		c, err := b.candidatesFor(a)
		if err != nil {
			return from, err
		}
		from.Priorities = c.chances
	}
	if newest > 0 {
		from = b.Sampler.Newest(from, newest)
	}
	return from, nil
}

// distinct reports whether no step may come twice in a batch.
func (b *Buffer) distinct(a Among) bool {
	return a.Episodes || !b.spec.Sampler.Replace && !b.spec.Sampler.Prioritized
}

// serves reports whether a population has the steps for one draw of a batch.
func (b *Buffer) serves(from selector.Population, a Among, size int) bool {
	return from.Mass() > 0 && (from.Mass() >= float64(size) || !b.distinct(a))
}

// shortage says why a population of this mass does not serve.
func (b *Buffer) shortage(mass float64, a Among, size int) error {
	removed, _ := b.Forgotten()
	found, steps, kind := int64(mass), fmt.Sprint(b.Store.Size-removed, " stored steps"), "steps"
	if a.Newest > 0 {
		steps = fmt.Sprint(a.Newest, " newest steps")
	}
	if a.Length > 0 {
		kind = "full sequences"
	}
	switch {
	case a.Episodes:
		return fault.Value("cannot sample %d episodes: only %d are finished and stored whole%s%s%s", size, found,
			textIf(a.Newest > 0, " among the "+steps), textIf(a.Length < ring.MaxCapacity, ", and no longer than max_length"),
			textIf(b.spec.MaxDraws > 0, ", with draws left under max_draws"))
	case b.spec.MaxDraws > 0 && b.Store.Size > 0:
		return fault.Value("cannot sample %d %s: too few of the %s have draws left under max_draws=%d%s", size, kind, steps,
			b.spec.MaxDraws, textIf(b.Store.Priorities != nil, ", and a priority above 0"))
	case b.Len() == 0:
		return fault.Value("cannot sample from an empty buffer")
	case found > 0:
		return fault.Value("cannot sample %d of %d %s without replacement", size, found, kind)
	case a.Length > 0:
		return fault.Value("cannot sample full sequences: among the %s, no %d follow each other in one %s%s%s", steps, a.BurnIn+a.Length,
			textIf(a.Cross, "stream"), textIf(!a.Cross, "episode"), textIf(b.Store.Priorities != nil, ", around a step whose priority is above 0"))
	case b.Store.Priorities == nil:
		return fault.Value("cannot sample: the %s have all been removed", steps)
	}
	return fault.Value("cannot sample: none of the %s has a priority above 0", steps)
}

func textIf(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func (b *Buffer) draw(q *Query, slots []int64, weights []float32) error {
	if b.holdsSampling() {
		return fault.ErrWait
	}
	a, batches := Among{Newest: q.Newest}, max(q.Batches, 1)
	if q.Full {
		a.BurnIn, a.Length, a.Cross = q.BurnIn, q.Length, q.CrossEpisodes
	}
	size := len(slots) / batches
	if b.spec.MaxDraws > 0 {
		return b.drawLimited(a, q.Beta, size, slots, weights)
	}
	from, err := b.population(a)
	if err != nil {
		return err
	}
	if !b.serves(from, a, size) {
		return b.shortage(from.Mass(), a, size)
	}
	region.Note(b.region, b.Sampler.Generator)
	for at := 0; batches > 0; at, batches = at+size, batches-1 {
		if err := b.Sampler.Draw(from, q.Beta, slots[at:][:size], weights[at:][:size]); err != nil {
			return err
		}
	}
	b.spend(len(slots))
	return nil
}

// DrawEpisodes writes the first ids of different episodes that are whole, finished and no longer
// than maxLength, and returns the length of the longest. newest is that of Among.
func (b *Buffer) DrawEpisodes(maxLength int, newest int64, ids []int64) (longest int, err error) {
	if b.holdsSampling() {
		return 0, fault.ErrWait
	}
	a := Among{Length: maxLength, Episodes: true, Newest: newest}
	from, err := b.population(a)
	if err != nil {
		return 0, err
	}
	if !b.serves(from, a, len(ids)) {
		return 0, b.starved(a, len(ids), len(ids), b.shortage(from.Mass(), a, len(ids)))
	}
	weights := region.SliceOf[float32](region.BytesOf(region.Scratch(b.region, &b.priorities, len(ids))))
	region.Note(b.region, b.Sampler.Generator)
	if err := b.Sampler.DrawDistinct(from, ids, weights); err != nil {
		return 0, err
	}
	b.spend(len(ids))
	for i, slot := range ids {
		b.claim(slot, true)
		ids[i], longest = b.Store.ID(slot), max(longest, b.stepsFrom(slot))
	}
	return longest, nil
}

// Locate lets a caller with its own random numbers draw from several buffers as if they were one.
//
// It lays the steps end to end, each as long as its priority, or 1 if it has none or stands for an
// episode. It returns the total and the least length above 0. Unless that total is 0, it also writes
// the id at each fraction of it, and replaces the fraction by that step's length, or its episode's.
//
// Under MaxDraws it counts a draw of each in turn, and writes -1 for a step that has none left.
func (b *Buffer) Locate(a Among, fractions []float64, ids []int64) (total, least float64, err error) {
	from, err := b.population(a)
	if err != nil || from.Mass() == 0 {
		return 0, 0, err
	}
	if total, least = from.Mass(), 1; from.Priorities != nil {
		least = from.Priorities.Min()
	}
	if err := b.Sampler.Locate(from, fractions, ids); err != nil {
		return 0, 0, err
	}
	for i, slot := range ids {
		if ids[i] = b.Store.ID(slot); a.Episodes {
			fractions[i] = float64(b.stepsFrom(slot))
		}
		if !b.claim(slot, a.Episodes) {
			ids[i] = -1
		}
	}
	return total, least, nil
}
