package replay

import (
	"bytes"
	"encoding/binary"
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
)

// A vector is too small to be worth a frame with a count and references. So a chained leaf of obs
// lies in an array by slot, and that leaf of next_obs is read from the step's holder:
//
//   - the stream's next step, if that has it as its obs, as nearly all do;
//   - the stream's tail, for its last step;
//   - or else a spare, which is a copy of a tail that belongs to one step.
//
// A later step is overwritten later, so a holder lasts as long as its step. A row has no room to
// name a tail or a spare, so the link's distances move there, and its place takes theirs.
type chain struct {
	*Buffer
	*spares
	chained []int    // the leaves
	moving  [][]byte // scratch
}

type spares struct {
	free  region.Ref // each free one starts with the next
	inUse int64
}

// A tail or a spare has the cells of a tail, and then the distances.
func (c *chain) holderSize() int { return c.tailWidth + distancesSize }

// Holder implements store.Chain.
func (c *chain) Holder(slot int64) (int64, store.Row) {
	cell := c.linkCell(slot)
	l := link{cell, (*[distancesSize]byte)(cell[:])} // which is right unless the step is held
	if l.has(flagsHeld) {
		return ring.None, c.region.Bytes(l.holder(), c.tailWidth)
	}
	if slot += l.on(); slot >= c.Store.Capacity {
		slot -= c.Store.Capacity
	}
	return slot, nil
}

// Evict implements store.Chain.
func (c *chain) Evict(slot int64) {
	if l := c.link(slot); l.has(flagSpare) {
		c.freeSpare(l.holder())
	}
}

func (c *chain) freeSpare(place region.Ref) {
	region.Set(c.region, region.At[region.Ref](c.region, place), c.free)
	region.Set(c.region, c.spares, spares{free: place, inUse: c.inUse - 1})
}

// hold has a tail or a spare hold a step's next_obs, in place of whatever did. The caller notes the link.
func (c *chain) hold(l link, place region.Ref, flag byte) {
	distances := c.region.Bytes(place, c.holderSize())[c.tailWidth:]
	c.region.NoteBytes(distances)
	c.letGo(l)
	copy(distances, l.cell[:])
	binary.LittleEndian.PutUint64(l.cell[:], uint64(place))
	l.mark(flag, true)
}

// letGo has the next step hold a step's next_obs. The caller notes the link.
func (c *chain) letGo(l link) {
	distances := *l.distances
	if l.has(flagSpare) {
		c.freeSpare(l.holder())
	}
	copy(l.cell[:], distances[:])
	l.unmark(flagsHeld)
}

// giveSpare gives a step that has none a spare, and returns that for the caller to fill.
func (c *chain) giveSpare(l link) store.Row {
	region.Note(c.region, c.spares)
	place := c.free
	if c.inUse++; place == 0 {
		place = c.region.Alloc(c.holderSize())
	} else {
		// It may have been freed since the last commit, and an undo would then need its bytes.
		c.region.NoteBytes(c.region.Bytes(place, c.tailWidth))
		c.free = *region.At[region.Ref](c.region, place)
	}
	c.hold(l, place, flagSpare)
	return c.region.Bytes(place, c.tailWidth)
}

// detach gives a stored step a copy of its next_obs, before its holder changes.
func (c *chain) detach(slot int64) {
	if c.link(slot).has(flagSpare) {
		return
	}
	values := resized(&c.moving, len(c.chained))
	for at, leaf := range c.chained {
		values[at] = c.Store.Value(slot, leaf)
	}
	spare := c.giveSpare(c.linkToChange(slot))
	for at, leaf := range c.chained {
		c.Store.Put(spare, leaf, values[at], nil)
	}
}

// leadsTo reports whether a stored step's next_obs is, in each chained leaf, what a function gives.
func (c *chain) leadsTo(slot int64, value func(leaf int) []byte) bool {
	return !slices.ContainsFunc(c.chained, func(leaf int) bool { return !bytes.Equal(c.Store.Value(slot, leaf), value(leaf)) })
}

// spareRoom is the most heap that one step can need for a spare.
func (b *Buffer) spareRoom() int {
	if b.chain == nil {
		return 0
	}
	return region.Aligned(b.chain.holderSize())
}

// Holders implements store.Chain.
func (c *chain) Holders() int { return int(c.inUse) + c.streams.Len() }

// overwrite is Store.Replace for a chained leaf, which leaves the neighbouring steps as they were.
func (c *chain) overwrite(slot int64, field int, value []byte) {
	if field < c.leaves {
		c.detach(slot)
	} else if before := c.preceding(slot); before != ring.None {
		c.detach(before)
	}
	cell := c.Store.Value(slot, field)
	c.region.NoteBytes(cell)
	copy(cell, value)
}

// Audit verifies that each step has a holder, and that each spare is one or is free.
func (c *chain) Audit(a *region.Audit) {
	inTails, spares := int64(0), region.Scratch(c.region, new([]region.Ref), int(c.Store.Size))[:0]
	for slot := range c.Store.Size {
		switch l := c.link(slot); l.cell[flagsAt] & flagsHeld {
		case flagSpare:
			a.Claim("the spares", l.holder(), c.holderSize())
			spares = append(spares, l.holder())
		case flagInTail:
			inTails++
		default:
			if l.has(flagsHeld) || l.on() == 0 {
				a.Fail("nothing holds the next_obs of step %d", c.Store.ID(slot))
			}
		}
	}
	slices.Sort(spares)
	spares = slices.Compact(spares)
	if own := c.inTails(); own != inTails || c.inUse != int64(len(spares)) {
		a.Fail("%d steps are held by tails, %d by their own, and %d by the %d spares", inTails, own, len(spares), c.inUse)
	}
	for place := c.free; place != 0; place = *region.At[region.Ref](c.region, place) {
		a.Claim("the free list of spares", place, c.holderSize())
		if _, inUse := slices.BinarySearch(spares, place); inUse {
			a.Fail("a spare is in use, and on the free list")
		}
	}
}

// inTails counts the steps that are held by their streams' tails.
func (c *chain) inTails() (count int64) {
	for s := range c.streams.All() {
		if last := c.Store.Slot(s.Last); last != ring.None && c.link(last).has(flagInTail) && c.link(last).holder() == stream.TailPlace(s) {
			count++
		}
	}
	return count
}
