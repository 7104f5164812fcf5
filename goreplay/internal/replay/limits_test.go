package replay_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

func byteBuffer(t *testing.T, limit *replay.RateLimit) *replay.Buffer {
	t.Helper()
	b, err := replay.New(regiontest.New(t), replay.Spec{
		Capacity: 8, Rewards: 1, Sampler: selector.Spec{Replace: true}, RateLimit: limit,
		Obs: []store.Field{{Size: 1, ItemSize: 1}}, Conversions: []*store.Conversion{nil},
	})
	regiontest.Check(t, err)
	t.Cleanup(func() { regiontest.Check(t, b.Check()) })
	return b
}

func addBytes(b *replay.Buffer, count int, stream, stride int64, terminated bool) error {
	return b.Add(&replay.Steps{
		Values:     [][]byte{make([]byte, count), make([]byte, count), make([]byte, 4*count)},
		Terminated: slices.Repeat([]bool{terminated}, count), Truncated: make([]bool, count),
		Stream: stream, StreamStride: stride,
	}, make([]int64, count))
}

func drawBytes(b *replay.Buffer, count int) error {
	batch := emptyBatch(count)
	batch.Leaves = [][]byte{make([]byte, count), make([]byte, count)}
	return b.Read(&replay.Query{Draw: true, NStep: 1}, batch)
}

func TestARateLimitHoldsItsRatioAndNeverStopsBothSides(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, limit := range []replay.RateLimit{
		{SamplesPerInsert: 1, MinSize: 1},
		{SamplesPerInsert: 0.25, MinSize: 8, Slack: 0.5},
		{SamplesPerInsert: 32, MinSize: 3, Slack: 100},
	} {
		b := byteBuffer(t, &limit)
		var stored, sampled int64 // since the last Clear
		for range 3000 {
			lead := float64(max(stored-limit.MinSize, 0))*limit.SamplesPerInsert - float64(sampled)
			addWaits := stored >= limit.MinSize && lead > limit.Slack
			drawWaits := stored < limit.MinSize || -lead > limit.Slack
			count, added := 1+random.IntN(1<<random.IntN(7)), b.Store.Added
			before, _ := b.State()
			var err error
			waits := addWaits
			switch pick := random.IntN(200); {
			case pick == 0:
				b.Clear()
				stored, sampled, waits = 0, 0, false
			case pick < 100:
				err = addBytes(b, count, 0, 0, false)
				stored += b.Store.Added - added
			default:
				if err, waits = drawBytes(b, count), drawWaits; err == nil {
					sampled += int64(count)
				}
			}
			if addWaits && drawWaits || errors.Is(err, fault.ErrWait) != waits || (err != nil) != waits {
				t.Fatalf("%+v, with %d stored and %d sampled: %v", limit, stored, sampled, err)
			}
			after, _ := b.State()
			if waits && (after.Counts != before.Counts || !slices.Equal(after.Generator, before.Generator) || b.Store.Added != added) {
				t.Fatalf("a call that was held back changed %+v to %+v", before, after)
			}
		}
	}
}

func TestStreamsPastTheLimitAreRefusedUntilSomeFinish(t *testing.T) {
	regiontest.Long(t)
	b := byteBuffer(t, nil)
	regiontest.Check(t, addBytes(b, replay.MaxStreams-1, 0, 1, false))
	refused := func(count int, first int64) {
		t.Helper()
		added := b.Store.Added
		if err := addBytes(b, count, first, 1, false); !errors.Is(err, fault.ErrValue) || b.Store.Added != added {
			t.Fatalf("got %v, and %d more steps", err, b.Store.Added-added)
		}
	}
	refused(2, replay.MaxStreams)
	regiontest.Check(t, addBytes(b, 2, replay.MaxStreams-2, 1, false)) // one of them is known
	refused(1, replay.MaxStreams)
	regiontest.Check(t, addBytes(b, 1, 0, 1, true))
	refused(1, replay.MaxStreams) // stream 0 has ended, but its step is still stored
	regiontest.Check(t, addBytes(b, 8, 1, 0, false))
	regiontest.Check(t, addBytes(b, 1, replay.MaxStreams, 1, false))
}

func TestAtTheLimitEachNewStreamTakesThePlaceOfAFinishedOne(t *testing.T) {
	regiontest.Long(t)
	b := byteBuffer(t, nil)
	unfinished := replay.MaxStreams - b.Store.Capacity - 1
	regiontest.Check(t, addBytes(b, int(unfinished), 0, 1, false))
	// If each of these swept the table, they would take an hour.
	for episode := range int64(150_000) {
		regiontest.Check(t, addBytes(b, 1, replay.MaxStreams+episode, 0, true))
	}
	last := int64(replay.MaxStreams + 150_000 - 1)
	if !b.Knows(0) || !b.Knows(unfinished-1) || !b.Knows(last-b.Store.Capacity+1) || b.Knows(last-b.Store.Capacity-1) {
		t.Error("the wrong streams were dropped")
	}
}
