// Package replay is the engine's upper layer: steps in streams and episodes, on top of a store.
//
// A row has a field for each array of a step, in the order of the Parts, and last a link.
//
// A link joins a step to its neighbours in its stream. Each stream also keeps a tail: its own copy
// of its last step's next_obs cells, which outlives the step. A step continues an episode only if
// its obs equals that tail.
//
// A method that returns an error has changed nothing. A Buffer is not safe for concurrent use.
package replay

import (
	"cmp"
	"slices"
	"unsafe"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
	"goreplay/goreplay/internal/wiring"
)

// MaxStreams bounds the streams that have a stored step or an unfinished episode.
const MaxStreams = 1 << 20

// Buffer is a view of one replay buffer.
type Buffer struct {
	Store   *store.Store
	Sampler *selector.Sampler
	spec    Spec
	region  *region.Region
	streams *stream.Table
	counts  *Counts
	edits   editLog // of priorities, of the flag that EndEpisode sets, and of whether a step can be drawn
	ends    editLog // of where SetEnds and Remove cut or join episodes

	forgetting *forgetting

	// This process's own, made when first needed.
	candidates []*candidates // the one that was last used comes last
	lists      *episodeLists
	judge      *wiring.Judge     // nil for no checks
	paddings   map[int64]padding // by stream

	leaves     int            // of one observation
	first      [Parts + 1]int // each part's first field
	inputSizes []int          // of each value that Add takes
	varying    []int          // the fields whose values have any length

	// The fields but the link, by whether they refer to frames, and the leaves among them. A chained
	// leaf has a cell only in tails, and so is not among cellFields.
	framed, framedLeaves, cellFields, cellLeaves []int
	chain                                        *chain // nil unless a leaf is chained
	tailWidth                                    int
	linkOffset                                   int // in a row
	stepSize                                     int // as Add takes it
	longestRun                                   int

	// Scratch.
	run           *run
	heard         heardCall
	values        [][]byte
	slides        slides
	columns       []store.Values
	outputs       []store.Output
	drawn         []int64
	firsts, lasts []int64
	relabelled    []int64
	priorities    []float64
	returns       []float64
	replaced      []frames.Ref
	finishing     finishing
}

// New takes the sections of a buffer from r.
func New(r *region.Region, spec Spec) (*Buffer, error) {
	if len(spec.Obs) == 0 || len(spec.Conversions) != len(spec.Obs) || spec.Agents > 0 && len(spec.ObsByAgent) != len(spec.Obs) {
		return nil, fault.Value("an observation needs at least one array")
	}
	fields, first := spec.fields()
	b := &Buffer{spec: spec, region: r, leaves: len(spec.Obs), first: first, judge: newJudge(spec), paddings: map[int64]padding{}, run: new(run)}
	for field, f := range fields[:first[Link]] {
		if _, observed := b.observedLeaf(field); observed && spec.History > 0 {
			f.Size /= spec.History
		}
		if f.Varying {
			b.varying, f.Size = append(b.varying, field), 0
		}
		b.inputSizes = append(b.inputSizes, f.Size)
	}
	rows := store.Spec{
		Capacity: spec.Capacity, Fields: fields, Prioritized: spec.Sampler.Prioritized, Compress: spec.Compress,
		History: spec.History, HolderFields: b.leaves,
	}
	for leaf, f := range spec.Obs {
		if f.Chained && spec.History == 0 {
			b.chain = cmp.Or(b.chain, &chain{Buffer: b})
			b.chain.chained = append(b.chain.chained, leaf)
			rows.Chain, rows.Pairs = b.chain, append(rows.Pairs, [2]int{b.field(Obs, leaf), leaf})
		}
	}
	var err error
	if b.Store, err = store.New(r, rows); err != nil {
		return nil, err
	}
	b.sortFields()
	if b.Sampler, err = selector.New(r, spec.Sampler); err != nil {
		return nil, err
	}
	tailSize := b.tailWidth
	if b.chain != nil {
		if b.chain.spares, err = region.Struct[spares](r); err != nil {
			return nil, err
		}
		tailSize = b.chain.holderSize()
	}
	if b.streams, err = stream.New(r, tailSize); err != nil {
		return nil, err
	}
	if b.counts, err = region.Struct[Counts](r); err != nil {
		return nil, err
	}
	if b.forgetting, err = region.Struct[forgetting](r); err != nil {
		return nil, err
	}
	if b.edits, err = newEditLog(r, spec.Capacity); err != nil {
		return nil, err
	}
	b.ends, err = newEditLog(r, spec.Capacity)
	return b, err
}

func (b *Buffer) sortFields() {
	for field, size := range b.inputSizes {
		fields, leaves := &b.cellFields, &b.cellLeaves
		if b.Store.Pool(field) != nil {
			fields, leaves = &b.framed, &b.framedLeaves
		} else if size == 0 {
			continue
		}
		if field < b.leaves {
			*leaves = append(*leaves, field)
			if f := b.Store.Field(field); f.Frames > 1 && !f.Interleaved && b.spec.History == 0 && b.Store.Pool(field).CanSlide() {
				b.slides.leaves = append(b.slides.leaves, field)
				b.slides.size += size
			}
		}
		if b.stepSize += size; !b.Store.Field(field).Chained {
			*fields = append(*fields, field)
		}
	}
	b.tailWidth, b.linkOffset = b.Store.PrefixWidth(b.leaves), b.Store.Cells(nil, 0, b.first[Link]).Offset
	cellsSize := 0
	for field, size := range b.inputSizes {
		if !slices.Contains(b.framed, field) {
			cellsSize += size
		}
	}
	b.longestRun = max(min(runCellBytes/max(cellsSize, 1), runBytes/max(b.stepSize, 1), store.MaxRun), 1)
	for slot := range min(b.Store.Capacity, store.MaxRun) {
		b.run.scratch.firstRows[slot] = unsafe.Pointer(&b.Store.Rows()[int(slot)*b.Store.Width])
	}
}

// Close frees what this view keeps outside the buffer's region.
func (b *Buffer) Close() {
	for _, c := range b.candidates {
		c.region.Close()
	}
	if b.lists != nil {
		b.lists.region.Close()
	}
	b.candidates, b.lists = nil, nil
}

// Clear forgets every step and stream. Ids go on counting.
func (b *Buffer) Clear() {
	b.dropStreams(func(*stream.Stream) bool { return true })
	region.Set(b.region, &b.counts.Credit, 0)
	region.Set(b.region, &b.counts.Mistakes, 0)
	b.forgetting.forgettings++
	b.Store.Clear()
	if b.judge != nil {
		b.judge.Clear()
		clear(b.paddings)
	}
}

// Begin comes before every other method of a buffer in a shared region, and region.Commit after.
// It takes back the run of steps or the update that a dead process left half written, or completes its Clear.
func (b *Buffer) Begin() error {
	if err := b.region.Begin(func() { b.Store.Priorities.Repair(store.MaxRun) }); err != nil {
		return err
	}
	b.Store.Trim()
	return nil
}

func (b *Buffer) dropStreams(which func(*stream.Stream) bool) {
	b.streams.Sweep(func(s *stream.Stream) bool {
		drop := which(s)
		if drop {
			b.Store.Release(b.streams.Tail(s), b.leaves)
		}
		return drop
	})
}

// resized is region.Scratch for what may hold pointers, and is never long.
func resized[T any](scratch *[]T, length int) []T {
	*scratch = slices.Grow((*scratch)[:0], length)[:length]
	return *scratch
}
