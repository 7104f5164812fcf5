package region

import (
	"slices"
	"unsafe"

	"goreplay/goreplay/internal/fault"
)

// Go ends the process when its heap cannot grow, and is slow to give memory back. So whatever grows
// with a caller's arguments lies in pages of its own, which the system can refuse.

// KeptScratch is the most that one slice of scratch may take from Go's heap.
const KeptScratch = 1 << 20

// What MapPages leaves of the address space, for the stacks of threads.
const pagesHeadroom = 16 << 20

// Pages are zeroed memory of this process alone, outside any region.
type Pages []byte

// MapPages returns size bytes, of which there must be some.
func MapPages(size int) (Pages, error) {
	err := probe(size + pagesHeadroom)
	if err == nil {
		var pages Pages
		if pages, err = mapPrivate(size); err == nil {
			if err = charge(pages); err == nil {
				adviseHugePages(pages)
				return pages, nil
			}
			pages.Free()
		}
	}
	return nil, fault.Memory("cannot get %d bytes of memory to work in: %v", size, err)
}

// Free gives the pages back. It does nothing if there are none.
func (p Pages) Free() {
	if len(p) > 0 {
		unmap(p)
	}
}

// Scratch returns so many Ts, which hold no pointers, with contents of no meaning. A few come from
// kept. More are valid until DropScratch, and if the system refuses them, Scratch panics with a
// fault.Memory. So it comes before any change.
func Scratch[T any](r *Region, kept *[]T, count int) []T {
	var zero T
	size := count * int(unsafe.Sizeof(zero))
	if size <= KeptScratch {
		*kept = slices.Grow((*kept)[:0], count)[:count]
		return *kept
	}
	pages, err := MapPages(size)
	if err != nil {
		panic(err)
	}
	r.scratch = append(r.scratch, pages)
	return SliceOf[T](pages)
}

// DropScratch comes at the end of every call from Python.
func (r *Region) DropScratch() {
	for _, pages := range r.scratch {
		pages.Free()
	}
	r.scratch = r.scratch[:0]
}

// Workspace returns bytes that this view has to itself until it is closed.
func (r *Region) Workspace(size int) ([]byte, error) {
	if size <= KeptScratch/8 {
		return make([]byte, size), nil
	}
	pages, err := MapPages(size)
	r.workspaces = append(r.workspaces, pages)
	return pages, err
}
