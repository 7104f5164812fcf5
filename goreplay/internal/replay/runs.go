package replay

import (
	"encoding/binary"
	"unsafe"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
)

// Steps are added in runs, which fill neighbouring rows. What lies in the rows themselves goes
// column by column. Links and frames depend on the step before, and so go step by step.
//
// With a stride, each step of a run has its own stream. Without, a stream's steps come in a row.

const (
	// The columns that have no frames are read more than once, so a run keeps them within the nearest cache.
	runCellBytes = 32 << 10
	// The frames that a run evicts are freed only at its end, so a longer one would make a full buffer take more memory.
	runBytes = 2 << 20
)

type run struct {
	Steps          // a copy, so that the caller's need not lie on the heap
	start, end int // of the call's steps
	count      int // of those that are kept
	inserted   bool

	// These have an entry for each step from start on. A step that is left out has no row, and
	// one without a stream has no tail. lasts has the link of the step before, if that stays stored.
	rows, tails, lasts []unsafe.Pointer
	// A run's rows lie so many bytes after their addresses, which are those of the ring's first rows.
	shift                 int
	differences           []difference
	terminated, truncated []bool
	scratch               runScratch
}

type runScratch struct {
	firstRows, rows, tails, lasts, others [store.MaxRun]unsafe.Pointer
	differences                           [store.MaxRun]difference
	flags                                 [2][store.MaxRun]bool
	priorities                            [store.MaxRun]float64
}

// A difference is how a step's obs departs from the next_obs before it in its stream.
type difference struct {
	leaves  int32
	dropped int32 // of those leaves, the ones that are blank because their agent has left
	chained bool  // whether any of them is
}

// addRun adds those of b.run's steps from start on, and returns where it stopped. It commits.
func (b *Buffer) addRun(start int, priorities []float64, ids []int64) int {
	b.Store.Reclaim()
	r := b.planRun(start, len(ids))
	b.findLasts(r)
	b.noteRun(r)
	b.fillRows(r) // first, since a copy past the cache waits for memory anyway, and brings obs near for the comparison
	b.compareCells(r)
	b.Store.EvictRun(r.count)
	if r.count > 1 {
		b.Store.FetchRows(b.Store.Head+int64(r.count), r.count) // the next run's come while this one is linked
	}
	b.linkRun(r, ids[r.start:r.end])
	b.fillTails(r)
	b.earn(r.count)
	if r.count > 0 {
		b.Store.PushRun(r.count, r.kept(priorities))
	}
	if r.inserted && b.streams.Crowded() {
		b.dropStreams(b.finished)
	}
	b.region.Commit()
	return r.end
}

// planRun finds the rows and the streams of as many steps as can make one run.
func (b *Buffer) planRun(start, end int) *run {
	r, steps := b.run, &b.run.Steps
	r.start, r.inserted = start, false
	length := min(end-start, b.longestRun, int(b.Store.Capacity-b.Store.Head))
	length = b.findStreams(r, r.distinctStreams(length))
	r.end, r.rows, r.tails = start+length, r.scratch.firstRows[:length], r.scratch.tails[:length]
	if r.count, r.shift = length, int(b.Store.Head)*b.Store.Width; len(steps.Where) > 0 {
		r.rows = r.scratch.rows[:length]
		r.count = leaveOut(steps.Where[start:r.end], r.rows, r.tails, r.scratch.firstRows[:length])
	}
	r.differences = r.scratch.differences[:length]
	clear(r.differences)

	r.terminated, r.truncated = steps.Terminated[start:r.end], r.scratch.flags[1][:length]
	switch {
	case b.spec.Agents > 0:
		r.terminated = r.scratch.flags[0][:length]
		for at := range length {
			r.terminated[at], r.truncated[at] = b.flagsOf(steps, start+at)
		}
	case len(steps.Truncated) > 0:
		r.truncated = steps.Truncated[start:r.end]
	default:
		clear(r.truncated)
	}
	return r
}

// leaveOut deals rows to the steps that are kept, and returns their number. The others lose their tails.
func leaveOut(kept []bool, rows, tails, dealt []unsafe.Pointer) (count int) {
	rows, tails = rows[:len(kept)], tails[:len(kept)]
	for at := range kept {
		if kept[at] {
			rows[at] = dealt[count]
			count++
		} else {
			rows[at], tails[at] = nil, nil
		}
	}
	return count
}

// distinctStreams shortens a run of listed streams until no number can come twice, except in a row if there is no stride.
func (r *run) distinctStreams(length int) int {
	if len(r.Streams) == 0 {
		return length
	}
	var seen [4096]bool
	for at, number := range r.Streams[r.start:][:length] {
		met := &seen[uint64(number)%uint64(len(seen))]
		if *met && (r.StreamStride != 0 || number != r.Streams[r.start+at-1]) {
			return at
		}
		*met = true
	}
	return length
}

// findStreams makes the streams that are missing. A run ends on the one that calls for a sweep, so
// that sweeps come at the same steps however those are cut into calls.
func (b *Buffer) findStreams(r *run, length int) int {
	tails := r.scratch.tails[:length]
	if r.Stream == NoStream {
		clear(tails)
		return length
	}
	if len(r.Streams) == 0 && b.streams.FindEach(r.stream(r.start), r.StreamStride, tails) {
		return length
	}
	for at := range tails {
		if tails[at] = nil; !r.keeps(r.start + at) {
			continue
		}
		number := r.stream(r.start + at)
		s := b.streams.Find(number)
		if s == nil {
			s, r.inserted = b.streams.Insert(number), true
			s.Last = -1
		}
		if tails[at] = stream.TailStart(s); r.inserted && b.streams.Crowded() {
			return at + 1
		}
	}
	return length
}

// findLasts finds the link of the step that each one follows in its stream, and starts to fetch it.
func (b *Buffer) findLasts(r *run) {
	r.lasts = r.scratch.lasts[:len(r.tails)]
	links, width, capacity := unsafe.Pointer(b.linkCell(0)), int64(b.Store.Width), b.Store.Capacity
	survivor, slotOfZero := b.survivor(r), b.Store.Head-b.Store.Added
	lasts := r.lasts
	for at, tail := range r.tails[:len(lasts)] {
		var last unsafe.Pointer
		if tail != nil && stream.OfTail(tail).Last >= survivor {
			slot := slotOfZero + stream.OfTail(tail).Last
			if slot < 0 {
				slot += capacity
			}
			last = unsafe.Add(links, slot*width)
		}
		lasts[at] = last
	}
	if len(lasts) == 1 {
		return
	}
	if r.StreamStride != 0 {
		kernel.FetchEach(r.lasts)
		return
	}
	for before, at := r.nextKept(0), 1; at < len(r.rows); at++ {
		if at > before && r.tails[at] != nil {
			if r.tails[at] == r.tails[before] {
				r.lasts[at] = unsafe.Add(r.rows[before], r.shift+b.linkOffset)
			}
			before = at
		}
	}
}

// noteRun notes, all at once, the rows, the streams and the links of their last steps.
func (b *Buffer) noteRun(r *run) {
	if !b.region.Shared() {
		return
	}
	from, to := 0, len(r.rows)
	if r.StreamStride == 0 && len(r.Streams) == 0 {
		from = r.nextKept(0)
		to = min(from+1, to)
	}
	b.Store.NoteRun(r.count)
	b.streams.NoteEach(r.tails[from:to])
	b.region.NoteEach(r.lasts[from:to], 0, linkSize)
}

// nextKept returns the first entry from this one on that has a row, or the number of entries.
func (r *run) nextKept(at int) int {
	for at < len(r.rows) && r.rows[at] == nil {
		at++
	}
	return at
}

// column returns a field's values, from the run's first step on.
func (b *Buffer) column(r *run, field int) []byte {
	return r.Values[field][r.start*b.inputSizes[field]:]
}

// compareCells finds the differences in the leaves that are not cut into frames.
func (b *Buffer) compareCells(r *run) {
	for _, leaf := range b.cellLeaves {
		before, obs := b.Store.Cells(r.tails, 0, leaf), b.column(r, b.field(Obs, leaf))
		if r.StreamStride == 0 && r.count > 1 && r.Stream != NoStream {
			// Only a stream's first step finds the next_obs before it in the tail. For the others it is in the column.
			next, others := b.column(r, leaf), r.scratch.others[:len(r.rows)]
			var current, last unsafe.Pointer
			for at, tail := range r.tails {
				if others[at] = nil; tail == nil {
					continue
				}
				if tail != current {
					current, last = tail, unsafe.Add(tail, before.Offset)
				}
				others[at], last = last, unsafe.Pointer(&next[at*before.Size])
			}
			before.Rows, before.Offset = others, 0
		}
		for at := before.Mismatch(obs, 0); at < len(r.rows); at = before.Mismatch(obs, at+1) {
			b.differs(&r.differences[at], leaf, obs[at*before.Size:][:before.Size])
		}
	}
}

func (b *Buffer) differs(d *difference, leaf int, value []byte) {
	d.chained = d.chained || b.spec.Obs[leaf].Chained
	if d.leaves++; b.agentDropped(leaf, value) {
		d.dropped++
	}
}

// matches reports whether the obs is where its stream left off.
func (b *Buffer) matches(d difference) bool {
	return d.leaves == d.dropped && int(d.dropped) < b.leaves
}

// linkRun joins each step to its stream, and stores its frames.
func (b *Buffer) linkRun(r *run, ids []int64) {
	id, previous := b.Store.Added, -1
	foresees := len(b.framedLeaves) > 0 && r.count > 1
	if foresees {
		defer b.foresee(r, len(r.rows))
	}
	for at := 0; at < len(r.rows); at++ {
		if foresees && at%frames.MaxForeseen == 0 {
			b.foresee(r, at)
		}
		if len(b.framed) == 0 {
			if followers := b.linkFollowers(r, at, id, ids); followers > 0 {
				at, id = at+followers, id+int64(followers)
				if previous = at - 1; at == len(r.rows) {
					break
				}
			}
		}
		values := b.valuesOf(&r.Steps, r.start+at)
		if ids[at] = -1; r.rows[at] != nil {
			b.linkStep(r, at, previous, id, values)
			ids[at], id, previous = id, id+1, at
		}
	}
}

// survivor is the id of the oldest step that the run leaves stored.
func (b *Buffer) survivor(r *run) int64 {
	return max(b.oldest(), b.Store.Added+int64(r.count)-b.Store.Capacity)
}

// linkFollowers is linkStep for the steps from an entry on, for as long as each has no frames and
// simply goes on with its stream's episode. Nearly all do. It returns their number.
func (b *Buffer) linkFollowers(r *run, from int, id int64, ids []int64) int {
	rows := r.rows[from:]
	tails, lasts, differences := r.tails[from:][:len(rows)], r.lasts[from:][:len(rows)], r.differences[from:][:len(rows)]
	terminated, truncated, ids := r.terminated[from:][:len(rows)], r.truncated[from:][:len(rows)], ids[from:][:len(rows)]
	held, linkOffset, tailWidth := byte(0), r.shift+b.linkOffset, b.tailWidth
	if b.chain != nil {
		held = flagInTail
	}
	for at, row := range rows {
		if lasts[at] == nil {
			return at
		}
		s, last, own := stream.OfTail(tails[at]), (*[linkSize]byte)(lasts[at]), (*[linkSize]byte)(unsafe.Add(row, linkOffset))
		if !s.Open || differences[at].leaves != 0 || last[flagsAt]&flagsHeld != held || own[flagsAt]&flagSpare != 0 {
			return at
		}
		// Writes to memory limit this loop, so it makes as few as it can.
		back, ends := uint64(uint32(id-s.Last)), endFlags(terminated[at], truncated[at])
		if held == 0 {
			binary.LittleEndian.PutUint64(own[:], back)
			binary.LittleEndian.PutUint32(last[4:], uint32(back))
		} else {
			// The tail passes from the last step to this one.
			inTail := (*[distancesSize]byte)(unsafe.Add(tails[at], tailWidth))
			binary.LittleEndian.PutUint64(own[:], binary.LittleEndian.Uint64(last[:]))
			binary.LittleEndian.PutUint64(last[:], uint64(binary.LittleEndian.Uint32(inTail[:]))|back<<32)
			binary.LittleEndian.PutUint32(inTail[:], uint32(back))
			last[flagsAt] &^= flagInTail
		}
		if own[flagsAt], s.Last, ids[at] = held|ends, id, id; ends != 0 {
			s.Open = false
		}
		id++
	}
	return len(rows)
}

// linkStep is for any entry that has a row. previous is the last such entry before it, or -1.
func (b *Buffer) linkStep(r *run, at, previous int, id int64, values [][]byte) {
	var s *stream.Stream
	if r.tails[at] != nil {
		s = stream.OfTail(r.tails[at])
	}
	d, slot := &r.differences[at], b.Store.Head+id-b.Store.Added
	if b.chain != nil {
		b.chain.Evict(slot)
	}
	if len(b.framed) > 0 {
		b.putFrames(r.start+at, b.Store.Row(slot), s, values, d)
	}
	l := b.newLink(b.Store.Row(slot), endFlags(r.terminated[at], r.truncated[at]))
	if s == nil {
		l.mark(FlagFirst, true)
		region.Set(b.region, &b.counts.Episodes, b.counts.Episodes+1)
		if b.chain != nil {
			b.putChained(b.chain.giveSpare(l), &r.Steps, r.start+at)
		}
		return
	}
	stored, matches := s.Last >= max(b.oldest(), id-b.Store.Capacity), s.Last >= 0 && b.matches(*d)
	if stored {
		l.setBack(id - s.Last)
	}
	if r.lasts[at] != nil {
		last := (slot + b.Store.Capacity - l.back()) % b.Store.Capacity
		if d.chained && s.Last >= b.Store.Added {
			b.putChained(b.streams.Tail(s), &r.Steps, r.start+previous) // fillTails comes later
		}
		b.linkToChange(last).setOn(l.back())
		if d.chained {
			b.chain.detach(last)
		} else if b.chain != nil && b.link(last).has(flagInTail) {
			b.chain.letGo(b.link(last))
		}
	}
	if l.mark(FlagFirst, !matches || !s.Open); l.has(FlagFirst) {
		b.countEpisode(s.Open, matches && stored, values)
	}
	if s.Last, s.Open = id, !l.has(flagsEnd); b.chain != nil {
		b.chain.hold(l, stream.TailPlace(s), flagInTail)
	}
}

// putChained fills a holder from the next_obs of step i.
func (b *Buffer) putChained(holder store.Row, steps *Steps, i int) {
	for _, leaf := range b.chain.chained {
		b.Store.Put(holder, leaf, steps.Values[leaf][i*b.inputSizes[leaf]:], nil)
	}
}

// fillRows writes the values that have no frames.
func (b *Buffer) fillRows(r *run) {
	for _, field := range b.cellFields {
		b.Store.Cells(r.rows, r.shift, field).Fill(b.column(r, field))
	}
	for slot, at := b.Store.Head, r.nextKept(0); b.chain != nil && at < len(r.rows); {
		end := len(r.rows)
		if r.count < end {
			for end = at; end < len(r.rows) && r.rows[end] != nil; {
				end++
			}
		}
		for _, leaf := range b.chain.chained {
			field, size := b.field(Obs, leaf), b.inputSizes[leaf]
			b.Store.PutStates(slot, field, b.column(r, field)[at*size:end*size])
		}
		slot, at = slot+int64(end-at), r.nextKept(end)
	}
}

// fillTails gives each stream the next_obs of its last step in the run.
func (b *Buffer) fillTails(r *run) {
	if r.StreamStride == 0 && r.count > 1 {
		var later unsafe.Pointer // only a stream's last step fills its tail
		for at := len(r.tails) - 1; at >= 0; at-- {
			if tail := r.tails[at]; tail == later {
				r.tails[at] = nil
			} else if tail != nil {
				later = tail
			}
		}
	}
	for _, leaf := range b.cellLeaves {
		b.Store.Cells(r.tails, 0, leaf).Fill(b.column(r, leaf))
	}
}

// kept picks the run's priorities from those of the call, if that has any.
func (r *run) kept(priorities []float64) []float64 {
	if len(priorities) == 0 {
		return nil
	}
	kept := r.scratch.priorities[:0]
	for at, priority := range priorities[r.start:r.end] {
		if r.rows[at] != nil {
			kept = append(kept, priority)
		}
	}
	return kept
}
