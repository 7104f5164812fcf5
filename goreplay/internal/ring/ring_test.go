package ring

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region/regiontest"
)

func TestIDsAgainstAModel(t *testing.T) {
	for _, capacity := range []int64{1, 2, 7} {
		r, err := New(regiontest.New(t), capacity, 1)
		regiontest.Check(t, err)
		random, live := rand.New(rand.NewPCG(1, 1)), []int64{}
		for next := range int64(200) {
			if random.IntN(25) == 0 {
				r.Rewind()
				live = nil
			}
			r.Row(r.Head)[0] = byte(next)
			if id := r.Advance(1); id != next {
				t.Fatalf("row %d got id %d", next, id)
			}
			live = append(live, next)
			live = live[max(len(live)-int(capacity), 0):]
			for id := int64(-2); id < next+10; id++ {
				slot := r.Slot(id)
				if (slot != None) != slices.Contains(live, id) ||
					slot != None && (slot >= r.Size || r.Row(slot)[0] != byte(id) || r.ID(slot) != id) {
					t.Fatalf("at %+v, id %d has slot %d", *r.Cursor, id, slot)
				}
			}
			regiontest.Check(t, r.Seek(*r.Cursor))
		}
	}
}

func TestSeekRefusesACursorThatDoesNotFit(t *testing.T) {
	r, err := New(regiontest.New(t), 4, 1)
	regiontest.Check(t, err)
	for range 4 {
		r.Advance(1)
	}
	before := *r.Cursor
	for _, to := range []Cursor{{4, 4, 0, 3}, {9, 5, 1, 4}, {3, 4, 0, 4}, {9, 4, 4, 4}, {9, 4, -1, 4}, {9, 2, 1, 4}, {1<<63 - 1, 4, 0, 4}} {
		if err := r.Seek(to); !errors.Is(err, fault.ErrValue) || *r.Cursor != before {
			t.Errorf("Seek(%+v) gave %v", to, err)
		}
	}
}

func TestNewRefusesImpossibleSizes(t *testing.T) {
	for capacity, width := range map[int64]int{0: 1, -1: 1, MaxCapacity + 1: 1, 1: 1 << 31} {
		if _, err := New(regiontest.New(t), capacity, width); !errors.Is(err, fault.ErrValue) {
			t.Errorf("%d rows of %d bytes gave %v", capacity, width, err)
		}
	}
}
