package replay_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

const (
	frameSize = 5
	depth     = 3
	nStep     = 3
)

func stackingBuffer(t *testing.T, capacity int64, how selector.Spec) *replay.Buffer {
	t.Helper()
	b, err := replay.New(regiontest.New(t), replay.Spec{
		Capacity: capacity, Rewards: 1, History: depth, Sampler: how,
		Obs:         []store.Field{{Size: depth * frameSize, ItemSize: 1, Frames: depth}},
		Conversions: []*store.Conversion{nil},
	})
	regiontest.Check(t, err)
	t.Cleanup(func() { regiontest.Check(t, b.Check()) })
	return b
}

func emptyBatch(count int) *replay.Batch {
	return &replay.Batch{
		Weights: make([]float32, count), IDs: make([]int64, count), Reward: make([]float32, count),
		Discount: make([]float32, count), Terminated: make([]bool, count), Truncated: make([]bool, count),
		Leaves: [][]byte{make([]byte, count*depth*frameSize), make([]byte, count*depth*frameSize)},
	}
}

// oneStep has a reward of 1.
func oneStep(obs, next []byte, stream int64, terminated bool) *replay.Steps {
	one := make([]byte, 4)
	one[2], one[3] = 0x80, 0x3F
	return &replay.Steps{Values: [][]byte{next, obs, one}, Stream: stream, Terminated: []bool{terminated}, Truncated: []bool{false}}
}

// modelStep keeps whole stacks, and shares nothing.
type modelStep struct {
	obs, next             []byte
	terminated, truncated bool
	after                 *modelStep
}

func TestSimulation(t *testing.T) {
	for _, capacity := range []int64{1, 4, 50} {
		b, random := stackingBuffer(t, capacity, selector.Spec{Replace: true}), rand.New(rand.NewPCG(uint64(capacity), 2))
		frame := func() []byte { return bytes.Repeat([]byte{byte(random.IntN(30))}, frameSize) }
		open, batch := map[int64]*modelStep{}, emptyBatch(4)
		var steps []*modelStep
		for id := range int64(3000) {
			// Many streams come once and end, so that the table is swept.
			stream, terminated := random.Int64N(3), random.IntN(10) == 0
			if random.IntN(5) == 0 {
				stream, terminated = 100+id, true
			}
			last, obs, next := open[stream], frame(), frame()
			if last != nil && random.IntN(10) > 0 {
				obs = last.next[(depth-1)*frameSize:]
			}
			step := &modelStep{obs: append(make([]byte, (depth-1)*frameSize), obs...), terminated: terminated}
			if last != nil && bytes.HasSuffix(last.next, obs) {
				step.obs, last.after = last.next, step
			}
			step.next = slices.Concat(step.obs[frameSize:], next)

			stack := [][]byte{make([]byte, depth*frameSize)}
			regiontest.Check(t, b.History([]int64{stream}, replay.Own{}, [][]byte{obs}, stack))
			if !bytes.Equal(stack[0], step.obs) {
				t.Fatalf("step %d: the history is %v, not %v", id, stack[0], step.obs)
			}
			regiontest.Check(t, b.Add(oneStep(obs, next, stream, terminated), []int64{0}))
			steps, open[stream] = append(steps, step), step
			if step.truncated = !terminated && random.IntN(20) == 0; step.truncated || terminated {
				b.EndEpisode(stream)
				delete(open, stream)
			}
			regiontest.Check(t, b.Read(&replay.Query{Draw: true, Gamma: 0.5, NStep: nStep}, batch))
			checkWindows(t, batch, steps, capacity)
		}
		if state, err := b.State(); err != nil || state.Streams > 128 {
			t.Errorf("%d streams are kept; %v", state.Streams, err)
		}
		regiontest.Check(t, b.Check())
		b.Clear()
	}
}

func checkWindows(t *testing.T, batch *replay.Batch, steps []*modelStep, capacity int64) {
	t.Helper()
	for i, id := range batch.IDs {
		last, reward, discount := steps[id], float32(1), float32(0.5)
		for k := 1; k < nStep && last.after != nil; k++ {
			last, reward, discount = last.after, reward+discount, discount/2
		}
		if last.terminated {
			discount = 0
		}
		at := i * depth * frameSize
		if id < int64(len(steps))-capacity || batch.Reward[i] != reward || batch.Discount[i] != discount ||
			batch.Terminated[i] != last.terminated || batch.Truncated[i] != last.truncated ||
			!bytes.HasPrefix(batch.Leaves[0][at:], last.next) || !bytes.HasPrefix(batch.Leaves[1][at:], steps[id].obs) {
			t.Fatalf("capacity %d, %d added: entry %d of %+v is wrong", capacity, len(steps), i, batch)
		}
	}
}

func TestAFullBufferAllocatesNothing(t *testing.T) {
	for _, how := range []selector.Spec{{Replace: true}, {}, {Prioritized: true, Stratified: true, Alpha: 0.6, Eps: 1}} {
		b, batch := stackingBuffer(t, 20, how), emptyBatch(8)
		obs, next, ids, errors := make([]byte, frameSize), make([]byte, frameSize), []int64{0}, make([]float64, 8)
		step, query := oneStep(obs, next, 0, false), &replay.Query{Draw: true, Beta: 0.4, Gamma: 0.5, NStep: nStep}
		cycles := func() {
			for range 50 {
				obs[0], next[0] = next[0], next[0]+1
				regiontest.Check(t, b.Add(step, ids))
				if b.Store.Size >= 8 {
					regiontest.Check(t, b.Read(query, batch))
					_, err := b.UpdatePriorities(batch.IDs, errors)
					regiontest.Check(t, err)
				}
			}
		}
		cycles()
		usage := b.Store.Usage()
		if allocations := testing.AllocsPerRun(5, cycles); allocations != 0 || b.Store.Usage() != usage {
			t.Errorf("%+v: %g allocations, and %+v became %+v", how, allocations, usage, b.Store.Usage())
		}
	}
}
