package replay_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

// The calls are large enough for helpers. One stack in ten departs from a slide, by one byte of any frame.
func TestStacksOfManyStreamsComeBackAsTheyWereAdded(t *testing.T) {
	addStacks(t, 280, store.Field{Size: 3 * 1500, ItemSize: 1, Frames: 3}, store.Field{Size: 2 * 130, ItemSize: 1, Frames: 2})
	addStacks(t, 100, store.Field{Size: 3 * 4100, ItemSize: 1, Frames: 3}) // these are read by copyTwins
}

func addStacks(t *testing.T, streams int, fields ...store.Field) {
	t.Helper()
	leaves := len(fields)
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	noise := func(size int) []byte {
		value := make([]byte, size)
		_, _ = source.Read(value)
		return value
	}
	spec := replay.Spec{Capacity: int64(streams + 20), Rewards: 1, Sampler: byPriority, Obs: fields, Conversions: make([]*store.Conversion, leaves)}
	u := newUndoTest(t, spec, 0)
	last := map[[2]int][]byte{} // by stream and leaf
	for call := range 12 {
		// Later calls end on streams that are new.
		first := max(call-8, 0) * 10
		steps := &replay.Steps{Stream: int64(first), StreamStride: 1, Terminated: make([]bool, streams), Where: flags(random, streams, 0.95)}
		steps.Values = append(make([][]byte, 2*leaves), make([]byte, 4*streams))
		kept := make([][]byte, 2*leaves)
		for i := range streams {
			for leaf, field := range fields {
				key, frame := [2]int{first + i, leaf}, field.Size/field.Frames
				obs := slices.Clone(last[key])
				if obs == nil {
					obs = noise(field.Size)
				}
				next := slices.Concat(obs[frame:], noise(frame))
				if random.IntN(10) == 0 {
					[][]byte{obs, next}[random.IntN(2)][random.IntN(field.Size)]++
				}
				for at, value := range map[int][]byte{leaf: next, leaves + leaf: obs} {
					if steps.Values[at] = append(steps.Values[at], value...); steps.Where[i] {
						last[key], kept[at] = next, append(kept[at], value...)
					}
				}
			}
		}
		ids := make([]int64, streams)
		for i := range streams {
			regiontest.Check(t, u.twin.Add(stepOf(steps, i, streams), ids[:1]))
		}
		regiontest.Check(t, u.view.Add(steps, ids))
		ids = slices.DeleteFunc(ids, func(id int64) bool { return id < 0 })
		batch := emptyBatch(len(ids))
		batch.Leaves = zeros(slices.Concat(fields, fields), len(ids))
		regiontest.Check(t, u.view.Read(&replay.Query{IDs: ids, NStep: 1}, batch))
		if !slices.EqualFunc(batch.Leaves, kept, bytes.Equal) {
			t.Fatalf("the steps of call %d have changed", call)
		}
		if !bytes.Equal(u.steps(u.view.Buffer), u.steps(u.twin)) {
			t.Fatalf("call %d has stored what single steps would not", call)
		}
	}
}
