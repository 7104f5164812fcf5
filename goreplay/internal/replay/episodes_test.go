package replay

import (
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

const listedStreams = 3

func listedBuffer(t *testing.T, capacity int64) *Buffer {
	t.Helper()
	b, err := New(regiontest.New(t), Spec{
		Capacity: capacity, Rewards: 1, Sampler: selector.Spec{Replace: true},
		Obs: []store.Field{{Size: 1, ItemSize: 1}}, Conversions: []*store.Conversion{nil},
	})
	regiontest.Check(t, err)
	t.Cleanup(b.Close)
	t.Cleanup(func() { regiontest.Check(t, b.Check()) })
	return b
}

// addInTurn gives the streams a step each in turn, so that an id tells its stream.
func addInTurn(t *testing.T, b *Buffer, ends bool) {
	t.Helper()
	regiontest.Check(t, b.Add(&Steps{
		Values: [][]byte{{0}, {0}, make([]byte, 4)}, Stream: b.Store.Added % listedStreams,
		Terminated: []bool{ends}, Truncated: []bool{false},
	}, make([]int64, 1)))
}

func setEnd(t *testing.T, b *Buffer, id int64, ends bool) {
	t.Helper()
	regiontest.Check(t, b.SetEnds([]int64{id}, []int64{id % listedStreams}, []bool{ends}, []bool{false}, []bool{true}))
}

func TestListsFollowEndsThatMove(t *testing.T) {
	for _, capacity := range []int64{1, 7, 200} {
		b, random := listedBuffer(t, capacity), rand.New(rand.NewPCG(uint64(capacity), 1))
		for round := range 500 {
			changes := 1 + random.IntN(12)
			if round%100 == 99 {
				changes = 5000 // more than the log holds
			}
			for range changes {
				if b.Store.Size == 0 || changes < 100 && random.IntN(2) == 0 {
					addInTurn(t, b, random.IntN(9) == 0)
				} else {
					setEnd(t, b, b.oldest()+random.Int64N(b.Store.Size), random.IntN(4) == 0)
				}
			}
			regiontest.Check(t, b.listEpisodes())
			for slot := range b.Store.Size {
				var linked []uint32
				first, steps := b.walkBack(slot, int(capacity), false)
				for ; first != ring.None; first = b.after(first, false) {
					linked = append(linked, uint32(b.Store.ID(first)))
				}
				if listed, position := b.episodeOf(slot); !slices.Equal(listed, linked) || position != steps-1 {
					t.Fatalf("capacity %d, round %d: slot %d is at %d in %v, not at %d in %v", capacity, round, slot, position, listed, steps-1, linked)
				}
			}
		}
	}
}

func TestAMovedEndListsOnlyItsOwnEpisodesAgain(t *testing.T) {
	const capacity, length = 3000, 10
	b := listedBuffer(t, capacity)
	for id := range capacity {
		addInTurn(t, b, id/listedStreams%length == length-1)
	}
	regiontest.Check(t, b.listEpisodes())
	for _, ends := range []bool{true, true, false} {
		// Listing an episode gives each of its steps a place, so the marks that are gone count the work.
		const mark = 1 << 20
		for slot := range b.Store.Size {
			*b.lists.place(slot) |= mark
		}
		setEnd(t, b, 1503, ends)
		regiontest.Check(t, b.listEpisodes())
		listed := 0
		for slot := range b.Store.Size {
			if *b.lists.place(slot)&mark == 0 {
				listed++
			}
		}
		if listed > length {
			t.Errorf("%d steps were listed again, and the episode has %d", listed, length)
		}
	}
}
