package replay_test

import (
	"math/rand/v2"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

// These are for profiling the engine alone.

const obsBytes, actionBytes, envs = 68, 24, 64

var usualPriorities = selector.Spec{Prioritized: true, Stratified: true, Alpha: 0.6, Eps: 1e-6}

// fullOfVectors also returns a function that adds a step from each environment.
func fullOfVectors(b *testing.B, how selector.Spec) (*replay.Buffer, func()) {
	buffer, err := replay.New(regiontest.New(b), replay.Spec{
		Capacity: 1_000_000, Rewards: 1, Sampler: how, Conversions: []*store.Conversion{nil},
		Obs:    []store.Field{{Size: obsBytes, ItemSize: 4, Frames: 1}},
		Extras: []store.Field{{Size: actionBytes, ItemSize: 4}},
	})
	regiontest.Check(b, err)
	values := [][]byte{make([]byte, envs*obsBytes), make([]byte, envs*obsBytes), make([]byte, envs*actionBytes), make([]byte, envs*4)}
	steps, ids := &replay.Steps{Values: values, Terminated: make([]bool, envs), Truncated: make([]bool, envs), StreamStride: 1}, make([]int64, envs)
	add := func() {
		values[0], values[1] = values[1], values[0]
		for env := range envs {
			*region.As[int32](values[0][env*obsBytes:]) = int32(buffer.Store.Added) + 1
		}
		regiontest.Check(b, buffer.Add(steps, ids))
	}
	for buffer.Store.Added < 2*buffer.Store.Capacity {
		add()
	}
	return buffer, add
}

func BenchmarkAddVector(b *testing.B) {
	_, add := fullOfVectors(b, selector.Spec{Replace: true})
	for b.Loop() {
		add()
	}
}

func BenchmarkSampleAndUpdate(b *testing.B) {
	for name, how := range map[string]selector.Spec{"uniform": {Replace: true}, "prioritized": usualPriorities} {
		b.Run(name, func(b *testing.B) {
			const count = 256
			buffer, _ := fullOfVectors(b, how)
			batch, errors := emptyBatch(count), make([]float64, count)
			batch.Leaves = [][]byte{make([]byte, count*obsBytes), make([]byte, count*obsBytes), make([]byte, count*actionBytes)}
			for b.Loop() {
				regiontest.Check(b, buffer.Read(&replay.Query{Draw: true, Beta: 0.4, Gamma: 0.9, NStep: 3}, batch))
				for i := range errors {
					errors[i] = rand.Float64()
				}
				_, err := buffer.UpdatePriorities(batch.IDs, errors)
				regiontest.Check(b, err)
			}
		})
	}
}
