package checkpoint

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/safetensors"
)

// Compressed frames lie end to end in one tensor, beside these.
const (
	lengthsSuffix = ".lengths"
	keysSuffix    = ".keys" // of patches and pieces, as frame numbers
)

var (
	encodingNames = [frames.Encodings]string{
		"raw", "whole", "divided", "multiplied",
		"table0", "table1", "table2", "table3", "table4", "table5", "table6", "table7",
		"own32", "own128", "own256",
	}
	formSuffixes = [frames.Forms]string{"", ".lz4", ".patch", ".pieces"}
)

func framesName(group string, kind frames.Kind) string {
	return group + "." + encodingNames[kind.Encoding] + formSuffixes[kind.Form]
}

func valuesName(group string, table int) string {
	return framesName(group, frames.Kind{Encoding: frames.FirstTable + frames.Encoding(table)}) + ".values"
}

// kinds yields every kind, in the order in which frames are numbered. Keys come before patches.
func kinds(yield func(frames.Kind) bool) {
	for form := range frames.Forms {
		for encoding := range frames.Encodings {
			if !yield(frames.Kind{Encoding: encoding, Form: form}) {
				return
			}
		}
	}
}

// A frameWriter numbers a pool's frames, and writes each when it is first referred to. A frame's
// count tells when its last reference has passed, so only those in between are remembered.
type frameWriter struct {
	pool    *frames.Pool
	name    string
	outputs [frames.Forms][frames.Encodings]kindWriter
	pending map[frames.Ref]pendingFrame
}

type kindWriter struct {
	data, lengths, keys *bufio.Writer
	next                int64
}

type pendingFrame struct {
	number     int64
	references int // still to come
}

func (g *frameWriter) hasPalettes() bool {
	for table := range frames.Tables {
		if len(g.pool.Table(table)) > 0 {
			return true
		}
	}
	for kind := range kinds {
		if kind.Encoding.Paletted() && g.pool.Tally(kind).Frames > 0 {
			return true
		}
	}
	return false
}

func (g *frameWriter) tensors() (tensors []safetensors.Tensor) {
	add := func(name, dtype string, shape ...int64) {
		tensors = append(tensors, safetensors.Tensor{Name: name, DType: dtype, Shape: shape})
	}
	for table := range frames.Tables {
		if values, size := g.pool.Table(table), g.pool.ItemSize(); len(values) > 0 {
			add(valuesName(g.name, table), "U8", int64(len(values)/size), int64(size))
		}
	}
	for kind := range kinds {
		switch name, tally := framesName(g.name, kind), g.pool.Tally(kind); {
		case tally.Frames == 0:
		case kind.Form == frames.Unpacked:
			add(name, "U8", tally.Frames, int64(g.pool.PayloadSize(kind.Encoding)))
		default:
			add(name, "U8", tally.Bytes)
			add(name+lengthsSuffix, "U32", tally.Frames)
			if kind.Form.HasKey() {
				add(name+keysSuffix, "I64", tally.Frames)
			}
		}
	}
	return tensors
}

func (g *frameWriter) open(job *Job, w *safetensors.Writer) {
	job.thenOnce(func() error {
		for table := range frames.Tables {
			if values := g.pool.Table(table); len(values) > 0 {
				write(w.Tensor(valuesName(g.name, table)), values)
			}
		}
		return w.Err()
	})
	g.pending = map[frames.Ref]pendingFrame{}
	first := int64(1)
	for kind := range kinds {
		name := framesName(g.name, kind)
		g.outputs[kind.Form][kind.Encoding] = kindWriter{w.Tensor(name), w.Tensor(name + lengthsSuffix), w.Tensor(name + keysSuffix), first}
		first += g.pool.Tally(kind).Frames
	}
}

func (g *frameWriter) number(ref frames.Ref) int64 {
	if ref == frames.Zeros {
		return 0
	}
	frame, seen := g.pending[ref]
	if !seen {
		frame = pendingFrame{g.write(ref), g.pool.References(ref)}
	}
	if frame.references--; frame.references > 0 {
		g.pending[ref] = frame
	} else {
		delete(g.pending, ref)
	}
	return frame.number
}

func (g *frameWriter) write(ref frames.Ref) (number int64) {
	out, data := &g.outputs[ref.Form()][ref.Encoding()], g.pool.Stored(ref)
	// The key goes first, since that of a piece lies in the same tensor.
	if ref.Form().HasKey() {
		writeWord(out.keys, uint64(g.number(g.pool.Key(ref))))
	}
	write(out.data, data)
	if ref.Form() != frames.Unpacked {
		write(out.lengths, binary.LittleEndian.AppendUint32(out.lengths.AvailableBuffer(), uint32(len(data))))
	}
	out.next++
	return out.next - 1
}

// A frameReader loads a group's frames, and then turns their numbers into references.
type frameReader struct {
	pool   *frames.Pool
	runs   []*frames.Run
	unused int64 // frames that nothing has referred to yet
}

func (g *frameReader) plan(l *loader, group string) error {
	l.thenOnce(func() error {
		g.pool.Expect(g.unused)
		return nil
	})
	for table := range frames.Tables {
		if err := g.planTable(l, valuesName(group, table), table); err != nil {
			return err
		}
	}
	for kind := range kinds {
		name, open := framesName(group, kind), g.openUnpacked
		run := &frames.Run{Pool: g.pool, Kind: kind, Count: l.reader.Rows(name)}
		if kind.Form != frames.Unpacked {
			run.Count, open = l.reader.Rows(name+lengthsSuffix), g.openPacked
		}
		if run.Count == 0 {
			continue
		}
		if !g.pool.Allows(kind) {
			return safetensors.Damaged("its settings do not allow the frames %.80q", name)
		}
		loadNext, err := open(l, name, run)
		if err != nil {
			return err
		}
		g.runs, g.unused = append(g.runs, run), g.unused+run.Count
		l.runs = append(l.runs, run)
		l.then(run.Count, func(int64) error {
			defer l.Region.Commit()
			return loadNext()
		})
	}
	return nil
}

func (g *frameReader) planTable(l *loader, name string, table int) error {
	count := l.reader.Rows(name)
	if count == 0 {
		return nil
	}
	if count > kernel.PaletteSize || !g.pool.Allows(frames.Kind{Encoding: frames.FirstTable}) {
		return safetensors.Damaged("its settings do not allow the table %.80q", name)
	}
	tensor, err := l.reader.Open(name, count, g.pool.ItemSize())
	l.thenOnce(func() error {
		values := make([]byte, int(count)*g.pool.ItemSize())
		if _, err := io.ReadFull(tensor, values); err != nil {
			return err
		}
		defer l.Region.Commit()
		return asDamage(g.pool.LoadTable(table, values))
	})
	return err
}

func (g *frameReader) openUnpacked(l *loader, name string, run *frames.Run) (func() error, error) {
	payloads, err := l.reader.Open(name, run.Count, g.pool.PayloadSize(run.Kind.Encoding))
	return func() error { return asDamage(run.LoadUnpacked(payloads)) }, err
}

func (g *frameReader) openPacked(l *loader, name string, run *frames.Run) (func() error, error) {
	left := l.reader.Rows(name)
	data, dataErr := l.reader.Open(name, left, 1)
	readLength, lengthsErr := scalarReader[uint32](l, name+lengthsSuffix, run.Count)
	readKey, keysErr := func() (int64, error) { return 0, nil }, error(nil)
	if run.Kind.Form.HasKey() {
		readKey, keysErr = scalarReader[int64](l, name+keysSuffix, run.Count)
	}
	return func() error {
		length, lengthErr := readLength()
		number, numberErr := readKey()
		key, keyErr := g.take(number)
		if err := errors.Join(lengthErr, numberErr, keyErr); err != nil {
			return err
		}
		if left -= int64(length); left < 0 {
			return safetensors.Damaged("the lengths of %.80q add up to more than it has", name)
		}
		return asDamage(run.LoadPacked(data, int(length), key))
	}, errors.Join(dataErr, lengthsErr, keysErr)
}

// take returns a counted reference.
func (g *frameReader) take(number int64) (frames.Ref, error) {
	if number == 0 {
		return frames.Zeros, nil
	}
	index := number - 1
	for _, run := range g.runs {
		if index >= 0 && index < run.Count && run.At(index) != frames.Zeros {
			ref := g.pool.Retain(run.At(index))
			if g.pool.References(ref) == 1 {
				g.unused--
			}
			return ref, nil
		}
		index -= run.Count
	}
	return 0, safetensors.Damaged("it refers to frame %d, which it does not have", number)
}
