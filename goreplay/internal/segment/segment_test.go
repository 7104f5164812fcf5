package segment_test

import (
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/segment"
)

var capacities = []int{1, 2, 3, 5, 6, 7, 8, 13, 64, 100, 2500}

// filled returns a tree after some batches of writes, and the leaves that it should have.
func filled(t *testing.T, capacity int, minimum bool, value func(*rand.Rand) float64) (segment.Tree, []float64) {
	t.Helper()
	random := rand.New(rand.NewPCG(uint64(capacity), 1))
	tree := segment.Tree{Nodes: slices.Repeat([]float64{fold(nil, minimum)}, 2*capacity), Minimum: minimum}
	leaves := slices.Clone(tree.Nodes[capacity:])
	write := func(indices []int64, values []float64) {
		regiontest.Check(t, tree.Set(indices, values))
		for i, index := range indices {
			leaves[index] = values[i]
		}
	}
	for range capacity {
		indices := []int64{random.Int64N(int64(capacity)), random.Int64N(int64(capacity))}
		write(append(indices, indices[0]), []float64{value(random), value(random), value(random)})
	}
	write([]int64{int64(capacity / 2)}, []float64{1}) // so that the total is not 0
	return tree, leaves
}

// whole numbers add up exactly in any order. Half of them are 0.
func whole(random *rand.Rand) float64 { return float64(random.IntN(2) * (1 + random.IntN(4))) }

// uneven numbers are so far apart that their sums round.
func uneven(random *rand.Rand) float64 {
	return math.Ldexp(whole(random)*random.Float64(), random.IntN(120)-60)
}

func fold(values []float64, minimum bool) (sum float64) {
	least := math.Inf(1)
	for _, value := range values {
		sum, least = sum+value, min(least, value)
	}
	if minimum {
		return least
	}
	return sum
}

func TestEachNodeIsMadeOfItsChildren(t *testing.T) {
	for _, minimum := range []bool{false, true} {
		for _, capacity := range capacities {
			tree, leaves := filled(t, capacity, minimum, uneven)
			want := slices.Concat(make([]float64, capacity), leaves)
			for node := capacity - 1; node > 0; node-- {
				want[node] = fold(want[2*node:][:2], minimum)
			}
			if !slices.Equal(tree.Nodes[1:], want[1:]) {
				t.Errorf("capacity %d, minimum %t: the nodes are not those of a tree built anew", capacity, minimum)
			}
		}
	}
}

func TestReduceIsALoopOverTheRange(t *testing.T) {
	for _, minimum := range []bool{false, true} {
		for _, capacity := range []int64{1, 2, 8, 64} {
			tree, leaves := filled(t, int(capacity), minimum, func(r *rand.Rand) float64 { return float64(r.IntN(99) - 30) })
			for stop := range capacity + 1 {
				for start := range stop + 1 {
					if got, err := tree.Reduce(start, stop); err != nil || got != fold(leaves[start:stop], minimum) {
						t.Fatalf("minimum %t: %d to %d of %v gave %g, %v", minimum, start, stop, leaves, got, err)
					}
				}
			}
			for _, bad := range [][2]int64{{-1, 1}, {0, capacity + 1}, {1, 0}} {
				if _, err := tree.Reduce(bad[0], bad[1]); !errors.Is(err, fault.ErrIndex) {
					t.Errorf("the range %v of %d gave %v", bad, capacity, err)
				}
			}
		}
	}
}

// scan is Find as a loop. From left to right, the leaves start with those of the deepest level.
func scan(leaves []float64, mass float64, tiesLeft bool) (found int64) {
	first := 1<<bits.Len(uint(len(leaves)-1)) - len(leaves)
	for i := range leaves {
		if leaf := (first + i) % len(leaves); leaves[leaf] > 0 {
			if found, mass = int64(leaf), mass-leaves[leaf]; mass < 0 || mass == 0 && tiesLeft {
				break
			}
		}
	}
	return found
}

func TestFindIsAScanOfTheLeaves(t *testing.T) {
	for _, capacity := range capacities {
		tree, leaves := filled(t, capacity, false, whole)
		for mass := 0.0; mass < tree.Nodes[1]+2; mass += 0.5 {
			for _, tiesLeft := range []bool{false, true} {
				got, err := tree.Find(mass, tiesLeft)
				if want := scan(leaves, mass, tiesLeft); err != nil || got != want {
					t.Fatalf("capacity %d, tiesLeft %t: %g gave %d, %v, not %d", capacity, tiesLeft, mass, got, err, want)
				}
			}
		}
	}
}

func TestFindNeverGivesALeafOfZeroWhenSumsRound(t *testing.T) {
	for _, capacity := range capacities {
		tree, leaves := filled(t, capacity, false, uneven)
		for _, edge := range append(slices.Clone(tree.Nodes), math.Inf(1)) {
			for _, mass := range []float64{edge, math.Nextafter(edge, 0), math.Nextafter(edge, math.Inf(1))} {
				for _, tiesLeft := range []bool{false, true} {
					if leaf, err := tree.Find(mass, tiesLeft); err != nil || leaves[leaf] == 0 {
						t.Fatalf("capacity %d, tiesLeft %t: %g gave %d, %v", capacity, tiesLeft, mass, leaf, err)
					}
				}
			}
		}
	}
}

func TestFindRefusesABadMassOrAnEmptyTree(t *testing.T) {
	tree, _ := filled(t, 5, false, whole)
	for _, mass := range []float64{-1e-300, math.NaN()} {
		if _, err := tree.Find(mass, false); !errors.Is(err, fault.ErrValue) {
			t.Errorf("%g gave %v", mass, err)
		}
	}
	if _, err := (segment.Tree{Nodes: make([]float64, 10)}).Find(0, false); !errors.Is(err, fault.ErrValue) {
		t.Errorf("a total of 0 gave %v", err)
	}
}

func TestSetWritesAllOrNone(t *testing.T) {
	for _, c := range []struct {
		minimum bool
		leaves  []int64
		values  []float64
		want    error
	}{
		{false, []int64{0, 5}, []float64{9, 9}, fault.ErrIndex},
		{false, []int64{0, -1}, []float64{9, 9}, fault.ErrIndex},
		{false, []int64{0, 1}, []float64{9}, fault.ErrValue},
		{false, []int64{0, 1}, []float64{9, math.NaN()}, fault.ErrValue},
		{false, []int64{0, 1}, []float64{9, math.Inf(1)}, fault.ErrValue},
		{false, []int64{0, 1}, []float64{9, math.Inf(-1)}, fault.ErrValue},
		{true, []int64{0, 1}, []float64{9, math.NaN()}, fault.ErrValue},
		{true, []int64{0, 1}, []float64{9, math.Inf(1)}, nil},
	} {
		tree, _ := filled(t, 5, c.minimum, whole)
		before := slices.Clone(tree.Nodes)
		if err := tree.Set(c.leaves, c.values); !errors.Is(err, c.want) || slices.Equal(tree.Nodes, before) != (err != nil) {
			t.Errorf("%+v gave %v, and made %v of %v", c, err, tree.Nodes, before)
		}
	}
}
