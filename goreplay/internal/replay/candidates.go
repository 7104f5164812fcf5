package replay

import (
	"cmp"
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/selector"
)

// candidates are the steps that an Among describes, whatever its Newest. Each process keeps its own, in a region apart, and
// brings them up to date before a draw. So adding costs no more, and checkpoints hold nothing of them.
//
// A candidate stays one until its anchor is overwritten, which is the oldest step that it needs, or
// until a step that it needs is removed. One that is spent has the chance 0.
type candidates struct {
	Among
	region  *region.Region
	ring    ring.Ring // a second view of the store's, which prepares the chances
	chances *selector.Priorities
	members region.Gradual // by slot: whether it is a candidate
	reaches region.Gradual // by slot: 0, or for an anchor how far on its candidate lies, plus 1

	// Changes to the chances wait here, since the tree takes many at once with fewer waits for memory.
	changed []int64
	changes []float64

	oldest, next int64 // the ids that have been looked at
	edit         int64 // the next entry of Buffer.edits
	relinkings   int64 // the buffer's count. No caller of SetEnds draws sequences or episodes, so a change just starts those anew
}

func (c *candidates) needsLinks() bool { return c.Episodes || c.BurnIn+c.Length > 1 }

// A program has a kind of draw or two. One that goes on making new ones should not keep memory for each.
const maxDemands = 8

// candidatesFor returns them as they are now.
func (b *Buffer) candidatesFor(d Among) (*candidates, error) {
	if b.spec.MaxDraws > 0 {
		if err := b.mapMarks(); err != nil {
			return nil, err
		}
	}
	at := slices.IndexFunc(b.candidates, func(c *candidates) bool { return c.Among == d })
	if at < 0 && len(b.candidates) == maxDemands {
		at = 0
	}
	var c *candidates
	if at >= 0 {
		c = b.candidates[at]
		b.candidates = slices.Delete(b.candidates, at, at+1)
		if c.Among != d || c.next <= b.oldest() || !b.edits.has(c.edit) || c.needsLinks() && c.relinkings != b.forgetting.relinkings {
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

func (b *Buffer) newCandidates(d Among) (*candidates, error) {
	r, err := region.Create(nil)
	if err != nil {
		return nil, err
	}
	c := &candidates{Among: d, region: r, ring: *b.Store.Ring, oldest: b.oldest(), next: b.oldest(), edit: b.edits.count}
	c.relinkings = b.forgetting.relinkings
	var failures [3]error
	c.chances, failures[0] = selector.NewPriorities(r, &c.ring, 0)
	c.members, failures[1] = r.GradualSection(int(c.ring.Capacity))
	c.reaches, failures[2] = r.GradualSection(4 * int(c.ring.Capacity))
	if err := cmp.Or(failures[:]...); err != nil {
		r.Close()
		return nil, err
	}
	b.edits.watched = true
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
			c.evict((anchor + int64(*reach) - 1) % b.Store.Capacity)
			*reach = 0
		}
	}
	if c.Episodes {
		for id := c.next; id < b.Store.Added; id++ {
			b.admitEpisodesAt(c, b.Store.Slot(id))
		}
	} else {
		for slot := range b.runsFrom(c.next, c.Cross) {
			b.admitSequences(c, slot)
		}
	}
	for c.next = b.Store.Added; c.edit < b.edits.count; c.edit++ {
		switch slot := b.edits.slot(c.edit); {
		case slot >= b.Store.Size:
		case c.Episodes:
			b.reviseEpisodes(c, slot)
		default:
			b.reviseSequences(c, slot)
		}
	}
	c.flush()
	return nil
}

func (c *candidates) put(slot int64, chance float64) {
	const most = 1024
	if c.changed, c.changes = append(c.changed, slot), append(c.changes, chance); len(c.changed) == most {
		c.flush()
	}
}

func (c *candidates) flush() {
	if err := c.chances.Set(c.changed, c.changes); err != nil {
		panic(err) // each is a stored step's, and has been checked as a priority
	}
	c.changed, c.changes = c.changed[:0], c.changes[:0]
}

func (b *Buffer) admit(c *candidates, anchor, slot int64, chance float64) {
	*c.reach(anchor), *c.member(slot) = uint32(b.Store.ID(slot)-b.Store.ID(anchor)+1), true
	c.put(slot, chance)
}

func (c *candidates) evict(slot int64) {
	*c.member(slot) = false
	c.put(slot, 0)
}

func (b *Buffer) chance(slot int64) float64 {
	if !b.drawable(slot) {
		return 0
	}
	return b.priority(slot)
}

// admitSequences admits each full sequence that ends at this step, or at one that follows it.
func (b *Buffer) admitSequences(c *candidates, last int64) {
	span := c.BurnIn + c.Length
	anchor, steps := b.walkBack(last, span, c.Cross)
	for ; steps < span && last != ring.None; steps++ {
		last = b.after(last, c.Cross)
	}
	if last == ring.None {
		return
	}
	drawn := anchor
	for range c.BurnIn {
		drawn = b.following(drawn)
	}
	for ; last != ring.None; anchor, drawn, last = b.following(anchor), b.following(drawn), b.after(last, c.Cross) {
		b.admit(c, anchor, drawn, b.chance(drawn))
	}
}

// reviseSequences looks again at a step whose priority has changed, or whether it can be drawn.
func (b *Buffer) reviseSequences(c *candidates, slot int64) {
	if *c.member(slot) {
		c.put(slot, b.chance(slot))
	}
	if !c.needsLinks() || !b.isRemoved(slot) {
		return
	}
	// Beyond another removed step, that one's own entry in the log does the same.
	c.evict(slot)
	for at, left := b.preceding(slot), c.Length-1; at != ring.None && left > 0; at, left = b.before(at, c.Cross), left-1 {
		c.evict(at)
	}
	for at, left := b.following(slot), c.BurnIn; at != ring.None && left > 0; at, left = b.after(at, c.Cross), left-1 {
		c.evict(at)
	}
}

// admitEpisodesAt admits the episodes that a step finishes: its own if it has a flag that says so,
// and the one before if it starts another in the same stream.
func (b *Buffer) admitEpisodesAt(c *candidates, slot int64) {
	admitEndingAt := func(last int64) {
		if first := b.drawableFrom(last, c.Length); first != ring.None {
			b.admit(c, first, first, 1)
		}
	}
	l := b.link(slot)
	if l.has(flagsEnd) {
		admitEndingAt(slot)
	}
	if l.has(FlagFirst) {
		if last := b.preceding(slot); last != ring.None && !b.link(last).has(flagsEnd) {
			admitEndingAt(last)
		}
	}
}

// drawableFrom returns the first step of a slot's episode, if up to so many steps, which can all be
// drawn, lead from there to the slot. Otherwise it returns ring.None.
func (b *Buffer) drawableFrom(slot int64, most int) int64 {
	for ; slot != ring.None && most > 0 && b.drawable(slot); slot, most = b.preceding(slot), most-1 {
		if b.link(slot).has(FlagFirst) {
			return slot
		}
	}
	return ring.None
}

// reviseEpisodes looks again at a step whose flags have changed, or whether it can be drawn.
func (b *Buffer) reviseEpisodes(c *candidates, slot int64) {
	if !b.drawable(slot) {
		if !b.link(slot).has(FlagFirst) {
			slot = b.drawableFrom(b.preceding(slot), c.Length)
		}
		if slot != ring.None {
			c.evict(slot)
		}
		return
	}
	// If a draw of the step has been taken back, its episode may be whole again.
	for left := c.Length; b.spec.MaxDraws > 0 && left > 0 && b.following(slot) != ring.None; left-- {
		if b.link(slot).has(flagsEnd) {
			break
		}
		if slot = b.following(slot); b.link(slot).has(FlagFirst) {
			break
		}
	}
	b.admitEpisodesAt(c, slot)
}
