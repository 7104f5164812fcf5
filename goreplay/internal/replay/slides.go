package replay

import (
	"slices"
	"sync/atomic"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
)

// Adding a stack is mostly comparing it, and the steps of different streams do not depend on each
// other. So helpers compare the steps to come while the caller stores those before. They read only the
// caller's values, and tails whose steps are still to be stored, which keep their frames alive.

type slides struct {
	leaves []int // that can slide
	size   int   // of those leaves, in one obs
	usual  bool  // whether the last step that could slide did. If not, helpers would be woken in vain.
	rest   []int

	job        *parallel.Job // nil unless steps of this call are being compared ahead
	start, end int           // of those steps
	tails      []store.Row
	ready      []atomic.Bool
	found      []frames.Slide // for each step and leaf
	region     region.Region  // as it was at the job's start: the caller may add chunks
	readers    []*frames.Pool // each leaf's pool, through that region
}

// compareAhead has helpers compare some of b.run's steps from start on, if that is work enough.
func (b *Buffer) compareAhead(start, end int) {
	s, steps := &b.slides, &b.run.Steps
	// A stream that came twice would change its tail in between.
	distinct := steps.StreamStride != 0 && len(steps.Streams) == 0 && steps.Stream != NoStream
	if !distinct || parallel.Workers((end-start)*s.size) == 1 {
		return
	}
	s.finish()
	s.tails = s.tails[:0]
	for step := start; step < min(end, start+store.MaxRun); step++ {
		var tail store.Row
		if of := b.streams.Find(steps.stream(step)); steps.keeps(step) {
			if of == nil || of.Last < 0 {
				break // a new stream may set off a sweep, which frees the tails of others
			}
			tail = b.streams.Tail(of)
		}
		s.tails = append(s.tails, tail)
	}
	count := len(s.tails)
	workers := parallel.Workers(count * s.size)
	if workers == 1 {
		return
	}
	s.region = *b.region
	for _, leaf := range s.leaves[len(s.readers):] {
		reader, _ := b.Store.Pool(leaf).Reader(&s.region) // only a pool that packs can fail
		s.readers = append(s.readers, reader)
	}
	clear(resized(&s.ready, count))
	resized(&s.found, count*len(s.leaves))
	s.start, s.end = start, start+count
	s.job = &parallel.Job{Count: count, Do: func(_, at int) {
		for i := 0; i < len(s.leaves) && s.tails[at] != nil; i++ {
			s.found[at*len(s.leaves)+i] = b.compareStack(s.readers[i], start+at, s.tails[at], s.leaves[i])
		}
		s.ready[at].Store(true)
	}}
	s.job.Start(workers - 1)
}

// await returns what has been found for a step of the job, in one of the leaves that can slide.
func (s *slides) await(step, leaf int) frames.Slide {
	s.job.Await(&s.ready[step-s.start])
	return s.found[(step-s.start)*len(s.leaves)+leaf]
}

// finish returns when no helper reads the steps or their tails any more.
func (s *slides) finish() {
	if s.job != nil {
		s.job.Finish(0) // a failure that matters has reached Await
		s.job, s.end = nil, 0
	}
}

func (b *Buffer) compareStack(pool *frames.Pool, step int, tail store.Row, leaf int) frames.Slide {
	values, from := b.run.Values, step*b.inputSizes[leaf]
	return pool.Compare(b.Store.Refs(tail, leaf), values[b.field(Obs, leaf)][from:], values[leaf][from:])
}

// putSlides fills both cells of each leaf that slides in one of b.run's steps, and returns the other framed leaves.
func (b *Buffer) putSlides(step int, row store.Row, of *stream.Stream) []int {
	s := &b.slides
	if len(s.leaves) == 0 || of == nil || of.Last < 0 {
		return b.framedLeaves
	}
	tail := b.streams.Tail(of)
	s.rest = append(s.rest[:0], b.framedLeaves...)
	for i, leaf := range s.leaves {
		var slide frames.Slide
		if step < s.end {
			slide = s.await(step, i)
			b.Store.Pool(leaf).FetchSlide(s.await(min(step+1, s.end-1), i))
		} else {
			slide = b.compareStack(b.Store.Pool(leaf), step, tail, leaf)
		}
		if slide.Slides {
			next := b.run.Values[leaf][step*b.inputSizes[leaf]:]
			b.Store.Pool(leaf).PutSlide(slide, b.Store.Refs(tail, leaf), next, b.Store.Refs(row, b.field(Obs, leaf)), b.Store.Refs(row, leaf))
			at := slices.Index(s.rest, leaf)
			s.rest = slices.Delete(s.rest, at, at+1)
		}
	}
	s.usual = len(s.rest) < len(b.framedLeaves)
	return s.rest
}
