package checkpoint

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/safetensors"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
)

// A chained leaf has no frames in memory, but is saved as if it had, so that a reader of the file
// needs to know only one way. Each leaf has a group of its own, whose frames come in a fixed order:
//
//	| the obs of each row | each next_obs that is no row's obs | the tail of each stream |
//
// So loading puts each frame in its place as it comes, with no table.

const (
	chainedVersion = 6
	numberSize     = 8
)

func (p *part) framesName() string { return framesName(p.Group, frames.Kind{}) }

// A chainWriter writes the frames of the chained leaves, and numbers them. All groups get the same numbers.
type chainWriter struct {
	buffer  *replay.Buffer
	leaves  []part // of next_obs
	tensors []*bufio.Writer
	scratch store.Row
	// Frame numbers: those of the last row or tail, and the last that was given to a holder.
	obs, next, apart int64
}

// newChainWriter names the groups of the chained parts.
func newChainWriter(buffer *replay.Buffer, parts []part, firstGroup int) chainWriter {
	w, groups := chainWriter{buffer: buffer}, map[int]string{}
	for i := range parts {
		if p := &parts[i]; p.chained {
			leaf := p.Field % buffer.TailFields()
			if p.Group = groups[leaf]; p.Group == "" {
				p.Group = fmt.Sprintf("frames.%d", firstGroup+len(groups))
				groups[leaf], w.leaves = p.Group, append(w.leaves, *p)
			}
		}
	}
	if len(w.leaves) > 0 {
		w.scratch, w.apart = make(store.Row, buffer.Store.Width), buffer.Store.Written
	}
	return w
}

func (w *chainWriter) describe(streams int64) (tensors []safetensors.Tensor) {
	count := w.buffer.Store.Written + w.buffer.StepsApart() + streams
	for _, leaf := range w.leaves {
		tensors = append(tensors, safetensors.Tensor{Name: leaf.framesName(), DType: "U8", Shape: []int64{count, int64(leaf.width)}})
	}
	return tensors
}

func (w *chainWriter) open(writer *safetensors.Writer) {
	for _, leaf := range w.leaves {
		w.tensors = append(w.tensors, writer.Tensor(leaf.framesName()))
	}
}

// write takes a holder, for its next_obs.
func (w *chainWriter) write(holder store.Row) {
	for i, tensor := range w.tensors {
		write(tensor, w.leaves[i].of(w.buffer.Store, holder))
	}
}

// export returns the next row to save.
func (w *chainWriter) export(s *store.Store, slot int64) store.Row {
	if len(w.leaves) == 0 {
		return s.Row(slot)
	}
	row, on := w.buffer.Export(slot, w.scratch)
	for i, tensor := range w.tensors {
		write(tensor, s.Value(slot, w.leaves[i].Field+w.buffer.TailFields()))
	}
	w.obs++
	if w.next = w.obs + on; on == 0 {
		w.apart++
		w.next = w.apart
	}
	return row
}

// exportTail returns the next tail to save.
func (w *chainWriter) exportTail(s *stream.Stream) store.Row {
	w.write(w.buffer.Tail(s))
	w.apart++
	w.next = w.apart
	return w.buffer.Tail(s)
}

// numberOf returns the frame of a chained part, in the row or tail that was last exported.
func (w *chainWriter) numberOf(p *part) int64 {
	if p.Field < w.buffer.TailFields() {
		return w.next
	}
	return w.obs
}

func (w *chainWriter) saveApart(job *Job, writer *safetensors.Writer) {
	if len(w.leaves) > 0 {
		eachApart(job, w.buffer, w.buffer.Store.Written, func(holder store.Row) error {
			w.write(holder)
			return writer.Err()
		})
	}
}

// eachApart plans a visit to the holder of each step that is apart, oldest first.
func eachApart(job *Job, buffer *replay.Buffer, rows int64, visit func(store.Row) error) {
	s := buffer.Store
	job.then(rows, func(i int64) error {
		if holder := buffer.Apart((s.Oldest() + i) % s.Capacity); holder != nil {
			return visit(holder)
		}
		return nil
	})
}

// A chainReader is the reverse of a chainWriter. It refuses frames in any other order.
type chainReader struct {
	store   *store.Store
	leaves  []part
	tensors []*bufio.Reader
	numbers []int64 // by field: the frames of the row or tail that was last read
	apart   int64
}

func (l *loader) openChain() error {
	r := &l.chain
	r.store, r.numbers, r.apart = l.Store, make([]int64, l.Store.Fields()), l.Cursor.Written
	for _, p := range tailParts(l.parts, l.Buffer) {
		if p.chained {
			tensor, err := l.reader.Open(p.framesName(), l.reader.Rows(p.framesName()), p.width)
			if err != nil {
				return err
			}
			r.leaves, r.tensors = append(r.leaves, p), append(r.tensors, tensor)
		}
	}
	return nil
}

// numberOf returns the room for a chained part's frame number.
func (r *chainReader) numberOf(p *part) []byte { return region.BytesOf(r.numbers[p.Field:][:1]) }

// read fills the chained cells of a holder from the next frames.
func (r *chainReader) read(holder store.Row) error {
	return r.readInto(func(leaf *part) []byte { return leaf.of(r.store, holder) })
}

func (r *chainReader) readInto(place func(leaf *part) []byte) error {
	for i, tensor := range r.tensors {
		if _, err := io.ReadFull(tensor, place(&r.leaves[i])); errors.Is(err, io.EOF) {
			return safetensors.Damaged("it refers to more frames than %.80q has", r.leaves[i].Group)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// expect checks the numbers of the chained leaves in the part of a step that starts at a field.
func (r *chainReader) expect(first int, number int64) error {
	for _, leaf := range r.leaves {
		if r.numbers[first+leaf.Field] != number {
			return safetensors.Damaged("the frames of %.80q are out of order", leaf.Group)
		}
	}
	return nil
}

// expectApart checks that the last next_obs had the next frame after those of the rows.
func (r *chainReader) expectApart() error {
	r.apart++
	return r.expect(0, r.apart)
}

// importRow comes between the reading of row i and its Push.
func (l *loader) importRow(draft store.Row, i int64) error {
	if l.Buffer == nil {
		return nil
	}
	r, on := &l.chain, int64(0)
	if len(r.leaves) > 0 {
		var err error
		if next := r.numbers[r.leaves[0].Field]; next > i+1 && next <= l.Cursor.Written {
			on, err = next-(i+1), r.expect(0, next)
		} else {
			err = r.expectApart()
		}
		first := l.Buffer.First(replay.Obs)
		obs := func(leaf *part) []byte { return l.Store.Value(l.Store.Head, first+leaf.Field) }
		if err = cmp.Or(err, r.expect(first, i+1), r.readInto(obs)); err != nil {
			return err
		}
	}
	return asDamage(l.Buffer.Import(draft, on))
}

func (l *loader) loadApart() error {
	if len(l.chain.leaves) > 0 {
		eachApart(&l.Job, l.Buffer, l.Cursor.Written, l.chain.read)
	}
	return nil
}
