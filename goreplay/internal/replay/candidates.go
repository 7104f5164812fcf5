package replay

import (
	"cmp"
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/selector"
)

// A demand says which steps may be drawn: those that have a full sequence around them or, with
// episodes, those that start a whole, finished episode of at most this length.
type demand struct {
	burnIn, length  int
	cross, episodes bool
}

// candidates are the steps that meet a demand. Each process keeps its own, in a region apart, and
// brings them up to date before a draw. So adding costs no more, and checkpoints hold nothing of them.
//
// A candidate stays one until its anchor is overwritten, which is the oldest step that it needs.
type candidates struct {
	demand
	region  *region.Region
	ring    ring.Ring // a second view of the store's, which prepares the chances
	chances *selector.Priorities
	members region.Gradual // by slot: whether it is a candidate
	reaches region.Gradual // by slot: 0, or for an anchor how far on its candidate lies, plus 1

	oldest, next int64 // the ids that have been looked at
	edit         int64 // the next entry of Buffer.edits
	ends         int64 // the count of Buffer.ends. No caller of SetEnds draws candidates, so a change just starts them anew
}

// A program has a demand or two. One that goes on making new ones should not keep memory for each.
const maxDemands = 8

// candidatesFor returns the steps that meet a demand now.
func (b *Buffer) candidatesFor(d demand) (*candidates, error) {
	at := slices.IndexFunc(b.candidates, func(c *candidates) bool { return c.demand == d })
	if at < 0 && len(b.candidates) == maxDemands {
		at = 0
	}
	var c *candidates
	if at >= 0 {
		c = b.candidates[at]
		b.candidates = slices.Delete(b.candidates, at, at+1)
		if c.demand != d || c.next <= b.oldest() || !b.edits.has(c.edit) || c.ends != b.ends.count {
			c.region.Close()
			c = nil
		}
	}
	if c == nil {
		var err error
		if c, err = b.newCandidates(d); err != nil {
			return nil, err
		}
	}
	b.candidates = append(b.candidates, c)
	return c, b.catchUp(c)
}

func (b *Buffer) newCandidates(d demand) (*candidates, error) {
	r, err := region.Create(nil)
	if err != nil {
		return nil, err
	}
	c := &candidates{demand: d, region: r, ring: *b.Store.Ring, oldest: b.oldest(), next: b.oldest(), edit: b.edits.count}
	c.ends = b.ends.count
	var failures [3]error
	c.chances, failures[0] = selector.NewPriorities(r, &c.ring, 0)
	c.members, failures[1] = r.GradualSection(int(c.ring.Capacity))
	c.reaches, failures[2] = r.GradualSection(4 * int(c.ring.Capacity))
	if err := cmp.Or(failures[:]...); err != nil {
		r.Close()
		return nil, err
	}
	b.edits.watched, b.ends.watched = true, true
	return c, nil
}

func (c *candidates) member(slot int64) *bool  { return &region.SliceOf[bool](c.members.Bytes)[slot] }
func (c *candidates) reach(slot int64) *uint32 { return &region.SliceOf[uint32](c.reaches.Bytes)[slot] }

func (b *Buffer) catchUp(c *candidates) error {
	slots := int(b.Store.Size)
	if err := cmp.Or(c.ring.PrepareBeside(slots), c.members.Back(slots), c.reaches.Back(4*slots)); err != nil {
		return err
	}
	for ; c.oldest < b.oldest(); c.oldest++ {
		anchor := b.Store.Slot(c.oldest + b.Store.Capacity) // the step that has taken its place
		if reach := c.reach(anchor); *reach > 0 {
			slot := (anchor + int64(*reach) - 1) % b.Store.Capacity
			*reach, *c.member(slot) = 0, false
			c.chances.Put(slot, 0)
		}
	}
	if c.episodes {
		for id := c.next; id < b.Store.Added; id++ {
			b.admitEpisodesAt(c, b.Store.Slot(id))
		}
	} else {
		for slot := range b.runsFrom(c.next, c.cross) {
			b.admitSequences(c, slot)
		}
	}
	for c.next = b.Store.Added; c.edit < b.edits.count; c.edit++ {
		switch slot := b.edits.slot(c.edit); {
		case slot >= b.Store.Size:
		case c.episodes:
			b.admitEpisodesAt(c, slot)
		case *c.member(slot):
			c.chances.Put(slot, b.priority(slot))
		}
	}
	return nil
}

func (b *Buffer) admit(c *candidates, anchor, slot int64, chance float64) {
	*c.reach(anchor), *c.member(slot) = uint32(b.Store.ID(slot)-b.Store.ID(anchor)+1), true
	c.chances.Put(slot, chance)
}

// admitSequences admits each full sequence that ends at this step, or at one that follows it.
func (b *Buffer) admitSequences(c *candidates, last int64) {
	span := c.burnIn + c.length
	anchor, steps := b.walkBack(last, span, c.cross)
	for ; steps < span && last != ring.None; steps++ {
		last = b.after(last, c.cross)
	}
	if last == ring.None {
		return
	}
	drawn := anchor
	for range c.burnIn {
		drawn = b.following(drawn)
	}
	for ; last != ring.None; anchor, drawn, last = b.following(anchor), b.following(drawn), b.after(last, c.cross) {
		b.admit(c, anchor, drawn, b.priority(drawn))
	}
}

// admitEpisodesAt admits the episodes that a step finishes: its own if it has a flag that says so,
// and the one before if it starts another in the same stream.
func (b *Buffer) admitEpisodesAt(c *candidates, slot int64) {
	admitEndingAt := func(last int64) {
		if first, _ := b.walkBack(last, c.length, false); b.link(first).has(FlagFirst) {
			b.admit(c, first, first, 1)
		}
	}
	l := b.link(slot)
	if l.has(flagsEnd) {
		admitEndingAt(slot)
	}
	if l.has(FlagFirst) {
		if last := b.before(slot, true); last != ring.None && !b.link(last).has(flagsEnd) {
			admitEndingAt(last)
		}
	}
}

func (b *Buffer) among(c *candidates) selector.Population {
	return selector.Population{Ring: b.Store.Ring, Priorities: c.chances, Region: b.region}
}

// fullSequences is the population of a query that is Full.
func (b *Buffer) fullSequences(q *Query, batchSize int) (selector.Population, error) {
	c, err := b.candidatesFor(demand{burnIn: q.BurnIn, length: q.Length, cross: q.CrossEpisodes})
	if err != nil {
		return selector.Population{}, err
	}
	if c.chances.Positive() == 0 {
		within, drawable := "one episode", ""
		if q.CrossEpisodes {
			within = "one stream"
		}
		if b.Store.Priorities != nil {
			drawable = ", around a step whose priority is above 0"
		}
		err = fault.Value("cannot sample full sequences: among the %d stored steps, no %d follow each other in %s%s",
			b.Store.Size, q.BurnIn+q.Length, within, drawable)
	}
	if found, sampler := c.chances.Positive(), b.spec.Sampler; err == nil && found < batchSize && !sampler.Replace && !sampler.Prioritized {
		err = fault.Value("cannot sample %d of %d full sequences without replacement", batchSize, found)
	}
	return b.among(c), err
}

// DrawEpisodes writes the first ids of different episodes that are whole, finished and no longer
// than maxLength, and returns the length of the longest.
func (b *Buffer) DrawEpisodes(maxLength int, ids []int64) (longest int, err error) {
	if b.spec.RateLimit.HoldsSampling(b.Store.Size, b.counts.Credit) {
		return 0, fault.ErrWait
	}
	c, err := b.candidatesFor(demand{length: maxLength, episodes: true})
	if err != nil {
		return 0, err
	}
	if found := c.chances.Positive(); found < len(ids) {
		short := ""
		if maxLength < ring.MaxCapacity {
			short = ", and no longer than max_length"
		}
		return 0, fault.Value("cannot sample %d episodes: only %d are finished and stored whole%s", len(ids), found, short)
	}
	weights := region.SliceOf[float32](region.BytesOf(region.Scratch(b.region, &b.priorities, len(ids))))
	region.Note(b.region, b.Sampler.Generator)
	if err := b.Sampler.DrawDistinct(b.among(c), ids, weights); err != nil {
		return 0, err
	}
	b.spend(len(ids))
	for i, slot := range ids {
		ids[i], longest = b.Store.ID(slot), max(longest, b.stepsFrom(slot))
	}
	return longest, nil
}
