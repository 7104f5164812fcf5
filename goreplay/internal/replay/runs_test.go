package replay_test

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

func TestRunsStoreWhatSingleStepsDo(t *testing.T) {
	regiontest.Long(t)
	lone, stack := store.Field{Size: 32, ItemSize: 1, Frames: 1}, store.Field{Size: 3 * 16, ItemSize: 1, Frames: 3}
	floats := store.Field{Size: 2 * 256, ItemSize: 4, Float: true, Frames: 2}
	vector := store.Field{Size: 33, ItemSize: 1, Chained: true}
	for seed, spec := range []replay.Spec{
		{Capacity: 700, Obs: []store.Field{lone}},
		{Capacity: 700, Obs: []store.Field{vector}, RateLimit: &replay.RateLimit{SamplesPerInsert: 0.1, MinSize: 300, Slack: 1e9}},
		{Capacity: 1, Obs: []store.Field{vector}},
		{Capacity: 40, Obs: []store.Field{vector, {Size: 5, ItemSize: 1}, {Size: 9, ItemSize: 1, Chained: true}}},
		{Capacity: 90, Obs: []store.Field{vector, stack, vector}},
		{Capacity: 60, Obs: []store.Field{{Size: 2 * 512, ItemSize: 1, Frames: 2, Interleaved: true}}, Compress: true},
		{Capacity: 1, Obs: []store.Field{lone}},
		{Capacity: 5, Obs: []store.Field{lone, lone, {Size: 5, ItemSize: 1}}},
		{Capacity: 150, Obs: []store.Field{stack, {Size: 0, ItemSize: 1}}},
		{Capacity: 90, Obs: []store.Field{floats, lone}},
		{Capacity: 200, Obs: []store.Field{stack}, History: 3, RepeatPadding: true},
		{Capacity: 200, Obs: []store.Field{lone}, History: 1},
	} {
		spec.Rewards, spec.Sampler, spec.Conversions = 1, byPriority, make([]*store.Conversion, len(spec.Obs))
		spec.Extras = []store.Field{{Size: 3, ItemSize: 1}, {Size: 20, ItemSize: 4}}
		u := newUndoTest(t, spec, uint64(seed))
		o := &operations{spec: spec, random: u.random, screens: map[int64][]int{}}
		for call := range 150 {
			steps, count := o.manySteps()
			alone, inRuns := make([]int64, count), make([]int64, count)
			single, whole := u.view.Buffer, u.twin
			if call%2 == 0 {
				single, whole = whole, single
			}
			for i := range count {
				regiontest.Check(t, single.Add(stepOf(steps, i, count), alone[i:][:1]))
			}
			regiontest.Check(t, whole.Add(steps, inRuns))
			// A run frees frames later, so it may share one that a single step packs anew, in other bytes.
			alike := bytes.Equal(u.steps(single), u.steps(whole)) || spec.Compress && reflect.DeepEqual(u.readAll(single), u.readAll(whole))
			if !slices.Equal(alone, inRuns) || !alike {
				t.Fatalf("spec %d: the buffers differ after call %d", seed, call)
			}
			if call == 100 {
				u.view.Clear()
				u.twin.Clear()
			}
		}
	}
}

func (u *undoTest) readAll(b *replay.Buffer) *replay.Batch {
	query, batch := &replay.Query{NStep: nStep, Gamma: 0.5}, emptyBatch(int(b.Store.Size))
	for id := b.Store.Added - b.Store.Size; id < b.Store.Added; id++ {
		query.IDs = append(query.IDs, id)
	}
	batch.Leaves = zeros(slices.Concat(u.spec.Obs, u.spec.Obs, u.spec.Extras), len(query.IDs))
	regiontest.Check(u, b.Read(query, batch))
	return batch
}

func stepOf(steps *replay.Steps, i, count int) *replay.Steps {
	one := &replay.Steps{
		Stream: steps.Stream + int64(i)*steps.StreamStride, Terminated: entry(steps.Terminated, i, count),
		Truncated: entry(steps.Truncated, i, count), Where: entry(steps.Where, i, count), Errors: entry(steps.Errors, i, count),
	}
	if len(steps.Streams) > 0 {
		one.Stream = steps.Streams[i]
	}
	for _, column := range steps.Values {
		one.Values = append(one.Values, entry(column, i, count))
	}
	return one
}

func entry[T any](column []T, i, count int) []T {
	return column[i*len(column)/count:][:len(column)/count]
}

// manySteps mostly follow their streams. One in 30 differs from that in one byte of one frame.
func (o *operations) manySteps() (*replay.Steps, int) {
	random := o.random
	count := 1 + random.IntN(1<<random.IntN(9))
	steps := &replay.Steps{Stream: random.Int64N(3), StreamStride: random.Int64N(2), Values: make([][]byte, 2*len(o.spec.Obs)+3)}
	listed, stream := random.IntN(3) == 0, steps.Stream
	for i := range count {
		if !listed {
			stream = steps.Stream + int64(i)*steps.StreamStride
		} else {
			if steps.StreamStride == 1 || random.IntN(5) == 0 {
				stream = random.Int64N(12)
			}
			steps.Streams = append(steps.Streams, stream)
		}
		before := o.screens[stream]
		if before == nil {
			before = o.screen(stream)
		}
		after := append(slices.Clone(before[1:]), random.IntN(60))
		row := slices.Concat(o.observation(after), o.observation(before))
		if leaf := row[random.IntN(len(row))]; random.IntN(30) == 0 && len(leaf) > 0 {
			leaf[random.IntN(len(leaf))]++
		}
		for field, value := range append(row, o.extra(0), o.extra(1), region.BytesOf([]float32{random.Float32()})) {
			steps.Values[field] = append(steps.Values[field], value...)
		}
		o.screens[stream] = after
	}
	steps.Terminated = flags(random, count, 0.03)
	if random.IntN(2) == 0 {
		steps.Truncated = flags(random, count, 0.03)
	}
	if random.IntN(4) == 0 {
		steps.Where = flags(random, count, 0.9)
	}
	if random.IntN(2) == 0 {
		steps.Errors = o.errors(count)
	}
	return steps, count
}

func flags(random *rand.Rand, count int, chance float64) (flags []bool) {
	for range count {
		flags = append(flags, random.Float64() < chance)
	}
	return flags
}

// A run hashes its frames ahead. Environments then write other frames to the same memory.
func TestEqualFramesAreSharedWhenTheCallerReusesItsMemory(t *testing.T) {
	const size, streams = 512, 40
	spec := replay.Spec{Capacity: 300, Rewards: 1, Sampler: byPriority, Obs: []store.Field{{Size: size, ItemSize: 1, Frames: 1}}, Conversions: []*store.Conversion{nil}}
	b, source := newUndoTest(t, spec, 0).twin, rand.NewChaCha8([32]byte{})
	next := make([]byte, streams*size)
	steps := &replay.Steps{StreamStride: 1, Terminated: make([]bool, streams), Values: [][]byte{next, make([]byte, len(next)), make([]byte, 4*streams)}}
	_, _ = source.Read(next)
	regiontest.Check(t, b.Add(steps, make([]int64, streams)))
	live := b.Store.Pool(0).Live()
	copy(steps.Values[1], next)
	copy(next[size:], next)
	for i := range streams {
		regiontest.Check(t, b.Add(stepOf(steps, i, streams), make([]int64, 1)))
	}
	if got := b.Store.Pool(0).Live(); got != live {
		t.Errorf("%d frames became %d, though none was new", live, got)
	}
}
