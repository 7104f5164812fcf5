package checkpoint

import (
	"bufio"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/safetensors"
)

// A frameWriter numbers a pool's frames, and writes each when it is first referred to. A frame's
// count tells when its last reference has passed, so only those in between are remembered.
type frameWriter struct {
	pool    *frames.Pool
	name    string
	outputs [frames.Encodings]*bufio.Writer
	next    [frames.Encodings]int64
	pending map[frames.Ref]pendingFrame
}

type pendingFrame struct {
	number     int64
	references int // still to come
}

func (g *frameWriter) tensors() (tensors []safetensors.Tensor) {
	for encoding := range frames.Encodings {
		if count := g.pool.LiveIn(encoding); count > 0 {
			shape := []int64{int64(count), int64(g.pool.PayloadSize(encoding))}
			tensors = append(tensors, safetensors.Tensor{Name: framesName(g.name, encoding), DType: "U8", Shape: shape})
		}
	}
	return tensors
}

func (g *frameWriter) open(writer *safetensors.Writer) {
	g.pending = map[frames.Ref]pendingFrame{}
	first := int64(1)
	for encoding := range frames.Encodings {
		g.outputs[encoding], g.next[encoding] = writer.Tensor(framesName(g.name, encoding)), first
		first += int64(g.pool.LiveIn(encoding))
	}
}

func (g *frameWriter) number(ref frames.Ref) int64 {
	if ref == frames.Zeros {
		return 0
	}
	frame, seen := g.pending[ref]
	if !seen {
		frame = pendingFrame{g.next[ref.Encoding()], g.pool.References(ref)}
		g.next[ref.Encoding()]++
		write(g.outputs[ref.Encoding()], g.pool.Payload(ref))
	}
	if frame.references--; frame.references > 0 {
		g.pending[ref] = frame
	} else {
		delete(g.pending, ref)
	}
	return frame.number
}

// A frameReader loads a group's frames, and then turns their numbers into references.
type frameReader struct {
	pool   *frames.Pool
	runs   []*frames.Run
	unused int64 // frames that nothing has referred to yet
}

func (g *frameReader) plan(job *Job, reader *safetensors.Reader, name string, commit func()) error {
	for encoding := range frames.Encodings {
		count := reader.Rows(framesName(name, encoding))
		if count == 0 {
			continue
		}
		if !g.pool.Allows(encoding) {
			return safetensors.Damaged("%.80q cannot have %s frames", name, encodingNames[encoding])
		}
		payloads, err := reader.Open(framesName(name, encoding), count, g.pool.PayloadSize(encoding))
		if err != nil {
			return err
		}
		run := &frames.Run{Pool: g.pool, Encoding: encoding, Count: count}
		g.runs, g.unused = append(g.runs, run), g.unused+count
		job.thenOnce(run.Reserve)
		job.then(count, func(int64) error {
			defer commit()
			return run.Load(payloads)
		})
	}
	return nil
}

// take returns a counted reference.
func (g *frameReader) take(number int64) (frames.Ref, error) {
	if number == 0 {
		return frames.Zeros, nil
	}
	index := number - 1
	for _, run := range g.runs {
		if index >= 0 && index < run.Count {
			ref := g.pool.Retain(run.At(index))
			if g.pool.References(ref) == 1 {
				g.unused--
			}
			return ref, nil
		}
		index -= run.Count
	}
	return 0, safetensors.Damaged("a step refers to frame %d, which it does not have", number)
}
