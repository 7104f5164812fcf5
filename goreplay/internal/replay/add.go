package replay

import (
	"bytes"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
	"goreplay/goreplay/internal/wiring"
)

// Steps is one or more steps to add, as columns.
type Steps struct {
	// Values has a column for each field but the link, in the order of the fields. That of a
	// varying field is as store.Values describes.
	Values [][]byte
	// If the buffer has Agents, their flags stand in for these. Truncated may be empty.
	Terminated, Truncated []bool
	Errors                []float64 // if empty, each step gets the highest priority
	Where                 []bool    // if not empty, the steps to keep
	// Step i belongs to stream Stream + i*StreamStride or, if that is not empty, to Streams[i].
	// StreamStride must then be 1.
	Stream, StreamStride int64
	Streams              []int64
	Hearing              Hearing
	// Add sets this if it has found a mistake. With wiring.Refused, it has added nothing.
	Verdict wiring.Verdict

	unpaired bool // see AddUnpaired. Such steps follow each other by construction, so their wiring is not judged.
}

func (s *Steps) stream(i int) int64 {
	if len(s.Streams) > 0 {
		return s.Streams[i]
	}
	return s.Stream + int64(i)*s.StreamStride
}

func (s *Steps) keeps(i int) bool     { return len(s.Where) == 0 || s.Where[i] }
func (s *Steps) truncates(i int) bool { return len(s.Truncated) > 0 && s.Truncated[i] }
func (s *Steps) ends(i int) bool      { return s.Terminated[i] || s.truncates(i) }

// Add appends the steps in order, and writes their ids. A step that is left out gets -1.
func (b *Buffer) Add(steps *Steps, ids []int64) error {
	room, err := b.checkSteps(steps, len(ids))
	if err != nil {
		return err
	}
	priorities := region.Scratch(b.region, &b.priorities, len(steps.Errors))
	for i, tdError := range steps.Errors {
		if priorities[i] = tdError; !steps.keeps(i) {
			priorities[i] = 0 // the error of a step that is left out may be anything
		}
	}
	if _, err := b.Sampler.Prioritize(priorities); err != nil {
		return err
	}
	newStreams := len(ids)
	if steps.Stream == NoStream {
		newStreams = 0
	} else if steps.StreamStride == 0 {
		newStreams = 1
	}
	if err := b.admitStreams(steps, newStreams); err != nil {
		return err
	}
	if b.holdsAdding() {
		return fault.ErrWait
	}
	if steps.Hearing != OnlyHear {
		if err := b.reserve(len(ids), newStreams, room); err != nil {
			return err
		}
	}
	judged := b.judge != nil && steps.Stream != NoStream && len(ids) > 0 && !steps.unpaired
	if judged && steps.Hearing != OnlyAdd {
		if judged = b.judge.Listens(steps.way(len(ids)), len(ids)); judged {
			steps.Verdict = b.hear(steps, len(ids))
		}
	}
	if steps.Verdict&wiring.Refused != 0 || steps.Hearing == OnlyHear {
		b.region.Unreserve()
		return nil
	}
	if steps.unpaired {
		b.storeUnpaired(steps, priorities, ids)
	} else {
		b.storeSteps(steps, priorities, ids)
	}
	for i := 0; i < len(ids) && len(b.finishing.numbers) > 0; i++ {
		b.finishing.note(ids[i], steps.stream(i))
	}
	if judged {
		b.judge.Stored(steps.way(len(ids)), b.lastID)
	}
	b.region.Unreserve()
	return nil
}

// storeSteps stores steps that Add has checked and made room for.
func (b *Buffer) storeSteps(steps *Steps, priorities []float64, ids []int64) {
	for start := 0; start < len(ids); start += blockSteps {
		end := min(start+blockSteps, len(ids))
		b.findFollowers(steps, start, end-start)
		for i := start; i < end; {
			if b.block.follows[i-start] {
				i += b.addRun(steps, i, priorities, ids)
			} else {
				ids[i] = b.addAlone(steps, i, priorities)
				i++
			}
		}
	}
}

// addAlone commits the step by itself, since the next may reuse the frames that it has freed.
func (b *Buffer) addAlone(steps *Steps, i int, priorities []float64) int64 {
	values := resized(&b.values, len(steps.Values))
	for field, size := range b.inputSizes {
		values[field] = steps.Values[field][i*size:][:size]
	}
	for at, field := range b.varying {
		values[field] = b.columns[at].Next()
	}
	if !steps.keeps(i) {
		return -1
	}
	priority := b.Store.Priorities.HighestOr(1)
	if len(priorities) > 0 {
		priority = priorities[i]
	}
	id := b.addStep(steps.stream(i), values, steps.Terminated[i], steps.truncates(i), priority)
	b.region.Commit()
	return id
}

// checkSteps splits the varying columns into b.columns, and returns the room that they need.
func (b *Buffer) checkSteps(steps *Steps, count int) (room int, err error) {
	fits := len(steps.Values) == len(b.inputSizes) &&
		len(steps.Terminated) == count && (len(steps.Truncated) == 0 || len(steps.Truncated) == count) &&
		(len(steps.Errors) == 0 || len(steps.Errors) == count) &&
		(len(steps.Where) == 0 || len(steps.Where) == count) &&
		(len(steps.Streams) == 0 || len(steps.Streams) == count && steps.StreamStride == 1)
	for field, size := range b.inputSizes {
		fits = fits && (len(steps.Values[field]) == count*size || b.Store.Field(field).Varying)
	}
	if !fits {
		return 0, fault.Value("the columns do not hold %d steps of this buffer", count)
	}
	columns := resized(&b.columns, len(b.varying))
	for at, field := range b.varying {
		if columns[at], err = store.SplitValues(steps.Values[field], count); err != nil {
			return 0, err
		}
		room += columns[at].Room()
	}
	return room, nil
}

func (b *Buffer) reserve(rows, newStreams, varyingRoom int) error {
	return b.Store.Reserve(rows, newStreams*b.streams.WorstCase()+varyingRoom)
}

func (b *Buffer) addStep(number int64, values [][]byte, terminated, truncated bool, priority float64) int64 {
	s, draft := b.streams.Find(number), b.Store.Draft()
	matchesTail := b.putObs(draft, b.leavesOf(Obs, values), s)
	b.putNextObs(draft, b.leavesOf(NextObs, values))
	for field := b.first[Action]; field < b.first[Link]; field++ {
		b.Store.Put(draft, field, values[field], nil)
	}
	if b.spec.Agents > 0 {
		terminated, truncated = jointFlags(b.agentFlags(draft, agentsTerminated), b.agentFlags(draft, agentsTruncated))
	}
	l := link(b.Store.Cell(draft, b.first[Link]))
	l.mark(FlagTerminated, terminated)
	l.mark(FlagTruncated, truncated)
	l.mark(FlagFirst, !matchesTail || !s.Open)
	b.earn()
	if number == NoStream {
		region.Set(b.region, &b.counts.Episodes, b.counts.Episodes+1)
		return b.Store.Push(priority)
	}

	id := b.Store.Added
	if s == nil {
		s = b.newStream(number)
	} else if last := b.Store.Slot(s.Last); last != ring.None {
		b.linkToChange(last).setOn(id - s.Last)
		l.setBack(id - s.Last)
	}
	b.streams.Note(s)
	if l.has(FlagFirst) {
		b.countEpisode(s, matchesTail, values)
	}
	tail := b.streams.Tail(s)
	b.Store.Release(tail, b.leaves)
	copy(tail, draft)
	b.Store.Retain(tail, b.leaves)
	s.Last, s.Open = id, !terminated && !truncated
	return b.Store.Push(priority)
}

// putObs fills the draft's obs cells, and reports whether obs is where s, which may be nil, left off.
func (b *Buffer) putObs(draft store.Row, obs [][]byte, s *stream.Stream) bool {
	var tail store.Row
	if s != nil {
		tail = b.streams.Tail(s)
	}
	differing, dropped := 0, 0
	for leaf := range b.leaves {
		field := b.field(Obs, leaf)
		var hints []frames.Ref
		if s != nil && b.Store.Pool(leaf) != nil {
			hints = b.Store.Refs(tail, leaf)
		}
		var same bool
		if b.stacks(leaf) {
			hint := frames.Zeros
			if s != nil {
				hint = hints[b.spec.History-1]
			}
			newest := b.Store.Pool(field).Put(obs[leaf], hint)
			b.Store.Refs(draft, field)[b.spec.History-1], same = newest, newest == hint
		} else {
			// A frame that equals its hint gets the hint's reference, so equal values have equal cells.
			b.Store.Put(draft, field, obs[leaf], hints)
			same = s != nil && bytes.Equal(b.Store.Cell(draft, field), b.Store.Cell(tail, leaf))
		}
		if !same {
			if differing++; b.agentDropped(leaf, obs[leaf]) {
				dropped++
			}
		}
	}
	matches := s != nil && differing == dropped && dropped < b.leaves
	if b.spec.History > 1 {
		if !matches || !s.Open {
			tail = nil
		}
		b.putEarlierFrames(draft, tail)
	}
	return matches
}

// putEarlierFrames completes the draft's obs stacks from a tail, or with padding if that is nil.
func (b *Buffer) putEarlierFrames(draft, tail store.Row) {
	for leaf := range b.leaves {
		if !b.stacks(leaf) {
			continue
		}
		pool, refs := b.Store.Pool(leaf), b.Store.Refs(draft, b.field(Obs, leaf))
		for i := range len(refs) - 1 {
			if tail != nil {
				refs[i] = pool.Retain(b.Store.Refs(tail, leaf)[i])
			} else if b.spec.RepeatPadding {
				refs[i] = pool.Retain(refs[len(refs)-1])
			}
		}
	}
}

func (b *Buffer) putNextObs(draft store.Row, nextObs [][]byte) {
	for leaf := range b.leaves {
		field := b.field(NextObs, leaf)
		pool := b.Store.Pool(field)
		if pool == nil {
			b.Store.Put(draft, field, nextObs[leaf], nil)
			continue
		}
		slid := b.Store.Refs(draft, b.field(Obs, leaf))[1:]
		if !b.stacks(leaf) {
			b.Store.Put(draft, field, nextObs[leaf], slid)
			continue
		}
		refs := b.Store.Refs(draft, field)
		for i, ref := range slid {
			refs[i] = pool.Retain(ref)
		}
		refs[len(slid)] = pool.Put(nextObs[leaf], frames.Zeros)
	}
}

// stacks reports whether the buffer builds this leaf's stacks itself. An empty leaf has no frames.
func (b *Buffer) stacks(leaf int) bool { return b.spec.History > 0 && b.Store.Pool(leaf) != nil }
