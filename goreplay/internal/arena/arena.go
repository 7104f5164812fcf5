// Package arena hands out blocks of any size from a region's heap, and merges those that are freed.
// So memory follows what is live, even when sizes drift over a long run.
//
// The heap is taken in pieces. Blocks tile a piece, and an empty block ends it:
//
//	| size, free (4) | size of the block before, if that is free (4) | the user's bytes ... |
//
// A free block starts with its neighbours in the list of its size class.
package arena

import (
	"math/bits"
	"unsafe"

	"goreplay/goreplay/internal/region"
)

// MaxBlock is the most that New accepts.
const MaxBlock = 16 << 20

const (
	classesPerDoubling = 16
	classCount         = 21 * classesPerDoubling

	headSize = int(unsafe.Sizeof(head{}))
	minBlock = 32
	minPiece = 16 << 10
	isFree   = 1 // in head.size
)

type head struct{ size, freeBefore uint32 }

type freeBlock struct {
	head
	next, previous region.Ref
}

// Arena is a view of the free lists. It is not safe for concurrent use.
type Arena struct {
	region *region.Region
	free   *[classCount]region.Ref
	unused *int
	piece  int
}

// New takes a section from r. No block will be larger than largest.
func New(r *region.Region, largest int) (*Arena, error) {
	state, err := region.Struct[struct {
		free   [classCount]region.Ref
		unused int
	}](r)
	if err != nil {
		return nil, err
	}
	return &Arena{region: r, free: &state.free, unused: &state.unused, piece: max(8*region.Aligned(largest), minPiece)}, nil
}

// Unused is how much of the heap that the arena has taken is in no block that is in use.
func (a *Arena) Unused() int { return *a.unused }

// Piece is how much heap the arena takes at a time. Under an eighth of it is left over when the
// next is taken.
func (a *Arena) Piece() int { return a.piece }

// classOf returns the first class whose blocks all have at least this size.
func classOf(size int) int {
	units := (size - 1) / 16
	shift := max(bits.Len(uint(units))-5, 0)
	return shift*classesPerDoubling + units>>shift
}

func (a *Arena) listOf(size int) *region.Ref { return &a.free[classOf(size+1)-1] }

func (a *Arena) head(block region.Ref) *head { return region.At[head](a.region, block) }

func (a *Arena) links(block region.Ref) *freeBlock { return region.At[freeBlock](a.region, block) }

// Alloc returns size bytes. The region must have room for a Piece.
func (a *Arena) Alloc(size int) region.Ref {
	size = max(headSize+region.Aligned(size), minBlock)
	block, room := a.take(size)
	if room-size >= minBlock {
		a.list(block+region.Ref(size), room-size)
	} else {
		size = room
		region.Set(a.region, &a.head(block+region.Ref(size)).freeBefore, 0)
	}
	region.Set(a.region, a.head(block), head{size: uint32(size)})
	region.Set(a.region, a.unused, *a.unused-size)
	return block + region.Ref(headSize)
}

func (a *Arena) take(size int) (block region.Ref, room int) {
	for _, block := range a.free[classOf(size):] {
		if block != 0 {
			region.Note(a.region, a.links(block)) // its user will write over them
			return block, a.unlist(block)
		}
	}
	block, room = a.region.Alloc(a.piece), a.piece-headSize
	*a.head(block + region.Ref(room)) = head{}
	region.Set(a.region, a.unused, *a.unused+a.piece)
	return block, room
}

// Free takes back what Alloc returned.
func (a *Arena) Free(place region.Ref) {
	block := place - region.Ref(headSize)
	size, before := int(a.head(block).size), region.Ref(a.head(block).freeBefore)
	region.Set(a.region, a.unused, *a.unused+size)
	if after := block + region.Ref(size); a.head(after).size&isFree != 0 {
		size += a.unlist(after)
	}
	if before != 0 {
		block -= before
		size += a.unlist(block)
	}
	a.list(block, size)
}

// list makes a free block, after one that is in use.
func (a *Arena) list(block region.Ref, size int) {
	first := a.listOf(size)
	region.Set(a.region, a.links(block), freeBlock{head: head{size: uint32(size) | isFree}, next: *first})
	if *first != 0 {
		region.Set(a.region, &a.links(*first).previous, block)
	}
	region.Set(a.region, first, block)
	region.Set(a.region, &a.head(block+region.Ref(size)).freeBefore, uint32(size))
}

func (a *Arena) unlist(block region.Ref) (size int) {
	links := a.links(block)
	size = int(links.size &^ isFree)
	if links.previous == 0 {
		region.Set(a.region, a.listOf(size), links.next)
	} else {
		region.Set(a.region, &a.links(links.previous).next, links.next)
	}
	if links.next != 0 {
		region.Set(a.region, &a.links(links.next).previous, links.previous)
	}
	return size
}
