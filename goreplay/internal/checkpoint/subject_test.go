package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/checkpoint"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/safetensors"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

const capacity = 6

var (
	plain       = store.Field{Size: 3, ItemSize: 1}
	empty       = store.Field{ItemSize: 1}
	lone        = store.Field{Size: 30, ItemSize: 1, Frames: 1}
	stacked     = store.Field{Size: 3 * 5, ItemSize: 1, Frames: 3}
	interleaved = store.Field{Size: 2 * 6, ItemSize: 2, Frames: 2, Interleaved: true}
	floats      = store.Field{Size: 4 * 64, ItemSize: 4, Float: true, Frames: 1}
	screen      = store.Field{Size: 300, ItemSize: 1, Frames: 1}
	floatScreen = store.Field{Size: 4 * 300, ItemSize: 4, Float: true, Frames: 1}
)

// A kind has the spec of a bare store, or of a buffer.
type kind struct {
	name   string
	store  store.Spec
	replay replay.Spec
}

var kinds = []kind{
	{name: "store", store: store.Spec{Fields: []store.Field{floats, empty, floats, plain}, Pairs: [][2]int{{0, 2}}}},
	{name: "rotated", store: store.Spec{Fields: []store.Field{plain, stacked, lone}, Prioritized: true, Rotation: 2}},
	{name: "stacking", replay: replay.Spec{Obs: []store.Field{stacked}, History: 3, Sampler: selector.Spec{Replace: true}}},
	{name: "nested", replay: replay.Spec{
		Obs: []store.Field{interleaved, plain, floats, lone}, Extras: []store.Field{plain, empty},
		Sampler: selector.Spec{Prioritized: true, Alpha: 0.5, Eps: 0.1}, RateLimit: &replay.RateLimit{SamplesPerInsert: 0.3, Slack: 1e9},
	}},
	{name: "compressed", replay: replay.Spec{Obs: []store.Field{screen, floatScreen}, Compress: true, Sampler: selector.Spec{Replace: true}}},
}

type subject struct {
	kind
	region *region.Region
	store  *store.Store
	buffer *replay.Buffer
}

func (k kind) in(tb testing.TB, r *region.Region) *subject {
	tb.Helper()
	s := &subject{kind: k, region: r}
	var err error
	if k.replay.Obs == nil {
		k.store.Capacity = max(k.store.Capacity, capacity)
		s.store, err = store.New(r, k.store)
		regiontest.Check(tb, err)
		return s
	}
	k.replay.Capacity, k.replay.Rewards = max(k.replay.Capacity, capacity), 1
	k.replay.Conversions = make([]*store.Conversion, len(k.replay.Obs))
	s.buffer, err = replay.New(r, k.replay)
	regiontest.Check(tb, err)
	s.store = s.buffer.Store
	return s
}

// after returns a subject that has taken so many steps.
func (k kind) after(tb testing.TB, steps int) *subject {
	tb.Helper()
	s := k.in(tb, regiontest.New(tb))
	s.play(tb, 0, steps)
	return s
}

// value is the same for the same time. Floats take the encodings in turn.
func value(field store.Field, size, time int) []byte {
	random, data := rand.New(rand.NewPCG(uint64(time), 1)), make([]byte, size)
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	if field.Float {
		for i, numbers := 0, region.SliceOf[float32](data); i < len(numbers); i++ {
			k := float32(random.IntN(256))
			numbers[i] = []float32{k + 0.3, k, k / 255, k * float32(1.0/255)}[time%4]
		}
	}
	if field.Size == 300*field.ItemSize && time%7 > 0 {
		// All but a corner is a still scene: first a blank one, then stripes.
		for i := 8; i < len(data); i++ {
			data[i] = byte(time % 100 / 8 % 2 * (i % 16))
		}
	}
	return data
}

// play takes the steps between two times, and returns all that it read on the way.
func (s *subject) play(tb testing.TB, from, to int) (seen []string) {
	tb.Helper()
	for time := from; time < to; time++ {
		if s.buffer == nil {
			seen = append(seen, s.readRows(tb))
			s.appendRow(tb, time)
		} else {
			seen = append(seen, s.draw(0), s.draw(3))
			s.addStep(tb, time)
		}
	}
	return seen
}

func (s *subject) appendRow(tb testing.TB, time int) {
	tb.Helper()
	values := make([][]byte, s.store.Fields())
	for field := range values {
		if f := s.store.Field(field); (time+field)%5 > 0 {
			values[field] = value(f, f.Size, time+field/2)
		}
	}
	_, err := s.store.Append(values, float64(time%3))
	regiontest.Check(tb, err)
}

func (s *subject) readRows(tb testing.TB) string {
	tb.Helper()
	seen := fmt.Sprint(*s.store.Cursor, s.store.Usage().Frames)
	for slot := range s.store.Written {
		for field := range s.store.Fields() {
			into := make([]byte, s.store.Field(field).Size)
			s.store.Read(s.store.Row(slot), field, into, nil)
			seen += string(into)
		}
		if s.store.Priorities != nil {
			seen += fmt.Sprint(s.store.Priorities.Of(slot), s.store.Priorities.MassBefore(slot))
		}
	}
	return seen
}

// addStep has two streams take turns. A third adds at times 0 and 40, so its tail outlives its step.
func (s *subject) addStep(tb testing.TB, time int) {
	tb.Helper()
	steps := &replay.Steps{Stream: int64(time%2 - 1), Terminated: []bool{time%11 == 5}, Truncated: []bool{time%13 == 7}}
	at, leaves := 100*(time%2)+time/2, s.buffer.TailFields()
	if time == 0 || time == 40 {
		steps.Stream, at = 1<<40, 500+time/40
	}
	for field := range s.store.Fields() - 1 {
		f := s.store.Field(field)
		if field < 2*leaves {
			f.Size /= max(s.replay.History, 1)
		}
		steps.Values = append(steps.Values, value(f, f.Size, at+1-min(field/leaves, 1)))
	}
	steps.Errors = []float64{float64(time % 4)}[:time%2]
	regiontest.Check(tb, s.buffer.Add(steps, []int64{0}))
}

// draw returns transitions, or sequences if length is above 0.
func (s *subject) draw(length int) string {
	const count = 4
	n := count * max(length, 1)
	batch := &replay.Batch{
		Weights: make([]float32, count), IDs: make([]int64, n), Reward: make([]float32, n), Discount: make([]float32, n),
		Terminated: make([]bool, n), Truncated: make([]bool, n), Valid: make([]bool, count*length), IsFirst: make([]bool, count*length),
	}
	for field := range s.store.Fields() - 2 {
		batch.Leaves = append(batch.Leaves, make([]byte, n*s.store.Field(field).Size))
	}
	err := s.buffer.Read(&replay.Query{Draw: true, Beta: 0.5, Gamma: 0.5, NStep: 3, Length: length}, batch)
	state, _ := s.buffer.State()
	leaves := bytes.Join(batch.Leaves, nil)
	batch.Leaves = nil
	return fmt.Sprint(err, *batch, state, s.store.Usage().Frames) + string(leaves)
}

type file []byte

func (f *file) WriteAt(data []byte, at int64) (int, error) { return copy((*f)[at:], data), nil }

// plan gives each field a column, and a buffer's link two.
func (s *subject) plan() (plan checkpoint.Plan) {
	for field := range s.store.Fields() {
		sizes := []int64{int64(s.store.Field(field).Size)}
		if s.buffer != nil && field == s.store.Fields()-1 {
			sizes = []int64{8, 1}
		}
		for _, size := range sizes {
			name := fmt.Sprint("c", len(plan.Columns))
			plan.Columns = append(plan.Columns, checkpoint.Column{Name: name, Field: field, DType: "U8", Shape: []int64{size}})
		}
	}
	return plan
}

func (s *subject) save(tb testing.TB) []byte {
	tb.Helper()
	var saved file
	job, err := checkpoint.Save(&saved, checkpoint.Subject{Store: s.store, Buffer: s.buffer}, s.plan())
	regiontest.Check(tb, err)
	saved = make(file, job.Size())
	regiontest.Check(tb, complete(job))
	return saved
}

func (s *subject) load(saved []byte) error {
	reader, err := safetensors.NewReader(bytes.NewReader(saved), int64(len(saved)))
	if err != nil {
		return err
	}
	job, err := checkpoint.Load(reader, checkpoint.Subject{Region: s.region, Store: s.store, Buffer: s.buffer})
	if err != nil {
		return err
	}
	defer s.region.Commit()
	return complete(job)
}

// complete pauses the job as often as it can be paused.
func complete(job *checkpoint.Job) error {
	for {
		if left, err := job.Advance(1); left == 0 {
			return err
		}
	}
}

func split(saved []byte) (header, data []byte) {
	end := 8 + binary.LittleEndian.Uint64(saved)
	return bytes.Clone(saved[8:end]), bytes.Clone(saved[end:])
}

// spansOf returns the data of each tensor that lies within it, by name and in file order.
func spansOf(header, data []byte) (byName map[string][]byte, inOrder [][]byte) {
	var entries map[string]safetensors.Tensor
	_ = json.Unmarshal(header, &entries) // what it could not read is left out
	delete(entries, "__metadata__")
	var places [][]int64
	byName = map[string][]byte{}
	for name, t := range entries {
		if start, end := t.Offsets[0], t.Offsets[1]; 0 <= start && start <= end && end <= int64(len(data)) {
			byName[name], places = data[start:end], append(places, t.Offsets[:])
		}
	}
	slices.SortFunc(places, slices.Compare)
	for _, place := range places {
		inOrder = append(inOrder, data[place[0]:place[1]])
	}
	return byName, inOrder
}

// seal is the reverse of split, with checksums that are right for whatever the two now hold.
func seal(header, data []byte) []byte {
	saved := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	_, spans := spansOf(header, data)
	var checksums []byte
	for _, span := range append(spans[:max(len(spans)-1, 0)], saved) {
		checksums = binary.LittleEndian.AppendUint32(checksums, crc32.ChecksumIEEE(span))
	}
	return slices.Concat(saved, data[:max(len(data)-len(checksums), 0)], checksums)
}
