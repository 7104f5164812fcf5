package replay_test

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

// onDisk returns two views of a buffer. On disk even a small read leaves a job, which has no helper
// and so copies nothing before its Wait.
func onDisk(t *testing.T, obs store.Field, compress bool) (*undoTest, *operations) {
	spec := replay.Spec{
		Capacity: 6, Rewards: 1, Sampler: byPriority, Compress: compress,
		Obs: []store.Field{obs}, Conversions: []*store.Conversion{nil},
	}
	u := newUndoTest(t, spec, 1)
	return u, &operations{spec: spec, random: u.random, screens: map[int64][]int{}}
}

type reading struct {
	job       *store.Job
	got, want *replay.Batch
}

func (u *undoTest) pick(v view) reading {
	regiontest.Check(u, v.Begin())
	r := reading{got: emptyBatch(1), want: emptyBatch(1)}
	query := &replay.Query{IDs: []int64{v.Store.Added - 1 - u.random.Int64N(v.Store.Size)}, NStep: 1}
	r.got.Leaves, r.want.Leaves = zeros(slices.Repeat(u.spec.Obs, 2), 1), zeros(slices.Repeat(u.spec.Obs, 2), 1)
	regiontest.Check(u, v.Read(query, r.want))
	var err error
	if r.job, err = v.Pick(query, r.got, store.Soon); err != nil {
		u.Fatal(err)
	}
	v.region.Commit()
	return r
}

func (r reading) check(t *testing.T) {
	t.Helper()
	if r.job != nil {
		regiontest.Check(t, r.job.Wait())
	}
	if !reflect.DeepEqual(r.got, r.want) {
		t.Fatal("the batch is not that of the moment of its pick")
	}
}

func TestAJobReadsStepsThatWereOverwrittenByWritersThatWereKilled(t *testing.T) {
	regiontest.Long(t)
	for _, compress := range []bool{false, true} {
		u, o := onDisk(t, store.Field{Size: 2 * 512, ItemSize: 1, Frames: 2}, compress)
		reader := u.open(regiontest.Shared(t, region.Join, u.files))
		var readings []reading
		for turn := range 3000 {
			for add := o.add("add", 0, 0, 1); killedAt(1+u.random.IntN(150), func() { add.run(u.view.Buffer, 0, 1) }); {
				u.takeOver()
			}
			if turn%7 == 0 {
				readings = append(readings, u.pick(reader))
			}
			if len(readings) > u.random.IntN(20) {
				at := u.random.IntN(len(readings))
				readings[at].check(t)
				readings = slices.Delete(readings, at, at+1)
			}
			if regiontest.Check(t, u.view.Begin()); turn%10 == 0 {
				regiontest.Check(t, u.view.Check())
			}
		}
		// Without reuse, the frames of 3,000 steps would take 1.6 MB.
		if heap := u.view.Store.Usage().Heap; heap > 300<<10 {
			t.Errorf("the heap has grown to %d bytes", heap)
		}
	}
}

func TestReadersPastTheLastTicketCopyAtOnce(t *testing.T) {
	u, o := onDisk(t, store.Field{Size: 2 * 16, ItemSize: 1, Frames: 2}, false)
	var readings []reading
	for i := range 70 {
		o.add("add", 0, 0, 2).run(u.view.Buffer, 0, 2)
		if readings = append(readings, u.pick(u.view)); (readings[i].job == nil) != (i >= 64) {
			t.Fatalf("reading %d has the job %v", i, readings[i].job)
		}
	}
	for _, r := range readings {
		r.check(t)
	}
}

func TestAStoppedReaderIsRevokedUnlessItIsTheWritersOwn(t *testing.T) {
	const size = 256 << 10
	u, _ := onDisk(t, store.Field{Size: size, ItemSize: 1, Frames: 1}, false)
	noise := rand.NewChaCha8([32]byte{})
	add := func(count int) {
		for range count {
			obs := make([]byte, size)
			_, _ = noise.Read(obs)
			regiontest.Check(t, u.view.Add(oneStep(obs, obs, 0, true), []int64{0}))
		}
	}
	add(6)
	own, other := u.pick(u.view), u.pick(u.other)
	add(600)
	own.check(t)
	if err := other.job.Wait(); !errors.Is(err, store.ErrRevoked) {
		t.Errorf("the other process's job ended with %v", err)
	}
	if heap := u.view.Store.Usage().Heap; heap > 70<<20 {
		t.Errorf("the readers have held back %d bytes", heap)
	}
}
