package store

import (
	"math/bits"
	"slices"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
)

// A Block is the caller's memory for stacks that have frames in common, as a batch's obs and next_obs
// do. Each of those is a side. Frames are taken for the same only if their references are equal.
type Block struct {
	// Frames gets the frames end to end, and never interleaved. It has room for all of every stack.
	Frames []byte
	// Ledger has LedgerHead numbers, and then LedgerWords for each frame of every stack. The head gets
	// the number of frames that were written, and then the shift and the run of any strips.
	Ledger []int64
}

// The parts of a Ledger. Past what the methods name, it is scratch, which a Job reads.
const (
	LedgerHead  = 3
	LedgerWords = 4
)

// Holds reports whether a block can take so many stacks of a field.
func (s *Store) Holds(b Block, field int, convert *Conversion, stacks int) bool {
	c := &s.columns[field]
	return c.pool != nil && c.pool.Protected() && stacks > 0 &&
		len(b.Frames) == stacks*s.ValueSize(field, convert) && len(b.Ledger) == LedgerHead+LedgerWords*stacks*c.Frames
}

// Distinct returns the output that writes each frame of the sides once. After its head, the ledger
// gets the place in the block of every frame of every stack, side by side.
func (s *Store) Distinct(b Block, sides []Output) Output {
	stacks, kept := s.listStacks(b, sides)
	buckets := b.Ledger[LedgerHead+2*len(stacks):] // each has a place plus one, or 0
	clear(buckets)
	for i, ref := range stacks {
		const goldenRatio = 0x9E3779B97F4A7C15
		at, _ := bits.Mul64(uint64(ref)*goldenRatio, uint64(len(buckets)))
		for buckets[at] != 0 && kept[buckets[at]-1] != ref {
			if at++; at == uint64(len(buckets)) {
				at = 0
			}
		}
		if buckets[at] == 0 {
			kept = append(kept, ref)
			buckets[at] = int64(len(kept))
		}
		b.Ledger[LedgerHead+i] = buckets[at] - 1
	}
	return s.outputOf(b, sides[0], kept)
}

// Strips returns an output whose stacks are evenly spaced, so that strides can describe them.
//
// A strip has the stacks of a run of rows: of as many as length, if they allow it, or else of one. Each
// later row or side starts a shift of so many frames further on. If even one stack does not slide
// as the others do, the shift is a whole stack.
func (s *Store) Strips(b Block, sides []Output, length int) Output {
	const mostShifts = 32 // more than any n-step window is long, and few enough to try under the lock
	stacks, kept := s.listStacks(b, sides)
	depth, rows := s.columns[sides[0].Field].Frames, len(sides[0].Slots)
	slides := func(run, shift int) bool {
		kept, b.Ledger[1], b.Ledger[2] = kept[:0], int64(shift), int64(run)
		for first := 0; first < rows; first += run {
			for row, start := first, len(kept); row < first+run; row, start = row+1, start+shift {
				for side := range sides {
					stack, shared := stacks[(side*rows+row)*depth:][:depth], kept[start+side*shift:]
					if !slices.Equal(shared, stack[:len(shared)]) {
						return false
					}
					kept = append(kept, stack[len(shared):]...)
				}
			}
		}
		return true
	}
	for _, run := range slices.Compact([]int{length, 1}) {
		for shift := 1; shift < depth && shift <= mostShifts; shift++ {
			if slides(run, shift) {
				return s.outputOf(b, sides[0], kept)
			}
		}
	}
	slides(1, depth)
	return s.outputOf(b, sides[0], kept)
}

// listStacks returns the references of every stack, side by side, and an empty list with room for as many.
func (s *Store) listStacks(b Block, sides []Output) (stacks, room []frames.Ref) {
	words := region.SliceOf[frames.Ref](region.BytesOf(b.Ledger[LedgerHead:]))
	count, depth := len(words)/LedgerWords, s.columns[sides[0].Field].Frames
	for side, o := range sides {
		for row, slot := range o.Slots {
			s.copyRefs(words[(side*len(o.Slots)+row)*depth:][:depth], slot, o.Field)
		}
	}
	return words[:count], words[count : count : 2*count]
}

// copyRefs gives frames of zeros for a slot of ring.None.
func (s *Store) copyRefs(into []frames.Ref, slot int64, field int) {
	if slot == ring.None {
		clear(into)
	} else {
		copy(into, s.Refs(s.Row(slot), field))
	}
}

func (s *Store) outputOf(b Block, side Output, kept []frames.Ref) Output {
	b.Ledger[0] = int64(len(kept))
	side.Into, side.listed = b.Frames[:len(kept)*s.frameSize(&side)], kept
	return side
}

// frameSize is the number of bytes that reading one frame writes.
func (s *Store) frameSize(o *Output) int {
	return s.ValueSize(o.Field, o.Convert) / s.columns[o.Field].Frames
}

// part cuts an output of listed frames into so many equal parts, and returns those from one up to another.
func (s *Store) part(o Output, from, to, parts int) Output {
	first, end, size := len(o.listed)*from/parts, len(o.listed)*to/parts, s.frameSize(&o)
	o.listed, o.Into = o.listed[first:end], o.Into[first*size:end*size]
	return o
}
