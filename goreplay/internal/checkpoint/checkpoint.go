// Package checkpoint moves a buffer's logical content to and from a safetensors file, a piece at a
// time. docs/internals/formats.md describes the format.
//
// Rows come oldest first, as one tensor for each Column. A framed field's tensor has frame numbers,
// which count from 1 through the tensors of its group, in the order of their kinds:
//
//	obs             | 0 0 0 1 | 0 0 1 2 | ...     0 is a frame of zeros
//	frames.0.raw    | frame 1 | frame 2 | ...
//	frames.0.whole  | frame n+1 | ...
//
// The buffer must not change between the start of a Job and its end.
package checkpoint

import (
	"time"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/records"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/safetensors"
	"goreplay/goreplay/internal/store"
)

// The keys of the file's metadata, and the names of tensors that are not a Column's.
const (
	// DescriptionKey holds the caller's own text.
	DescriptionKey = "description"
	contentKey     = "content"

	prioritiesName  = "priorities"
	streamKeysName  = "streams.key"
	streamLastsName = "streams.last"
	streamOpenName  = "streams.open"
	tailPrefix      = "streams."
)

// Column names a field. Neighbouring columns with one field divide its bytes among them.
type Column struct {
	Name  string  `json:"name"`
	Field int     `json:"field"`
	DType string  `json:"dtype"`
	Shape []int64 `json:"shape"` // of one value

	// Save sets these for a framed field, so that a reader needs nothing else to rebuild its values.
	Group       string `json:"frames,omitempty"`
	Interleaved bool   `json:"interleaved,omitempty"`
	Groups      int    `json:"groups,omitempty"`
}

type content struct {
	Cursor  ring.Cursor   `json:"cursor"`
	Columns []Column      `json:"columns"`
	Replay  *replay.State `json:"replay,omitempty"`
	Lists   []listContent `json:"lists,omitempty"`
}

// Subject is what to save, or to load into. Whatever a buffer does not have is nil.
type Subject struct {
	Region  *region.Region
	Store   *store.Store
	Buffer  *replay.Buffer
	Records *records.Table
	// Enlarged says that the store to load into has more capacity than the saved one had.
	Enlarged bool
}

// A part is the bytes of a row that one column has.
type part struct {
	Column
	start, width int // within the field's cell
	pool         *frames.Pool
	chained      bool
}

func (p *part) of(s *store.Store, row store.Row) []byte {
	return s.Cell(row, p.Field)[p.start:][:p.width]
}

func (p *part) tensor(name string, rows int64) safetensors.Tensor {
	if p.chained {
		return safetensors.Tensor{Name: name, DType: "I64", Shape: []int64{rows, 1}}
	}
	if p.pool != nil {
		return safetensors.Tensor{Name: name, DType: "I64", Shape: []int64{rows, int64(p.width / 8)}}
	}
	return safetensors.Tensor{Name: name, DType: p.DType, Shape: append([]int64{rows}, p.Shape...)}
}

// partsOf returns nil unless the columns cover the store's fields exactly.
func partsOf(s *store.Store, columns []Column) []part {
	var parts []part
	field, start := 0, 0
	for _, column := range columns {
		if field == s.Fields() || column.Field != field {
			return nil
		}
		value, described := safetensors.Tensor{DType: column.DType, Shape: column.Shape}, s.Field(field)
		p := part{Column: column, start: start, width: int(value.Bytes()), pool: s.Pool(field), chained: described.Chained}
		if start += p.width; p.width < 0 || start > described.Size || (p.pool != nil || p.chained) && p.width != described.Size {
			return nil
		}
		if p.pool != nil {
			p.width = 8 * described.Frames
		}
		if parts = append(parts, p); start == described.Size {
			field, start = field+1, 0
		}
	}
	if field < s.Fields() {
		return nil
	}
	return parts
}

// tailParts are those that a stream's tail has too.
func tailParts(parts []part, buffer *replay.Buffer) []part {
	count := 0
	for buffer != nil && parts[count].Field < buffer.TailFields() {
		count++
	}
	return parts[:count]
}

// A Job is a save or a load in progress.
type Job struct {
	file interface {
		Size() int64
		Done() int64
	}
	phases []phase
	runs   []*frames.Run
}

// End frees what the job has needed, whether or not it is complete.
func (j *Job) End() {
	for _, run := range j.runs {
		run.Close()
	}
}

type phase struct {
	count, done int64
	do          func(i int64) error
}

func (j *Job) then(count int64, do func(i int64) error) {
	j.phases = append(j.phases, phase{count: count, do: do})
}

func (j *Job) thenOnce(do func() error) { j.then(1, func(int64) error { return do() }) }

// Size is the length of the file.
func (j *Job) Size() int64 { return j.file.Size() }

// Advance moves about so many bytes, and returns how many are left: 0 only when the job is complete.
// After an error the job is of no more use.
func (j *Job) Advance(bytes int64) (int64, error) {
	// A few bytes of compressed frames can be much work, so the clock has a say too.
	deadline := time.Now().Add(200 * time.Millisecond)
	for stop := j.file.Done() + bytes; len(j.phases) > 0; j.phases = j.phases[1:] {
		for p := &j.phases[0]; p.done < p.count; p.done++ {
			if j.file.Done() >= stop || p.done%16 == 15 && time.Now().After(deadline) {
				return max(j.file.Size()-j.file.Done(), 1), nil
			}
			if err := p.do(p.done); err != nil {
				return 0, err
			}
		}
	}
	return 0, nil
}
