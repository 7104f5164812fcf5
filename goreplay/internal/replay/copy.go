package replay

import (
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

// A copier appends the steps of one buffer to another. It goes by value, so the two may differ in
// capacity, sampler, compression, and in how they cut observations into frames.
type copier struct {
	to, from *Buffer
	fields   []int64 // for each field of to but the link, that of from, or -1 for extras that it lacks
	value    []byte  // scratch
}

func (b *Buffer) copierOf(from *Buffer, fields []int64) (*copier, error) {
	fits := from != b && len(fields) == b.first[Link] && from.leaves == b.leaves && from.spec.History == b.spec.History
	for field, source := range fields {
		if source == -1 && field >= b.first[Extras] && field < b.first[Agents] {
			continue
		}
		if fits = fits && source >= 0 && source < int64(from.first[Link]); fits {
			ours, theirs := b.Store.Field(field), from.Store.Field(int(source))
			fits = ours.Size == theirs.Size && ours.Varying == theirs.Varying
		}
	}
	if !fits {
		return nil, fault.Value("the steps of the two buffers are not alike")
	}
	return &copier{to: b, from: from, fields: fields}, nil
}

// Extend appends the steps of another buffer, with their links, flags and errors. They belong
// to no stream here. fields has, for each field but the link, the other's field with the same values.
//
// Unless chosen is empty, it takes only the steps with those ids, as far as they are still stored.
// It leaves out those that are removed.
//
// It reserves room step by step, since room for the worst case could be many times what is needed.
// So if memory runs out, the steps so far stay.
func (b *Buffer) Extend(from *Buffer, fields, chosen []int64) error {
	if n := len(chosen); !slices.IsSorted(chosen) || n > 0 && chosen[n-1] >= from.Store.Added {
		return fault.Value("the steps to copy must have been added, and come in order")
	}
	c, err := b.copierOf(from, fields)
	if err != nil {
		return err
	}
	if b.holdsAdding() {
		return fault.ErrWait
	}
	if c.keepsPriorities() {
		if err := selector.Check(b.spec.Sampler.Convert(from.Store.Priorities.HighestOr(1), from.spec.Sampler)); err != nil {
			return err
		}
	}
	if err := b.takeOverLinks(from); err != nil {
		return err
	}
	return c.copySteps(from.withoutRemoved(chosen))
}

// Succeed makes a new buffer go on from where another stands: it takes over that one's steps with
// their ids, and its streams, counts and generator. Unless it succeeds, b must be thrown away.
func (b *Buffer) Succeed(from *Buffer, fields []int64) error {
	c, err := b.copierOf(from, fields)
	if err != nil {
		return err
	}
	if err := b.Store.Seek(ring.Cursor{Added: from.oldest()}); err != nil {
		return err
	}
	if full := from.Store.Size == from.Store.Capacity; full && b.Store.Capacity == from.Store.Capacity {
		if err := b.Store.Prepare(int(b.Store.Capacity)); err != nil {
			return err
		}
		b.Store.Head = from.Store.Head // a draw names a slot, so each step keeps its own
	}
	if err := c.copySteps(nil); err != nil {
		return err
	}
	for s := range from.streams.All() {
		tail := from.streams.Tail(s)
		if err := c.makeRoom(tail, b.leaves); err != nil {
			return err
		}
		draft := b.Store.Draft()
		for leaf := range b.leaves {
			c.copyCell(draft, origin{row: tail, slot: ring.None}, leaf, b.nextFrames(b.Store.Slot(s.Last), leaf))
		}
		if err := b.RestoreStream(s.Number, s.Last, s.Open, draft); err != nil {
			return err
		}
		b.region.Commit()
	}
	*b.Sampler.Generator, *b.counts = *from.Sampler.Generator, *from.counts
	return nil
}

func (c *copier) copySteps(chosen []int64) error {
	count := int(c.from.Store.Size)
	if len(chosen) > 0 {
		gone, _ := slices.BinarySearch(chosen, c.from.oldest())
		chosen = chosen[gone:]
		count = len(chosen)
	}
	for at := range count {
		id := c.from.oldest() + int64(at)
		if len(chosen) > 0 {
			id = chosen[at]
		}
		slot := c.from.Store.Slot(id)
		if err := c.makeRoom(c.from.Store.Row(slot), len(c.fields)); err != nil {
			return err
		}
		back := int64(0)
		if c.from.preceding(slot) != ring.None {
			back = c.from.link(slot).back()
		}
		if len(chosen) > 0 {
			earlier, copied := slices.BinarySearch(chosen, id-back)
			if back = 0; copied {
				back = int64(at - earlier)
			}
		}
		c.copyStep(slot, back)
		if err := c.to.RestoreMark(c.to.Store.Slot(c.to.Store.Added-1), c.from.Draws(slot)); err != nil {
			return err
		}
		c.to.region.Commit()
	}
	c.to.region.Unreserve()
	return nil
}

// makeRoom gets the memory for copying the first fields of a row. Any of its frames may be new.
func (c *copier) makeRoom(row store.Row, fields int) error {
	to, from, room, largest := c.to.Store, c.from.Store, 0, 0
	for field, source := range c.fields[:fields] {
		f := to.Field(field)
		if largest = max(largest, f.Size); f.Varying && source >= 0 {
			for _, ref := range from.Refs(row, int(source)) {
				length := from.Pool(int(source)).Length(ref)
				room, largest = room+frames.VaryingRoom(1, length), max(largest, length)
			}
		} else if f.Frames > 0 {
			room += f.Frames * to.Pool(field).WorstCase()
		}
	}
	if largest > len(c.value) {
		c.value = region.Scratch(c.to.region, new([]byte), max(largest, 2*len(c.value)))
	}
	return c.to.reserve(1, 0, room)
}

// copyStep links the copy to the one so many ids back, unless that is 0.
func (c *copier) copyStep(slot, back int64) {
	to, from := c.to, c.from
	row, old, draft := origin{from.Store.Row(slot), slot}, from.link(slot), to.Store.Draft()
	l := to.newLink(draft, old.flags())
	before, follows := to.Store.Slot(to.Store.Added-back), back > 0 && !old.has(FlagFirst)
	if before != ring.None {
		l.setBack(back)
		to.linkToChange(before).setOn(back)
	}
	var spare store.Row
	if to.chain != nil {
		spare = to.chain.giveSpare(l)
	}
	for leaf := range to.leaves {
		obs, holder := to.field(Obs, leaf), draft
		if to.spec.Obs[leaf].Chained {
			holder = spare
		}
		c.copyCell(draft, row, obs, to.nextFrames(before, leaf))
		var slid []frames.Ref
		if to.Store.Pool(obs) != nil {
			slid = to.Store.Refs(draft, obs)[1:]
		}
		c.copyCell(holder, row, to.field(NextObs, leaf), slid)
	}
	for field := to.first[Action]; field < to.first[Link]; field++ {
		if c.fields[field] >= 0 {
			c.copyCell(draft, row, field, nil)
		}
	}
	obs := func(leaf int) []byte { return to.Store.Value(to.Store.Head, to.field(Obs, leaf)) }
	if before != ring.None && to.chain != nil && to.chain.leadsTo(before, obs) {
		to.chain.letGo(to.link(before))
	}
	if !follows {
		region.Set(to.region, &to.counts.Episodes, to.counts.Episodes+1)
	}
	priority := to.Store.Priorities.HighestOr(1)
	if c.keepsPriorities() {
		priority = to.spec.Sampler.Convert(from.Store.Priorities.Of(slot), from.spec.Sampler)
	}
	to.earn(1)
	to.Store.Push(priority)
}

// keepsPriorities reports whether the source's priorities tell its errors, which they do not with an alpha of 0.
func (c *copier) keepsPriorities() bool {
	to, from := c.to.spec.Sampler, c.from.spec.Sampler
	return to.Prioritized && from.Prioritized && (from.Alpha > 0 || to.Alpha == 0)
}

// nextFrames are the frames of a leaf of a step's next_obs, if there is such a step and it has any.
func (b *Buffer) nextFrames(slot int64, leaf int) []frames.Ref {
	if slot == ring.None || b.Store.Pool(leaf) == nil {
		return nil
	}
	return b.Store.Refs(b.Store.Row(slot), b.field(NextObs, leaf))
}

// An origin is a stored step's row, or else a tail, which has no slot.
type origin struct {
	row  store.Row
	slot int64
}

// copyCell fills a cell of a draft, a spare or a tail. A chained obs has none, and goes straight to the next slot.
func (c *copier) copyCell(draft store.Row, of origin, field int, hints []frames.Ref) {
	to, from, theirs := c.to.Store, c.from.Store, int(c.fields[field])
	f := to.Field(field)
	if leaf, observed := c.to.observedLeaf(field); !f.Varying && (!observed || !c.to.stacks(leaf)) {
		value := c.value[:f.Size]
		if of.slot == ring.None {
			from.Read(of.row, theirs, value, nil)
		} else {
			from.ReadSlot(of.slot, theirs, value, nil)
		}
		if f.Chained && field >= c.to.leaves {
			to.PutStates(to.Head, field, value)
		} else {
			to.Put(draft, field, value, hints)
		}
		return
	}
	// Frame by frame, so that padding stays padding and takes no room.
	pool, refs := from.Pool(theirs), to.Refs(draft, field)
	for i, ref := range from.Refs(of.row, theirs) {
		hint, value := frames.Zeros, c.value
		if i < len(hints) {
			hint = hints[i]
		}
		switch {
		case ref == frames.Zeros:
			continue
		case f.Varying:
			value = value[:pool.Length(ref)]
			pool.ReadVarying(ref, value)
		default:
			value = pool.View(ref, value)
		}
		refs[i] = to.Pool(field).Put(value, hint)
	}
}
