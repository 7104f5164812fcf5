package selector

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/ring"
)

// filled leaves slots empty, which no draw may find.
func filled(t *testing.T, spec Spec, priorities ...float64) (*Sampler, Population) {
	t.Helper()
	r := regiontest.New(t)
	rows, err := ring.New(r, 20, 1)
	regiontest.Check(t, err)
	from := Population{Ring: rows}
	if spec.Prioritized {
		from.Priorities, err = NewPriorities(r, rows, 0)
		regiontest.Check(t, err)
	}
	for _, priority := range priorities {
		from.Priorities.Put(rows.Head, priority)
		rows.Advance(1)
	}
	s, err := New(r, spec)
	regiontest.Check(t, err)
	s.Mix(1)
	return s, from
}

func draw(t *testing.T, s *Sampler, from Population, count int) ([]int64, []float32) {
	t.Helper()
	slots, weights := make([]int64, count), make([]float32, count)
	regiontest.Check(t, s.Draw(from, 0.5, slots, weights))
	return slots, weights
}

func TestEveryPlaceInABatchIsAFairSample(t *testing.T) {
	const batches = 10_000
	even, uneven := []float64{2, 2, 2, 2, 2}, []float64{1, 0, 4, 2, 0, 3, 0}
	for spec, priorities := range map[Spec][]float64{
		{}: even, {Replace: true}: even, {Prioritized: true}: uneven, {Prioritized: true, Stratified: true}: uneven,
	} {
		s, from := filled(t, spec, priorities...)
		var counts [3][20]float64
		for range batches {
			slots, _ := draw(t, s, from, len(counts))
			for place, slot := range slots {
				counts[place][slot]++
			}
		}
		var shares [20]float64
		copy(shares[:], priorities)
		for place := range counts {
			for slot, count := range counts[place] {
				if want := batches * shares[slot] / 10; math.Abs(count-want) > 4*math.Sqrt(want) {
					t.Errorf("%+v: slot %d came %g times at place %d, not about %g", spec, slot, count, place, want)
				}
			}
		}
	}
}

func TestDrawsThatCoverTheBuffer(t *testing.T) {
	for _, spec := range []Spec{{}, {Prioritized: true, Stratified: true}} {
		s, from := filled(t, spec, 1, 1, 1, 1, 1, 1)
		for range 100 {
			slots, weights := draw(t, s, from, 6)
			if slices.Sort(slots); !slices.Equal(slots, []int64{0, 1, 2, 3, 4, 5}) || slices.Min(weights) != 1 {
				t.Fatalf("%+v drew %v with weights %v", spec, slots, weights)
			}
		}
	}
}

func TestWeights(t *testing.T) {
	priorities := []float64{0, 1.0 / (1 << 40), 4, 16}
	for byBuffer, want := range map[bool][]float32{false: {2: 1, 3: 0.5}, true: {2: 1.0 / (1 << 21), 3: 1.0 / (1 << 22)}} {
		s, from := filled(t, Spec{Prioritized: true, WeighByBuffer: byBuffer}, priorities...)
		slots, weights := draw(t, s, from, 100)
		for i, slot := range slots {
			if weights[i] != want[slot] {
				t.Fatalf("by buffer %t: slot %d weighs %g, not %g", byBuffer, slot, weights[i], want[slot])
			}
		}
	}
}

func TestARefusedDrawLeavesTheGenerator(t *testing.T) {
	for spec, priorities := range map[Spec][]float64{{Replace: true}: nil, {}: {1}, {Prioritized: true}: {0, 0}} {
		s, from := filled(t, spec, priorities...)
		before := *s.Generator
		if err := s.Draw(from, 1, make([]int64, 2), make([]float32, 2)); !errors.Is(err, fault.ErrValue) || *s.Generator != before {
			t.Errorf("%+v gave %v", spec, err)
		}
	}
}

func TestMixDependsOnEveryKeyAndTheirOrder(t *testing.T) {
	mixed := func(keys []uint64) uint64 {
		s, _ := filled(t, Spec{})
		for _, key := range keys {
			s.Mix(key)
		}
		return s.Generator.Uint64()
	}
	seen := map[uint64]bool{}
	for _, keys := range [][]uint64{{}, {0}, {1}, {0, 0}, {0, 1}, {1, 0}, {1, 1}, {1 << 63}} {
		first := mixed(keys)
		if seen[first] || mixed(keys) != first {
			t.Errorf("keys %v repeat other keys, or not themselves", keys)
		}
		seen[first] = true
	}
}

func TestPriority(t *testing.T) {
	s, _ := filled(t, Spec{Prioritized: true, Alpha: 2, Eps: 1, Floor: 3})
	for tdError, want := range map[float64]float64{0: 9, 4: 25, -4: 25} {
		got := []float64{tdError}
		if _, err := s.Prioritize(got); got[0] != want || err != nil {
			t.Errorf("the priority of %g is %g, %v", tdError, got[0], err)
		}
	}
	for _, tdError := range []float64{math.NaN(), math.Inf(-1), 1e200} {
		if bad, err := s.Prioritize([]float64{1, tdError}); bad != 1 || !errors.Is(err, fault.ErrValue) {
			t.Errorf("%g gave %v, at %d", tdError, err, bad)
		}
	}
}

func TestLocateLaysTheStepsEndToEnd(t *testing.T) {
	for spec, want := range map[Spec]struct {
		slots   []int64
		lengths []float64
	}{
		{Replace: true}:     {[]int64{2, 2, 1, 0}, []float64{1, 1, 1, 1}},
		{Prioritized: true}: {[]int64{0, 2, 2, 2}, []float64{1, 3, 3, 3}},
	} {
		s, from := filled(t, spec, 1, 0, 3)
		fractions, slots := []float64{0, 0.25, 0.5, 1}, make([]int64, 4)
		regiontest.Check(t, s.Locate(from, fractions, slots))
		if !slices.Equal(slots, want.slots) || !slices.Equal(fractions, want.lengths) {
			t.Errorf("%+v located %v, of lengths %v", spec, slots, fractions)
		}
		if err := s.Locate(from, []float64{math.NaN()}, slots[:1]); !errors.Is(err, fault.ErrValue) {
			t.Errorf("%+v took NaN for a fraction: %v", spec, err)
		}
	}
}

func TestASpecRefusesAnUnknownKey(t *testing.T) {
	var outer struct{ Sampler Spec }
	regiontest.Check(t, json.Unmarshal([]byte(`{"sampler": {"replace": true}}`), &outer))
	if !outer.Sampler.Replace {
		t.Error("a known key was not read")
	}
	if json.Unmarshal([]byte(`{"sampler": {"replaec": true}}`), &outer) == nil {
		t.Error("a misspelt key was accepted")
	}
}
