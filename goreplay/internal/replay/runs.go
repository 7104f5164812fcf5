package replay

import (
	"bytes"

	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
)

// Nearly every step merely follows the one before it: its stream's episode is open, its obs is that
// step's next_obs, and any stack has slid on by one frame. A run of such steps is added column by
// column, with the same result as addStep gives.

// Steps are checked in blocks of this many, whose scratch stays in the cache.
const blockSteps = 512

// A block has an entry in each slice for each of its steps.
type block struct {
	start   int // the place of its first step in the call
	follows []bool
	streams []*stream.Stream
	tails   []store.Row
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
	for at := range follows {
		i := start + at
		if steps.StreamStride == 0 && i > 0 {
			follows[at] = steps.keeps(i) && steps.keeps(i-1) && !steps.ends(i-1)
			continue
		}
		s := b.streams.Find(steps.Stream + int64(i)*steps.StreamStride)
		if follows[at] = s != nil && s.Open && steps.keeps(i); follows[at] {
			streams[at], tails[at] = s, b.streams.Tail(s)
		}
	}
	if size := 2 * count * b.obsSize; parallel.Workers(size) > 1 {
		b.compareTogether(*steps, size)
	} else {
		b.compare(steps, 0, count)
	}
}

// compareTogether takes a copy of the steps, so that only a large call puts them on Go's heap.
func (b *Buffer) compareTogether(steps Steps, size int) {
	count := len(b.block.follows)
	share := max(count*parallel.ShareBytes/size, 1)
	parallel.Run(parallel.Workers(size), (count+share-1)/share, func(_, item int) {
		b.compare(&steps, item*share, min((item+1)*share, count))
	})
}

// compare takes back the flag of each step, in a part of the block, whose observations do not follow.
func (b *Buffer) compare(steps *Steps, from, to int) {
	k := &b.block
	for leaf := range b.leaves {
		size, kept := b.inputSizes[leaf], 0
		if pool := b.Store.Pool(leaf); pool != nil {
			kept = size - pool.Size // the bytes that a slide leaves in the stack
		}
		before, after := steps.Values[b.field(Obs, leaf)], steps.Values[b.field(NextObs, leaf)]
		for at := from; at < to; at++ {
			i := k.start + at
			obs := before[i*size:][:size]
			switch {
			case !k.follows[at]:
			case kept > 0 && !bytes.Equal(obs[size-kept:], after[i*size:][:kept]):
				k.follows[at] = false
			case steps.StreamStride == 0 && i > 0:
				k.follows[at] = bytes.Equal(obs, after[(i-1)*size:][:size])
			default:
				k.follows[at] = b.Store.EndsWith(k.tails[at], leaf, obs)
			}
		}
	}
}

// addRun adds the followers from step i on, as far as the block and the ring go, and returns how many.
func (b *Buffer) addRun(steps *Steps, i int, priorities []float64, ids []int64) int {
	k, count := &b.block, 0
	for _, follows := range k.follows[i-k.start:] {
		if !follows || int64(count) == b.Store.Capacity-b.Store.Head {
			break
		}
		count++
	}
	streams, tails := k.streams[i-k.start:][:count], k.tails[i-k.start:][:count]
	if steps.StreamStride == 0 && i+count > 1 {
		s := b.streams.Find(steps.Stream)
		for at := range streams {
			streams[at], tails[at] = s, b.streams.Tail(s)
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
	links, width := b.Store.Cells(b.first[Link]), int64(b.Store.Width)
	cursor, capacity := *b.Store.Cursor, b.Store.Capacity
	for at, s := range streams {
		id, slot := cursor.Added+int64(at), cursor.Head+int64(at)
		back := id - s.Last
		if back > min(cursor.Size+int64(at), capacity) {
			back = 0
		} else if back <= slot {
			link(links[(slot-back)*width:]).setOn(back)
		} else {
			link(links[(slot-back+capacity)*width:]).setOn(back)
		}
		l := link(links[slot*width:][:linkSize])
		clear(l)
		l.setBack(back)
		l.mark(FlagTerminated, steps.Terminated[first+at])
		l.mark(FlagTruncated, steps.truncates(first+at))
		s.Last, s.Open, ids[at] = id, !l.has(FlagTerminated|FlagTruncated), id
	}
}
