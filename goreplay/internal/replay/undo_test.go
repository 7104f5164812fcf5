package replay_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/checkpoint"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

var byPriority = selector.Spec{Prioritized: true, Stratified: true, Alpha: 1}

// The buffers to interrupt. The test gives each its plain fields, reward and conversions.
var undoSpecs = map[string]replay.Spec{
	"stacks": {
		Capacity: 11, Sampler: byPriority,
		Obs: []store.Field{{Size: 3 * 16, ItemSize: 1, Frames: 3}},
	},
	"history under a rate limit": {
		Capacity: 20, Sampler: selector.Spec{Replace: true}, History: 2, RepeatPadding: true,
		Obs:       []store.Field{{Size: 2 * 16, ItemSize: 1, Frames: 2}},
		RateLimit: &replay.RateLimit{SamplesPerInsert: 1.5, MinSize: 2, Slack: 1e9},
	},
	"with a limit on draws": {
		Capacity: 13, Sampler: byPriority, MaxDraws: 2,
		Obs: []store.Field{{Size: 2 * 16, ItemSize: 1, Frames: 2}},
	},
	"compressed stacks": {
		Capacity: 7, Sampler: byPriority, Compress: true,
		Obs: []store.Field{{Size: 2 * 512, ItemSize: 1, Frames: 2}},
	},
	"vectors": {
		Capacity: 13, Sampler: byPriority,
		Obs: []store.Field{{Size: 33, ItemSize: 1, Chained: true}, {Size: 2, ItemSize: 1}},
	},
	"vectors beside a stack": {
		Capacity: 6, Sampler: byPriority,
		Obs: []store.Field{{Size: 2 * 16, ItemSize: 1, Frames: 2}, {Size: 9, ItemSize: 1, Chained: true}},
	},
	"varying values": {
		Capacity: 5, Sampler: byPriority, History: 2,
		Obs: []store.Field{{Size: 2 * 8, ItemSize: 8, Frames: 2, Varying: true}},
	},
	"floats, a lone frame and a scalar": {
		Capacity: 3, Sampler: byPriority,
		Obs: []store.Field{
			{Size: 2 * 256, ItemSize: 4, Float: true, Frames: 2, Interleaved: true},
			{Size: 32, ItemSize: 1, Frames: 1},
			{Size: 2, ItemSize: 1},
		},
	},
}

// TestAKillAtAnyNoteLeavesWholeSteps cuts each operation short at its first note or commit, then at
// its second, and so on until it completes. A private twin shows what each recovery must find.
func TestAKillAtAnyNoteLeavesWholeSteps(t *testing.T) {
	regiontest.Long(t)
	for seed, name := range slices.Sorted(maps.Keys(undoSpecs)) {
		t.Run(name, func(t *testing.T) {
			spec := undoSpecs[name]
			spec.Rewards, spec.Extras = 1, []store.Field{{Size: 3, ItemSize: 1}, {Size: 8, ItemSize: 8}}
			if spec.Obs[0].Varying {
				spec.Extras[1].Frames, spec.Extras[1].Varying = 1, true
			}
			spec.Conversions = make([]*store.Conversion, len(spec.Obs))
			u := newUndoTest(t, spec, uint64(seed))
			operations := &operations{spec: spec, random: u.random, twin: u.twin, screens: map[int64][]int{}}
			patches := int64(0)
			for count := 1; count <= 260; count++ {
				if count == 20 || count == 30 || count == 250 { // rarely, or no sweep would come
					u.perform(clearing)
				}
				u.perform(operations.next())
				if spec.Compress {
					patches += u.view.Store.Pool(0).Tally(frames.Kind{Form: frames.Patch}).Frames
				}
			}
			if spec.Compress && patches < 260 {
				t.Errorf("only %d patches were seen", patches)
			}
			u.perform(clearing)
			if u.partial == 0 || u.sweeps == 0 {
				t.Errorf("%d kills kept a prefix; %d sweeps", u.partial, u.sweeps)
			}
		})
	}
}

// The sweep that makes room for one more stream frees frames, which the step then fills.
func TestAKillAtTheLimitOfStreamsSpoilsNoTail(t *testing.T) {
	regiontest.Long(t)
	u := newUndoTest(t, replay.Spec{
		Capacity: 1, Rewards: 1, Obs: []store.Field{{Size: 1, ItemSize: 1, Frames: 1}}, Conversions: []*store.Conversion{nil},
	}, 0)
	regiontest.Check(t, u.view.Add(oneStep([]byte{7}, []byte{7}, 0, false), []int64{0}))
	regiontest.Check(t, addBytes(u.view.Buffer, replay.MaxStreams-1, 1, 1, false))
	u.view.EndEpisode(0)
	u.view.region.Commit()
	step := oneStep([]byte{8}, []byte{9}, replay.MaxStreams, false)
	for at := 1; killedAt(at, func() { regiontest.Check(t, u.view.Add(step, []int64{0})) }); at++ {
		u.takeOver()
		for s := range u.view.Streams() {
			if s.Number == 0 && u.view.Store.Pool(0).Stored(u.view.Store.Refs(u.view.Tail(s), 0)[0])[0] != 7 {
				t.Fatalf("a kill at note %d brought back a stream without its frame", at)
			}
		}
	}
}

type view struct {
	*replay.Buffer
	region *region.Region
}

type undoTest struct {
	*testing.T
	spec            replay.Spec
	random          *rand.Rand
	files           *region.Files
	view, other     view
	twin            *replay.Buffer
	partial, sweeps int
}

func newUndoTest(t *testing.T, spec replay.Spec, seed uint64) *undoTest {
	u := &undoTest{T: t, spec: spec, random: rand.New(rand.NewPCG(seed, 5)), files: regiontest.Files(t, seed%2 == 1)}
	u.view = u.open(regiontest.Shared(t, region.Create, u.files))
	u.other = u.open(regiontest.Shared(t, region.Join, u.files))
	u.twin = u.open(regiontest.New(t)).Buffer
	return u
}

func (u *undoTest) open(r *region.Region) view {
	b, err := replay.New(r, u.spec)
	regiontest.Check(u, err)
	return view{b, r}
}

func (u *undoTest) perform(op operation) {
	want, streams := u.steps(u.twin), u.streams()
	for done, at := 0, 1; done < op.parts; at++ {
		var result string
		if !killedAt(at, func() { result = op.run(u.view.Buffer, done, op.parts); u.view.region.Commit() }) {
			if expected := op.run(u.twin, done, op.parts); result != expected {
				u.Fatalf("%s gave %s, not %s", op.name, result, expected)
			}
			if got := u.steps(u.view.Buffer); !bytes.Equal(got, u.steps(u.twin)) {
				u.Fatalf("the buffers differ after a whole %s", op.name)
			} else if at == 1 && !bytes.Equal(got, want) {
				u.Fatalf("%s changed the buffer with no note", op.name)
			}
			break
		}
		u.takeOver()
		kept := 0
		for got := u.steps(u.view.Buffer); !bytes.Equal(got, want); kept++ {
			if done+kept == op.parts {
				u.Fatalf("a kill at note %d of %s left no whole prefix of it", at, op.name)
			}
			op.run(u.twin, done+kept, done+kept+1)
			want = u.steps(u.twin)
		}
		if done += kept; kept > 0 && done < op.parts {
			u.partial++
			at = u.random.IntN(at)
		}
		// A repeat can cover up what an undo has missed, so something else comes next at times.
		if op.name != clearing.name && u.random.IntN(400) == 0 {
			break
		}
	}
	if op.name != clearing.name && u.streams() < streams {
		u.sweeps++
	}
}

func (u *undoTest) streams() int {
	state, err := u.twin.State()
	regiontest.Check(u, err)
	return state.Streams
}

// takeOver recovers through other views, which are killed in their turn at each note or commit.
func (u *undoTest) takeOver() {
	if u.random.IntN(200) == 0 {
		u.other = u.open(regiontest.Shared(u, region.Join, u.files))
	}
	for at := 1; ; at++ {
		u.view, u.other = u.other, u.view
		if !killedAt(at, func() { regiontest.Check(u, u.view.Begin()) }) {
			return
		}
	}
}

type kill struct{}

func killedAt(note int, run func()) (killed bool) {
	region.Interrupt = func() {
		if note--; note == 0 {
			panic(kill{})
		}
	}
	defer func() {
		region.Interrupt = nil
		if cause := recover(); cause != nil {
			if _, killed = cause.(kill); !killed {
				panic(cause)
			}
		}
	}()
	run()
	return false
}

type memoryFile []byte

func (f *memoryFile) WriteAt(data []byte, offset int64) (int, error) {
	*f = append(*f, make([]byte, max(int(offset)+len(data)-len(*f), 0))...)
	return copy((*f)[offset:], data), nil
}

// steps is a checkpoint of a buffer that has passed its Check, which also finds any leak.
func (u *undoTest) steps(b *replay.Buffer) []byte {
	var plan checkpoint.Plan
	for field := range b.Store.Fields() {
		shape := []int64{int64(b.Store.Field(field).Size)}
		plan.Columns = append(plan.Columns, checkpoint.Column{Name: fmt.Sprint(field), Field: field, DType: "U8", Shape: shape})
	}
	var file memoryFile
	job, err := checkpoint.Save(&file, checkpoint.Subject{Store: b.Store, Buffer: b}, plan)
	regiontest.Check(u, err)
	_, err = job.Advance(1 << 40)
	regiontest.Check(u, err)
	regiontest.Check(u, b.Check())
	return file
}
