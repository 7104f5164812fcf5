package store

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/region"
)

// When says when the frames of a batch are copied.
type When int

// The choices. With all but Now, Pick may leave a Job.
const (
	Now   When = iota // before Pick returns
	Soon              // by the caller and its helpers, once it has dropped the lock
	Ahead             // by helpers, while the caller does something else
)

// ErrRevoked says that a Job took so long that writers have reused its frames. Its outputs are
// worthless, and the caller must pick again.
var ErrRevoked = errors.New("the batch's frames were reused before they had been copied")

const (
	shareBytes = 128 << 10 // that a worker takes at a time
	// A smaller copy takes less time than handing it over does.
	minJobSoon, minJobAhead = 1 << 20, 128 << 10
	// Retired frames may take this much, or a sixteenth of the heap if that is more.
	minRetiredLimit = 64 << 20
	// The worker that whoever holds the lock acts as. It uses the store's own scratch.
	lockHolder = parallel.MaxWorkers
)

// A Job copies the frames of a batch. It has its own copy of the references to them, so it needs
// neither the rows nor the lock.
type Job struct {
	outputs []Output
	blocks  []Output     // those that list their frames. Each row stands for an equal part of them.
	refs    []frames.Ref // row by row, and in each row output by output
	rowRefs int
	rows    int
	share   int        // the rows of one item of work
	advice  *sync.Once // nil unless the disk is to be asked for the frames first

	region  region.Region // as it was at the pick: a writer may add chunks
	views   [parallel.MaxWorkers + 1]*Store
	run     *parallel.Job
	revoked bool
	inUse   atomic.Bool
}

// Done reports whether Wait would return at once.
func (j *Job) Done() bool { return j.run.Done() }

// Wait returns when the outputs are filled, and may return ErrRevoked. It needs no lock, even if the
// store has been closed. Call it once for each Job.
func (j *Job) Wait() error {
	failure := j.run.Finish(0)
	revoked := j.revoked
	j.inUse.Store(false)
	switch {
	case revoked: // reading what others were writing can go wrong in any way
		return ErrRevoked
	case failure != nil:
		panic(failure)
	}
	return nil
}

// FinishJobs returns when no Job reads the region any more. It comes before the region is closed.
func (s *Store) FinishJobs() {
	for _, j := range s.jobs {
		if j.inUse.Load() {
			j.run.Finish(lockHolder)
		}
	}
}

// Reclaim frees the frames that readers have held back. It commits, so it comes before any change.
func (s *Store) Reclaim() {
	if s.readers.Retired() == 0 {
		return
	}
	s.readers.Reclaim()
	if s.readers.Retired() > max(minRetiredLimit, s.region.HeapUsed()/16) {
		s.FinishJobs() // so that only another process is made to draw again, and seeds still repeat
		s.readers.Revoke()
		s.readers.Reclaim()
	}
}

// copyFrames fills outputs of protected frames, or returns a Job that will.
func (s *Store) copyFrames(outputs []Output, when When) *Job {
	rows, bytes, rowRefs := len(outputs[0].Slots), 0, 0
	for _, o := range outputs {
		if bytes += len(o.Into); o.listed == nil {
			rowRefs += s.columns[o.Field].Frames
		}
	}
	for i := range outputs {
		if o := &outputs[i]; o.Convert != nil && bytes > largestCache {
			o.Convert = new(*o.Convert) // the original may serve other stores
			o.Convert.pastCache = true
		}
	}
	workers := parallel.Workers(bytes)
	if when != Now && (s.region.OnDisk() || bytes >= minJobSoon || when == Ahead && bytes >= minJobAhead) {
		if j := s.startJob(outputs, rows*rowRefs, workers, when); j != nil {
			return j
		}
	}
	j := &s.lockedJob
	if j.views[0] = s; !j.useViews(s, outputs, 1, workers) {
		workers = 1
	}
	for from, mostRows := 0, max(region.KeptScratch/(refSize*max(rowRefs, 1)), 1); from < rows; from += mostRows {
		if j.prepare(s, outputs, from, min(from+mostRows, rows)); workers == 1 {
			j.copyRows(s, 0, j.rows)
		} else {
			parallel.Run(workers, j.shares(), j.do)
		}
	}
	return nil
}

// startJob returns nil if there is no ticket, or no memory for the job's scratch.
func (s *Store) startJob(outputs []Output, refs, workers int, when When) *Job {
	at := slices.IndexFunc(s.jobs, func(j *Job) bool { return !j.inUse.Load() })
	if at < 0 {
		at, s.jobs = len(s.jobs), append(s.jobs, &Job{})
	}
	j, helpers := s.jobs[at], workers-1
	if when == Ahead {
		helpers = max(helpers, 1)
	}
	if !j.useViews(s, outputs, 0, helpers+1) {
		return nil
	}
	var pages region.Pages
	if refs*refSize > region.KeptScratch {
		var err error
		if pages, err = region.MapPages(refs * refSize); err != nil {
			return nil
		}
	}
	ticket, ok := s.readers.Take()
	if !ok {
		pages.Free()
		return nil
	}
	if pages != nil {
		j.refs = region.SliceOf[frames.Ref](pages)
	}
	if j.prepare(s, outputs, 0, len(outputs[0].Slots)); helpers == 0 {
		j.share = j.rows // cutting the work up would only interrupt the fetching ahead
	}
	if j.views[lockHolder], j.advice = s, nil; when == Ahead && s.region.OnDisk() {
		j.advice = new(sync.Once)
	}
	j.run = &parallel.Job{Count: j.shares(), Do: j.do, Then: func() {
		if j.revoked = !ticket.Return(); pages != nil {
			j.refs = nil
			pages.Free()
		}
	}}
	j.inUse.Store(true)
	if when == Ahead {
		j.run.Queue(helpers, s.lastAhead)
		s.lastAhead = j.run
	} else {
		j.run.Start(helpers)
	}
	return j
}

// prepare takes over some rows of the outputs.
func (j *Job) prepare(s *Store, outputs []Output, from, to int) {
	j.region, j.rows, j.rowRefs, j.outputs, j.blocks = *s.region, to-from, 0, j.outputs[:0], j.blocks[:0]
	rowBytes := 0
	for _, o := range outputs {
		if o.listed != nil {
			j.blocks, rowBytes = append(j.blocks, s.part(o, from, to, len(o.Slots))), rowBytes+len(o.Into)/len(o.Slots)+1
			continue
		}
		size := s.ValueSize(o.Field, o.Convert)
		j.outputs = append(j.outputs, Output{Field: o.Field, Slots: o.Slots[from:to], Into: o.Into[from*size : to*size], Convert: o.Convert})
		j.rowRefs, rowBytes = j.rowRefs+s.columns[o.Field].Frames, rowBytes+size
	}
	j.share = max(shareBytes/rowBytes, 1)
	j.refs = slices.Grow(j.refs[:0], j.rows*j.rowRefs)[:j.rows*j.rowRefs]
	kernel.FetchItems(s.Rows(), s.Width, 1, 0, outputs[0].Slots[from:to]) // nobody can start copying until all have come
	offset := 0
	for _, o := range j.outputs {
		count := s.columns[o.Field].Frames
		for row, slot := range o.Slots {
			s.copyRefs(j.refs[row*j.rowRefs+offset:][:count], slot, o.Field)
		}
		offset += count
	}
}

// useViews gives some workers scratch of their own, with which they can read while others read and
// write. It reports whether the system has granted the memory.
func (j *Job) useViews(s *Store, outputs []Output, from, to int) bool {
	needsScratch := slices.ContainsFunc(outputs, func(o Output) bool { return o.Convert != nil || s.columns[o.Field].Interleaved })
	var err error
	for worker := from; worker < to; worker++ {
		if j.views[worker] == nil {
			if j.views[worker], err = s.viewThrough(&j.region); err != nil {
				return false
			}
		}
		view := j.views[worker]
		if needsScratch && view.cutter.Scratch == nil {
			if view.cutter.Scratch, err = s.region.Workspace(len(s.cutter.Scratch)); err != nil {
				return false
			}
		}
		for _, pool := range view.pools {
			pool.ForgetKeys()
		}
	}
	return true
}

func (s *Store) viewThrough(r *region.Region) (*Store, error) {
	view := &Store{columns: slices.Clone(s.columns)}
	for _, pool := range s.pools {
		reader, err := pool.Reader(r)
		if err != nil {
			return nil, err
		}
		view.pools = append(view.pools, reader)
	}
	for i := range view.columns {
		if c := &view.columns[i]; c.pool != nil {
			c.pool = view.pools[slices.Index(s.pools, c.pool)]
		}
	}
	return view, nil
}

func (j *Job) shares() int { return (j.rows + j.share - 1) / j.share }

func (j *Job) do(worker, item int) {
	view := j.views[worker]
	if j.advice != nil {
		// Asked for all at once, the disk reads just these pages, and many at a time.
		j.advice.Do(func() {
			j.eachFrame(view, (*frames.Pool).WillNeed)
			j.eachFrame(view, (*frames.Pool).WillNeedKey)
		})
	}
	j.copyRows(view, item*j.share, min((item+1)*j.share, j.rows))
}

func (j *Job) eachFrame(view *Store, visit func(*frames.Pool, frames.Ref)) {
	for _, o := range j.blocks {
		for _, ref := range o.listed {
			visit(view.columns[o.Field].pool, ref)
		}
	}
	for refs := j.refs; len(refs) > 0; {
		for _, o := range j.outputs {
			c := &view.columns[o.Field]
			for _, ref := range refs[:c.Frames] {
				visit(c.pool, ref)
			}
			refs = refs[c.Frames:]
		}
	}
}

// copyRows goes row by row, so that frames which two fields share are cached for the second.
func (j *Job) copyRows(view *Store, from, to int) {
	for _, block := range j.blocks {
		o := view.part(block, from, to, j.rows)
		view.copyEndToEnd(&o, o.Into, o.listed, len(o.listed))
	}
	for row := from; row < to; row++ {
		if j.copyTwins(view, row) {
			continue
		}
		at := row * j.rowRefs
		for i := range j.outputs {
			o := &j.outputs[i]
			c, size := &view.columns[o.Field], view.ValueSize(o.Field, o.Convert)
			refs, into := j.refs[at:][:c.Frames], o.Into[row*size:][:size]
			if !c.Interleaved && c.copiesPlainly(o, refs[c.Frames-1]) {
				// What lies past these rows is another worker's, and would only waste this one's cache.
				if at+c.Frames < to*j.rowRefs && view.columns[j.outputs[(i+1)%len(j.outputs)].Field].pool == c.pool {
					refs = refs[:c.Frames+1]
				}
				view.copyEndToEnd(o, into, refs, c.Frames)
			} else {
				if ahead := at + c.prefetchRows()*j.rowRefs; ahead < len(j.refs) {
					for _, ref := range j.refs[ahead:][:c.Frames] {
						c.pool.Prefetch(ref)
					}
				}
				view.readFrames(c, refs, into, o.Convert)
			}
			at += c.Frames
		}
	}
}

// copyTwins is for a row of two stacks that are mere copies from one pool, as obs and next_obs mostly
// are. It writes a frame to both while the nearest cache has it, and reports whether the row was such.
func (j *Job) copyTwins(view *Store, row int) bool {
	const deepest = 16 // each frame is looked for among all the others

	if len(j.outputs) != 2 || j.rowRefs == 2 { // lone frames seldom have a twin
		return false
	}
	c, count, refs := &view.columns[j.outputs[0].Field], j.rowRefs, j.refs[row*j.rowRefs:]
	if c.Field != view.columns[j.outputs[1].Field].Field || c.Interleaved || c.Frames > deepest || j.outputs[1].Convert != nil ||
		slices.ContainsFunc(refs[:count], func(ref frames.Ref) bool { return !c.copiesPlainly(&j.outputs[0], ref) }) {
		return false
	}
	// The older stack goes first, since a stream's frames mostly lie in their order.
	start := 0
	if slices.Contains(refs[c.Frames:count], refs[0]) {
		start = c.Frames
	}
	var distinct [2*deepest + 1]frames.Ref
	order := distinct[:0]
	for at := range count {
		if ref := refs[(start+at)%count]; !slices.Contains(order, ref) {
			order = append(order, ref)
		}
	}
	// The last frame's copy fetches the first of the next row.
	if order = append(order, refs[start]); count < len(refs) && c.copiesPlainly(&j.outputs[0], refs[count+start]) {
		order[len(order)-1] = refs[count+start]
	}
	for i, ref := range order[:len(order)-1] {
		frame, coming := c.pool.Stored(ref), c.pool.Stored(order[i+1])
		for at := range count {
			if refs[at] == ref {
				kernel.CopyFetching(j.outputs[at/c.Frames].Into[row*c.Size+at%c.Frames*len(frame):], frame, coming)
			}
		}
	}
	return true
}

// copyEndToEnd writes the first so many of refs. The rest, which are of the same pool, it may fetch.
func (s *Store) copyEndToEnd(o *Output, into []byte, refs []frames.Ref, count int) {
	const ahead = 4 // a packed or small frame takes less time than memory does to answer
	c := &s.columns[o.Field]
	for i, ref := range refs[:count] {
		if i+1 < len(refs) && c.copiesPlainly(o, ref) && c.copiesPlainly(o, refs[i+1]) {
			kernel.CopyFetching(into[i*c.pool.Size:], c.pool.Stored(ref), c.pool.Stored(refs[i+1]))
			continue
		}
		if i+ahead < len(refs) {
			c.pool.Prefetch(refs[i+ahead])
		}
		if o.Convert == nil {
			c.pool.Read(ref, into[i*c.pool.Size:])
		} else {
			o.Convert.apply(into[i*c.pool.Size*o.Convert.ItemSize:], c.pool.View(ref, s.cutter.Scratch))
		}
	}
}

// copiesPlainly reports whether a frame is read by a mere copy, and one long enough to fetch the next meanwhile.
func (c *column) copiesPlainly(o *Output, ref frames.Ref) bool {
	return o.Convert == nil && c.pool.Size >= 4096 && ref != frames.Zeros && ref.Kind() == frames.Kind{}
}

// Rows of small frames go by faster than memory answers, so their fetches start further ahead.
func (c *column) prefetchRows() int {
	if c.Size < 1024 {
		return 4
	}
	return 1
}
