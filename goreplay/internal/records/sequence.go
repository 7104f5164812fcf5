package records

import (
	"math/bits"

	"goreplay/goreplay/internal/region"
)

const (
	pageBits    = 7
	pageEntries = 1 << pageBits
	// PageSize is the most that a list can take from the region for one entry.
	PageSize = pageEntries * refSize
)

// A sequence is a circular array of references, in pages that a directory lists. Growing it copies
// only the directory. A page is allocated when it first gets an entry other than zero, so a run of
// zeros costs next to nothing. Every entry outside the sequence is zero.
type sequence struct {
	directory     region.Ref
	pages         int64 // a power of two, or 0
	first, length int64 // in entries
}

// pagesFor leaves a page spare, so that the two ends never share one.
func pagesFor(length int64) int64 { return 1 << bits.Len64(uint64(length/pageEntries+1)) }

// room is what to reserve before adding so many entries, and writing up to so many pages.
func (s *sequence) room(added, written int64) int {
	room := written * PageSize
	if pages := pagesFor(s.length + added); pages > s.pages {
		room += pages * refSize
	}
	return int(room)
}

// pagesIn is the most that so many neighbouring entries can touch.
func pagesIn(entries int64) int64 { return entries/pageEntries + 2 }

func (t *Table) directory(s *sequence) []region.Ref {
	return region.SliceOf[region.Ref](t.region.Bytes(s.directory, int(s.pages)*refSize))
}

// locate takes any index, since the array is circular.
func (t *Table) locate(s *sequence, index int64) (page *region.Ref, offset region.Ref) {
	position := (s.first + index) & (s.pages*pageEntries - 1)
	page = region.At[region.Ref](t.region, s.directory+region.Ref(position>>pageBits*refSize))
	return page, region.Ref(position % pageEntries * refSize)
}

func (t *Table) get(s *sequence, index int64) region.Ref {
	page, offset := t.locate(s, index)
	if *page == 0 {
		return 0
	}
	return *region.At[region.Ref](t.region, *page+offset)
}

// set returns the entry that was there.
func (t *Table) set(s *sequence, index int64, entry region.Ref) (old region.Ref) {
	page, offset := t.locate(s, index)
	if *page == 0 {
		if entry == 0 {
			return 0
		}
		*page = t.region.Alloc(PageSize) // a private region's new memory is zeros
	}
	place := region.At[region.Ref](t.region, *page+offset)
	old, *place = *place, entry
	return old
}

// makeRoom grows the directory, if need be, for so many more entries.
func (t *Table) makeRoom(s *sequence, count int64) {
	pages := pagesFor(s.length + count)
	if pages <= s.pages {
		return
	}
	old, start := t.directory(s), s.first>>pageBits
	s.directory, s.pages, s.first = t.region.Alloc(int(pages)*refSize), pages, s.first%pageEntries
	t.state.unused += int(pages) * refSize
	copy(t.directory(s)[copy(t.directory(s), old[start:]):], old[:start])
}

// moveFirst makes the entry at an index the first.
func (s *sequence) moveFirst(index int64) { s.first = (s.first + index) & (s.pages*pageEntries - 1) }

// widen puts zeros before an index, by moving the shorter side out of their way.
func (t *Table) widen(s *sequence, at, count int64) {
	if count == 0 {
		return
	}
	t.makeRoom(s, count)
	if at < s.length-at {
		for i := range at {
			t.set(s, i-count, t.set(s, i, 0))
		}
		s.moveFirst(-count)
	} else {
		for i := s.length - 1; i >= at; i-- {
			t.set(s, i+count, t.set(s, i, 0))
		}
	}
	s.length += count
}

// narrow is the reverse of widen. The entries that it removes must be zeros.
func (t *Table) narrow(s *sequence, at, count int64) {
	if count == 0 {
		return
	}
	if at < s.length-at-count {
		for i := at - 1; i >= 0; i-- {
			t.set(s, i+count, t.set(s, i, 0))
		}
		s.moveFirst(count)
	} else {
		for i := at + count; i < s.length; i++ {
			t.set(s, i-count, t.set(s, i, 0))
		}
	}
	s.length -= count
}
