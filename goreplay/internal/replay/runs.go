package replay

import (
	"bytes"
	"slices"
	"unsafe"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/stream"
)

// Nearly every step merely follows the one before it: its stream's episode is open, its obs is that
// step's next_obs, and any stack has slid on by one frame. A run of such steps is added column by
// column, with the same result as addStep gives.

const (
	// Steps are checked in blocks of this many, whose scratch stays in the cache.
	blockSteps = 128
	// A stack is compared twice, so this much of a block's observations is taken at a time. More
	// threads do not help, since the time goes on fetching them from memory.
	comparedBytes = 32 << 10
)

// A block has an entry in each slice for each of its steps.
type block struct {
	start   int // the place of its first step in the call
	follows []bool
	streams []*stream.Stream
	tails   []*byte // the start of each stream's
}

// canAddRuns reports whether runs are allowed. They keep no undo log, and know nothing of the
// options that need a look at each step.
func (b *Buffer) canAddRuns() bool {
	plain := !b.region.Shared() && !b.spec.Compress && b.spec.RateLimit == nil && b.spec.Agents == 0
	for field := range b.first[Link] {
		_, observed := b.observedLeaf(field)
		f := b.Store.Field(field)
		plain = plain && !f.Varying && !f.Interleaved && (observed || f.Frames == 0)
	}
	return plain
}

// findFollowers fills b.block for so many steps.
func (b *Buffer) findFollowers(steps *Steps, start, count int) {
	k := &b.block
	k.start = start
	follows, streams, tails := resized(&k.follows, count), resized(&k.streams, count), resized(&k.tails, count)
	if !b.addsRuns || steps.Stream == NoStream {
		clear(follows)
		return
	}
	found := count
	if steps.StreamStride == 0 {
		found = max(1-start, 0)
	}
	if len(steps.Streams) > 0 {
		b.findListed(steps.Streams[start:][:count])
	} else {
		b.streams.FindOpen(steps.stream(start), steps.StreamStride, follows[:found], streams, tails)
	}
	for at := 0; at < found && len(steps.Where) > 0; at++ {
		follows[at] = follows[at] && steps.Where[start+at]
	}
	for i := start + found; i < start+count; i++ {
		follows[i-start] = steps.keeps(i) && steps.keeps(i-1) && !steps.ends(i-1)
	}
	share := max(comparedBytes/max(b.obsSize, 1), 1)
	for from := 0; from < count; from += share {
		b.compare(steps, from, min(from+share, count))
	}
}

// findListed is stream.Table.FindOpen for a block whose streams are listed. A stream may come twice,
// and its tail changes in between, so a step is added alone if its number may have come before.
func (b *Buffer) findListed(numbers []int64) {
	var seen [4096]bool
	k := &b.block
	for at, number := range numbers {
		b.streams.FindOpen(number, 0, k.follows[at:at+1], k.streams[at:], k.tails[at:])
		met := &seen[uint64(number)%uint64(len(seen))]
		k.follows[at], *met = k.follows[at] && !*met, true
	}
}

// compare takes back the flag of each step, in a part of the block, whose observations do not follow.
func (b *Buffer) compare(steps *Steps, from, to int) {
	k := &b.block
	first, follows, tails := k.start+from, k.follows[from:to], k.tails[from:to]
	for leaf := range b.leaves {
		size, frame := b.inputSizes[leaf], b.inputSizes[leaf]
		if pool := b.Store.Pool(leaf); pool != nil {
			frame = pool.Size
		}
		obs, next := steps.Values[b.field(Obs, leaf)], steps.Values[b.field(NextObs, leaf)]
		if steps.StreamStride == 0 {
			// The tail of each step but the call's first is yet to be made, from the step before.
			second := max(first, 1)
			keepEqual(follows[second-first:], obs[second*size:], next[(second-1)*size:], size, size)
			tails = tails[:second-first]
		}
		for end := size; end > 0; end -= frame {
			b.Store.KeepMatching(follows, tails, leaf, (size-end)/frame, obs[first*size+end-frame:], size)
			// After one frame comes the slide, since each test fails at once for some kind of data.
			if end == size && frame < size {
				keepEqual(follows, obs[first*size+frame:], next[first*size:], size-frame, size)
			}
		}
	}
}

// keepEqual takes back each flag whose values differ. Those lie stride bytes apart in both columns.
func keepEqual(flags []bool, one, other []byte, size, stride int) {
	for i, flag := range flags {
		flags[i] = flag && bytes.Equal(one[i*stride:][:size], other[i*stride:][:size])
	}
}

// addRun adds the followers from step i on, as far as the block and the ring go, and returns how many.
func (b *Buffer) addRun(steps *Steps, i int, priorities []float64, ids []int64) int {
	k := &b.block
	count := slices.Index(k.follows[i-k.start:], false)
	if count < 0 {
		count = len(k.follows) - (i - k.start)
	}
	count = min(count, int(b.Store.Capacity-b.Store.Head))
	streams, tails := k.streams[i-k.start:][:count], k.tails[i-k.start:][:count]
	if steps.StreamStride == 0 && i+count > 1 {
		s := b.streams.Find(steps.Stream)
		for at := range streams {
			streams[at], tails[at] = s, unsafe.SliceData(b.streams.Tail(s))
		}
	}
	column := func(field int) []byte {
		return steps.Values[field][i*b.inputSizes[field]:][:count*b.inputSizes[field]]
	}
	b.Store.Reclaim()
	for leaf := range b.leaves {
		b.Store.Slide(b.field(Obs, leaf), b.field(NextObs, leaf), tails, column(b.field(NextObs, leaf)))
	}
	for field := b.first[Action]; field < b.first[Link]; field++ {
		b.Store.PutColumn(field, count, column(field))
	}
	b.linkRun(steps, i, streams, ids[i:][:count])
	if len(priorities) > 0 {
		priorities = priorities[i:][:count]
	}
	b.Store.PushRun(count, priorities)
	return count
}

// linkRun goes in the order of the steps, since one may overwrite the step that another follows.
func (b *Buffer) linkRun(steps *Steps, first int, streams []*stream.Stream, ids []int64) {
	cells, width := b.Store.Cells(b.first[Link]), b.Store.Width
	id, slot, capacity := b.Store.Added, int(b.Store.Head), int(b.Store.Capacity)
	links := unsafe.Pointer(&cells[:(capacity-1)*width+linkSize][0])
	ids, oldest := ids[:len(streams)], b.oldest()
	for at, terminated := range steps.Terminated[first:][:len(streams)] {
		s, back, flags := streams[at], 0, byte(0)
		if s.Last >= max(oldest, id-int64(capacity)) { // or else that step has been overwritten
			back = int(id - s.Last)
			before := slot - back
			if before < 0 {
				before += capacity
			}
			link(region.BytesAt(links, before*width, linkSize)).setOn(int64(back))
		}
		if terminated {
			flags = FlagTerminated
		}
		link(region.BytesAt(links, slot*width, linkSize)).reset(int64(back), flags)
		s.Last, s.Open, ids[at] = id, !terminated, id
		id, slot = id+1, slot+1
	}
	for at := 0; at < len(streams) && len(steps.Truncated) > 0; at++ {
		if steps.Truncated[first+at] {
			b.link(b.Store.Head+int64(at)).mark(FlagTruncated, true)
			streams[at].Open = false
		}
	}
}
