package replay

import (
	"encoding/binary"
	"iter"
	"unsafe"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
)

// A link places a step in its stream. Checkpoints hold it in this form:
//
//	| ids back to the step before (4) | ids on to the step after (4) | flags (1) |
//
// A distance of 0 means that there is no such step. A row's cell is the same, unless it names the
// step's holder in place of the distances: see chain.
type link struct {
	cell      *[linkSize]byte
	distances *[distancesSize]byte
}

const (
	distancesSize = 8
	flagsAt       = distancesSize
	linkSize      = distancesSize + 1
)

// LinkColumns are the names and types of a link's three numbers in a checkpoint.
var LinkColumns = []struct{ Name, DType string }{{"previous", "uint32"}, {"next", "uint32"}, {"flags", "uint8"}}

// The bits of a link's flags.
const (
	FlagTerminated = 1 << iota
	FlagTruncated
	FlagFirst
	FlagRemoved

	flagsEnd = FlagTerminated | FlagTruncated
)

// These say what holds a step's next_obs, if the next step does not. No file has them.
const (
	flagInTail = 64
	flagSpare  = 128

	flagsHeld = flagInTail | flagSpare
)

func endFlags(terminated, truncated bool) (flags byte) {
	if terminated {
		flags = FlagTerminated
	}
	if truncated {
		flags |= FlagTruncated
	}
	return flags
}

func (b *Buffer) linkCell(slot int64) *[linkSize]byte { return b.linkCellOf(b.Store.Row(slot)) }

func (b *Buffer) linkCellOf(row store.Row) *[linkSize]byte {
	return (*[linkSize]byte)(row[b.linkOffset:])
}

func (b *Buffer) link(slot int64) link {
	cell := b.linkCell(slot)
	l := link{cell, (*[distancesSize]byte)(cell[:])}
	if l.has(flagsHeld) {
		l.distances = (*[distancesSize]byte)(unsafe.Add(b.region.Chunks().At(l.holder()), b.tailWidth))
	}
	return l
}

// linkToChange is link for a stored step that is about to be edited.
func (b *Buffer) linkToChange(slot int64) link {
	l := b.link(slot)
	if region.Note(b.region, l.cell); l.has(flagsHeld) {
		region.Note(b.region, l.distances)
	}
	return l
}

// newLink starts the link of a row that is being filled, with no neighbours.
func (b *Buffer) newLink(row store.Row, flags byte) link {
	cell := b.linkCellOf(row)
	*cell = [linkSize]byte{flagsAt: flags}
	return link{cell, (*[distancesSize]byte)(cell[:])}
}

func (l link) back() int64        { return int64(binary.LittleEndian.Uint32(l.distances[:])) }
func (l link) on() int64          { return int64(binary.LittleEndian.Uint32(l.distances[4:])) }
func (l link) setBack(ids int64)  { binary.LittleEndian.PutUint32(l.distances[:], uint32(ids)) }
func (l link) setOn(ids int64)    { binary.LittleEndian.PutUint32(l.distances[4:], uint32(ids)) }
func (l link) flags() byte        { return l.cell[flagsAt] &^ flagsHeld }
func (l link) has(flag byte) bool { return l.cell[flagsAt]&flag != 0 }
func (l link) unmark(flags byte)  { l.cell[flagsAt] &^= flags }
func (l link) holder() region.Ref { return region.Ref(binary.LittleEndian.Uint64(l.cell[:])) }

func (l link) mark(flag byte, on bool) {
	if on {
		l.cell[flagsAt] |= flag
	}
}

// following returns the slot of the next step in the same stream, or ring.None.
func (b *Buffer) following(slot int64) int64 {
	distance := b.link(slot).on()
	if distance == 0 {
		return ring.None
	}
	return b.Store.Slot(b.Store.ID(slot) + distance)
}

// preceding is the reverse of following.
func (b *Buffer) preceding(slot int64) int64 {
	distance := b.link(slot).back()
	if distance == 0 {
		return ring.None
	}
	return b.Store.Slot(b.Store.ID(slot) - distance)
}

// after is following, but stops at an episode's end unless told to cross it. It never leads to a
// removed step, or from one.
func (b *Buffer) after(slot int64, crossEpisodes bool) int64 {
	l := b.link(slot)
	if l.on() == 0 || l.has(FlagRemoved) {
		return ring.None
	}
	next := b.Store.Slot(b.Store.ID(slot) + l.on())
	if next != ring.None && (!crossEpisodes && b.link(next).has(FlagFirst) || b.anyRemoved() && b.link(next).has(FlagRemoved)) {
		return ring.None
	}
	return next
}

// before is the reverse of after.
func (b *Buffer) before(slot int64, crossEpisodes bool) int64 {
	l := b.link(slot)
	if l.back() == 0 || l.has(FlagRemoved) || !crossEpisodes && l.has(FlagFirst) {
		return ring.None
	}
	earlier := b.Store.Slot(b.Store.ID(slot) - l.back())
	if b.anyRemoved() && earlier != ring.None && b.link(earlier).has(FlagRemoved) {
		return ring.None
	}
	return earlier
}

// oldest is the id of the oldest stored step.
func (b *Buffer) oldest() int64 { return b.Store.Added - b.Store.Size }

// walkBack returns the first of up to so many steps that lead to a slot, and their number, with its own.
func (b *Buffer) walkBack(slot int64, most int, crossEpisodes bool) (first int64, steps int) {
	for steps = 1; steps < most; steps++ {
		earlier := b.before(slot, crossEpisodes)
		if earlier == ring.None {
			break
		}
		slot = earlier
	}
	return slot, steps
}

// stepsFrom counts the steps from a slot to the last stored one of its episode.
func (b *Buffer) stepsFrom(slot int64) (steps int) {
	for ; slot != ring.None; slot = b.after(slot, false) {
		steps++
	}
	return steps
}

// runsFrom cuts the steps from a stored id on into linked runs, and yields the first slot of each.
func (b *Buffer) runsFrom(first int64, crossEpisodes bool) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for id := first; id < b.Store.Added; id++ {
			slot := b.Store.Slot(id)
			if follows := b.before(slot, crossEpisodes) != ring.None && id-b.link(slot).back() >= first; !follows && !yield(slot) {
				return
			}
		}
	}
}
