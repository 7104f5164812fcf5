package replay_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

// A shared buffer adds each step by itself, so it shows what a private one's runs must come to.
func TestRunsStoreWhatSingleStepsDo(t *testing.T) {
	regiontest.Long(t)
	lone, stack := store.Field{Size: 32, ItemSize: 1, Frames: 1}, store.Field{Size: 3 * 16, ItemSize: 1, Frames: 3}
	floats := store.Field{Size: 2 * 256, ItemSize: 4, Float: true, Frames: 2}
	for seed, spec := range []replay.Spec{
		{Capacity: 700, Obs: []store.Field{lone}},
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
			regiontest.Check(t, u.view.Add(steps, alone))
			regiontest.Check(t, u.twin.Add(steps, inRuns))
			if !slices.Equal(alone, inRuns) || !bytes.Equal(u.steps(u.view.Buffer), u.steps(u.twin)) {
				t.Fatalf("spec %d: the buffers differ after call %d", seed, call)
			}
			if call == 100 {
				u.view.Clear()
				u.twin.Clear()
			}
		}
	}
}

// manySteps mostly follow their streams. One in 30 differs from that in one byte of one frame.
func (o *operations) manySteps() (*replay.Steps, int) {
	random := o.random
	count := 1 + random.IntN(1<<random.IntN(9))
	steps := &replay.Steps{Stream: random.Int64N(3), StreamStride: random.Int64N(2), Values: make([][]byte, 2*len(o.spec.Obs)+3)}
	for i := range count {
		stream := steps.Stream + int64(i)*steps.StreamStride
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
