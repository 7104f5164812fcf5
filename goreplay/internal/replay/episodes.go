package replay

import (
	"cmp"
	"math/bits"
	"sort"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
)

// episodeLists find any step of an episode without a walk along its links. Like candidates, each
// process keeps its own and brings them up to date before a draw. A list lies in an arena of uint32s:
//
//	| its length | the low half of each step's id | room, up to a power of two |
//
// A list that outgrows its room moves to the arena's end, as do those on either side of an end
// that SetEnds or Remove has changed. When the arena is full, all are made anew from the stored steps, which
// takes at most half of it.
type episodeLists struct {
	region        *region.Region
	arena, places region.Gradual
	used          int   // words of the arena
	first, next   int64 // the ids that have been listed
	end           int64 // the next entry of Buffer.ends
}

// A place says where a slot's list starts in the arena, and the slot's position in that list.
type place uint64

const (
	positionBits = 31
	wordsPerSlot = 4
)

func (p place) list() int     { return int(p >> positionBits) }
func (p place) position() int { return int(p & (1<<positionBits - 1)) }

func (e *episodeLists) words() []uint32         { return region.SliceOf[uint32](e.arena.Bytes) }
func (e *episodeLists) place(slot int64) *place { return &region.SliceOf[place](e.places.Bytes)[slot] }

func roomFor(length int) int { return 1 << bits.Len(uint(length-1)) }

// listEpisodes brings b.lists up to date.
func (b *Buffer) listEpisodes() error {
	if b.lists == nil {
		r, err := region.Create(nil)
		if err != nil {
			return err
		}
		e := &episodeLists{region: r}
		var failures [2]error
		e.arena, failures[0] = r.GradualSection(4 * wordsPerSlot * int(b.Store.Capacity))
		e.places, failures[1] = r.GradualSection(8 * int(b.Store.Capacity))
		if err := cmp.Or(failures[:]...); err != nil {
			r.Close()
			return err
		}
		b.lists, b.ends.watched = e, true
	}
	e, slots := b.lists, int(b.Store.Size)
	if err := cmp.Or(e.arena.Back(4*wordsPerSlot*slots), e.places.Back(8*slots)); err != nil {
		return err
	}
	// Within MaxCapacity ids, a position fits its bits and no two steps have the same half id.
	stale := e.next <= b.oldest() || b.Store.Added-e.first > ring.MaxCapacity || !b.ends.has(e.end)
	if stale || !b.listNewSteps() || !b.listChangedEnds() {
		e.used, e.first, e.next, e.end = 0, b.oldest(), b.oldest(), b.ends.count
		b.listNewSteps()
	}
	return nil
}

// listNewSteps reports whether the arena had room, as do the next two.
func (b *Buffer) listNewSteps() bool {
	for slot := range b.runsFrom(b.lists.next, false) {
		if !b.listFrom(slot) {
			return false
		}
	}
	b.lists.next = b.Store.Added
	return true
}

// listChangedEnds gives new lists to the episodes that may have been cut or joined, once to each.
func (b *Buffer) listChangedEnds() bool {
	e := b.lists
	for fresh := e.used; e.end < b.ends.count; e.end++ {
		changed := b.ends.slot(e.end)
		if changed >= b.Store.Size {
			continue
		}
		for _, slot := range [...]int64{changed, b.following(changed)} {
			if slot == ring.None || e.place(slot).list() >= fresh {
				continue
			}
			if first, _ := b.walkBack(slot, ring.MaxCapacity, false); !b.listFrom(first) {
				return false
			}
		}
	}
	return true
}

// listFrom lists a step and the rest of its episode, after the steps that lead to it.
func (b *Buffer) listFrom(slot int64) bool {
	e, words := b.lists, b.lists.words()
	list, length, more := 0, 0, b.stepsFrom(slot)
	if last := b.before(slot, false); last != ring.None {
		list = e.place(last).list()
		length = int(words[list])
	}
	if room := roomFor(length + more); length == 0 || room > roomFor(length) {
		if e.used+1+room > wordsPerSlot*int(b.Store.Size) {
			return false
		}
		copy(words[e.used+1:], words[list+1:][:length])
		list, e.used = e.used, e.used+1+room
		for position, half := range words[list+1:][:length] {
			if moved := b.slotOfHalf(half); moved != ring.None {
				*e.place(moved) = place(list<<positionBits | position)
			}
		}
	}
	for ; slot != ring.None; slot, length = b.after(slot, false), length+1 {
		words[list+1+length], *e.place(slot) = uint32(b.Store.ID(slot)), place(list<<positionBits|length)
	}
	words[list] = uint32(length)
	return true
}

func (b *Buffer) slotOfHalf(half uint32) int64 {
	return b.Store.Slot(b.Store.Added - int64(uint32(b.Store.Added)-half))
}

// episodeOf returns the half ids of the stored steps of a slot's episode, and where the slot is among them.
func (b *Buffer) episodeOf(slot int64) (halves []uint32, position int) {
	words, at := b.lists.words(), *b.lists.place(slot)
	halves, position = words[at.list()+1:][:words[at.list()]], at.position()
	if b.slotOfHalf(halves[0]) != ring.None {
		return halves, position
	}
	gone := sort.Search(position, func(i int) bool { return b.slotOfHalf(halves[i]) != ring.None })
	return halves[gone:], position - gone
}

// GroupEpisodes looks at the stored steps among len(ids) from the id first on. It writes their ids
// episode by episode, and each episode's length, and returns the number of episodes.
func (b *Buffer) GroupEpisodes(first int64, ids, lengths []int64) (count int) {
	end, written := first+int64(min(len(ids), len(lengths))), 0
	for slot := range b.runsFrom(max(first, b.oldest()), false) {
		if b.isRemoved(slot) {
			continue
		}
		start := written
		for ; slot != ring.None && b.Store.ID(slot) < end; slot = b.after(slot, false) {
			ids[written] = b.Store.ID(slot)
			written++
		}
		if written == start {
			break
		}
		lengths[count] = int64(written - start)
		count++
	}
	return count
}
