package tree

import (
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
)

// The leaves outside a span are so large that any sum with one of them would lose those inside.
func TestASpanKnowsItsOwnLeavesAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		count := 1 + random.IntN(1<<random.IntN(12))
		tree, err := New(regiontest.New(t), count)
		regiontest.Check(t, err)
		first := random.IntN(count)
		end := first + random.IntN(count-first+1)
		values, want, least := slices.Repeat([]float64{1e200}, count), []int64(nil), 0.0
		for leaf := first; leaf < end; leaf++ {
			weight := random.IntN(4)
			if values[leaf] = float64(weight); weight > 0 && (least == 0 || values[leaf] < least) {
				least = values[leaf]
			}
			want = append(want, slices.Repeat([]int64{int64(leaf)}, weight)...)
		}
		tree.SetRun(0, values)
		var span Span
		span.Reset(tree)
		span.Add(int64(first), int64(end))
		masses, got := make([]float64, len(want)), make([]int64, len(want))
		for i := range masses {
			masses[i] = float64(i)
		}
		span.Find(masses, got)
		if slices.Sort(got); !slices.Equal(got, want) || span.Total() != float64(len(want)) || span.Min() != least {
			t.Fatalf("leaves %d to %d of %d: total %g, least %g, found %v", first, end, count, span.Total(), span.Min(), got)
		}
	}
}
