package checkpoint

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/safetensors"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/stream"
)

// Plan is what only the caller knows about a buffer.
type Plan struct {
	Description string   `json:"description"`
	Columns     []Column `json:"columns"`
	Version     int      `json:"version"` // the oldest format that can hold the description
}

type saver struct {
	store   *store.Store
	buffer  *replay.Buffer
	parts   []part
	writer  *safetensors.Writer
	groups  []*frameWriter // one for each pool
	groupOf []*frameWriter // by part
	chain   chainWriter
}

// Save plans the writing of a checkpoint.
func Save(to io.WriterAt, subject Subject, plan Plan) (*Job, error) {
	s, buffer := subject.Store, subject.Buffer
	v, job := &saver{store: s, buffer: buffer}, &Job{}
	described := content{Columns: []Column{}}
	var tensors []safetensors.Tensor
	var err error
	if s != nil {
		if v.parts = partsOf(s, plan.Columns); v.parts == nil {
			return nil, fault.Value("the %d columns to save do not fit this buffer", len(plan.Columns))
		}
		v.assignGroups()
		if described, err = v.content(); err != nil {
			return nil, err
		}
		tensors = append(v.tensors(described), v.drawsTensors()...)
	}
	var lists *recordSaver
	if subject.Records != nil && subject.Records.Lists() > 0 {
		lists = newRecordSaver(subject.Records)
		described.Lists, tensors = lists.lists, append(tensors, lists.tensors()...)
	}
	text, err := json.Marshal(described)
	if err != nil {
		return nil, err
	}
	metadata := map[string]string{DescriptionKey: plan.Description, contentKey: string(text)}
	if v.writer, err = safetensors.NewWriter(to, max(v.version(), v.forgettingVersion(), lists.version(), plan.Version), metadata, tensors); err != nil {
		return nil, err
	}
	job.file = v.writer
	for _, group := range v.groups {
		group.open(job, v.writer)
	}
	if v.chain.open(v.writer); s != nil {
		v.saveRows(job)
	}
	if buffer != nil {
		v.chain.saveApart(job, v.writer)
		v.saveStreams(job)
		v.saveDraws(job)
	}
	if lists != nil {
		lists.plan(job, v.writer)
	}
	job.thenOnce(v.writer.Finish)
	return job, nil
}

// version is the oldest format that can hold the store, so that earlier releases read what they can.
func (v *saver) version() int {
	const oldMaxFrames = 1024
	if len(v.chain.leaves) > 0 {
		return chainedVersion
	}
	for i, p := range v.parts {
		if p.pool != nil && (p.Groups > 1 || v.store.Field(p.Field).Frames > oldMaxFrames || v.groupOf[i].hasPalettes()) {
			return 5
		}
	}
	return 1
}

func (v *saver) assignGroups() {
	v.groupOf = make([]*frameWriter, len(v.parts))
	for i := range v.parts {
		p := &v.parts[i]
		if p.pool == nil {
			continue
		}
		at := slices.IndexFunc(v.groups, func(g *frameWriter) bool { return g.pool == p.pool })
		if at < 0 {
			at = len(v.groups)
			v.groups = append(v.groups, &frameWriter{pool: p.pool, name: fmt.Sprintf("frames.%d", at)})
		}
		v.groupOf[i], p.Group = v.groups[at], v.groups[at].name
		p.Interleaved, p.Groups = v.store.Field(p.Field).Interleaved, v.store.Field(p.Field).Groups
	}
	v.chain = newChainWriter(v.buffer, v.parts, len(v.groups))
}

func (v *saver) content() (content, error) {
	described := content{Cursor: *v.store.Cursor}
	for _, p := range v.parts {
		described.Columns = append(described.Columns, p.Column)
	}
	if v.buffer == nil {
		return described, nil
	}
	state, err := v.buffer.State()
	described.Replay = &state
	return described, err
}

func (v *saver) tensors(described content) (tensors []safetensors.Tensor) {
	vector := func(name, dtype string, length int64) {
		tensors = append(tensors, safetensors.Tensor{Name: name, DType: dtype, Shape: []int64{length}})
	}
	for _, p := range v.parts {
		tensors = append(tensors, p.tensor(p.Name, v.store.Written))
	}
	if v.store.Priorities != nil {
		vector(prioritiesName, "F64", v.store.Written)
	}
	if v.buffer != nil {
		streams := int64(described.Replay.Streams)
		vector(streamKeysName, "I64", streams)
		vector(streamLastsName, "I64", streams)
		vector(streamOpenName, "BOOL", streams)
		for _, p := range tailParts(v.parts, v.buffer) {
			tensors = append(tensors, p.tensor(tailPrefix+p.Name, streams))
		}
		tensors = append(tensors, v.chain.describe(streams)...)
	}
	for _, group := range v.groups {
		tensors = append(tensors, group.tensors()...)
	}
	return tensors
}

// rowWriter returns a function that appends a row to the tensors of some parts.
func (v *saver) rowWriter(prefix string, parts []part) func(store.Row) {
	tensors := make([]*bufio.Writer, len(parts))
	for i, p := range parts {
		tensors[i] = v.writer.Tensor(prefix + p.Name)
	}
	return func(row store.Row) {
		for i, tensor := range tensors {
			if parts[i].chained {
				writeWord(tensor, uint64(v.chain.numberOf(&parts[i])))
				continue
			}
			cell := parts[i].of(v.store, row)
			if v.groupOf[i] == nil {
				write(tensor, cell)
				continue
			}
			for _, ref := range region.SliceOf[frames.Ref](cell) {
				writeWord(tensor, uint64(v.groupOf[i].number(ref)))
			}
		}
	}
}

func (v *saver) saveRows(job *Job) {
	s, writeRow, priorities := v.store, v.rowWriter("", v.parts), v.writer.Tensor(prioritiesName)
	job.then(s.Written, func(i int64) error {
		slot := (s.Oldest() + i) % s.Capacity
		if writeRow(v.chain.export(s, slot)); s.Priorities != nil {
			writeWord(priorities, math.Float64bits(s.Priorities.Of(slot)))
		}
		return v.writer.Err()
	})
}

func (v *saver) saveStreams(job *Job) {
	writeTail := v.rowWriter(tailPrefix, tailParts(v.parts, v.buffer))
	streams := slices.SortedFunc(v.buffer.Streams(), func(a, b *stream.Stream) int { return cmp.Compare(a.Number, b.Number) })
	job.then(int64(len(streams)), func(i int64) error {
		writeWord(v.writer.Tensor(streamKeysName), uint64(streams[i].Number))
		writeWord(v.writer.Tensor(streamLastsName), uint64(streams[i].Last))
		write(v.writer.Tensor(streamOpenName), region.BytesOf([]bool{streams[i].Open}))
		writeTail(v.chain.exportTail(streams[i]))
		return v.writer.Err()
	})
}

// The safetensors.Writer keeps the first error of any tensor.
func write(to *bufio.Writer, data []byte) { _, _ = to.Write(data) }

func writeWord(to *bufio.Writer, word uint64) {
	write(to, binary.LittleEndian.AppendUint64(to.AvailableBuffer(), word))
}
