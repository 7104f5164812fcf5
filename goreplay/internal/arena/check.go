package arena

import "goreplay/goreplay/internal/region"

// AuditBlock verifies a block that is in use for so many bytes, and returns what it takes.
func (a *Arena) AuditBlock(audit *region.Audit, place region.Ref, size int) int {
	block := place - region.Ref(headSize)
	h := *a.head(block)
	if spare := int(h.size) - headSize - size; h.size&isFree != 0 || spare < 0 || spare >= 2*minBlock {
		audit.Fail("the block at %#x is in use for %d bytes, and its head says %+v", block, size, h)
	}
	hasFreeBefore := h.freeBefore == 0 || a.head(block-region.Ref(h.freeBefore)).size == h.freeBefore|isFree
	if !hasFreeBefore || a.head(block+region.Ref(h.size)).freeBefore != 0 {
		audit.Fail("the block at %#x is in use, and it disagrees with a neighbour on which is free", block)
	}
	return int(h.size)
}

// AuditFree verifies the free lists, given the sum of AuditBlock over all blocks in use. It claims
// the arena's part of the heap.
func (a *Arena) AuditFree(audit *region.Audit, inUse int) {
	total := inUse
	for class := range a.free {
		// The links back rule out a circle.
		for previous, block := region.Ref(0), a.free[class]; block != 0; previous, block = block, a.links(block).next {
			links := a.links(block)
			size := links.size &^ isFree
			after := *a.head(block + region.Ref(size))
			listed := links.size&isFree != 0 && links.previous == previous && a.listOf(int(size)) == &a.free[class]
			if merged := links.freeBefore == 0 && after.size&isFree == 0; !listed || !merged || after.freeBefore != size {
				audit.Fail("the free block at %#x is on the wrong list, or disagrees with a neighbour", block)
			}
			total += int(size)
		}
	}
	if total%(a.piece-headSize) != 0 {
		audit.Fail("an arena has a block that is neither in use nor on a free list, or is used twice")
	}
	size := total / (a.piece - headSize) * a.piece
	if a.Unused() != size-inUse {
		audit.Fail("an arena counts %d unused bytes, and has %d", a.Unused(), size-inUse)
	}
	audit.ClaimBytes("an arena", size)
}
