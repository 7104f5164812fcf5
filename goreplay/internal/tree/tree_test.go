package tree

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
)

func newTree(t *testing.T, leaves int) *Tree {
	t.Helper()
	tree, err := New(regiontest.New(t), leaves)
	regiontest.Check(t, err)
	regiontest.Check(t, tree.Prepare(leaves))
	return tree
}

// binary is the textbook sum tree, built from nothing, so it has no history to drift with.
type binary []float64

func binaryOf(leaves []float64) binary {
	width := 1 << bits.Len(uint(len(leaves)-1))
	b := make(binary, 2*width)
	copy(b[width:], leaves)
	for node := width - 1; node > 0; node-- {
		b[node] = b[2*node] + b[2*node+1]
	}
	return b
}

func (b binary) find(mass float64) int64 {
	node := 1
	for node < len(b)/2 {
		if node *= 2; mass >= b[node] && b[node+1] > 0 {
			mass -= b[node]
			node++
		}
	}
	return int64(node - len(b)/2)
}

func (b binary) sumBefore(leaf int) (total float64) {
	for node := len(b)/2 + leaf; node > 1; node /= 2 {
		if node%2 == 1 {
			total += b[node-1]
		}
	}
	return total
}

func TestEqualsABinaryTreeBitForBit(t *testing.T) {
	for _, size := range []int{1, 2, 7, 8, 9, 63, 64, 65, 513, 1000} {
		tree, model, random := newTree(t, size), make([]float64, size), rand.New(rand.NewPCG(uint64(size), 1))
		for range 200 {
			leaves := make([]int64, random.IntN(1<<random.IntN(9)+1))
			priorities := make([]float64, len(leaves))
			for i := range leaves {
				choices := []float64{0, math.Copysign(0, -1), 1, random.Float64(), random.Float64(), math.Exp(60*random.Float64() - 50), 5e-324}
				leaves[i], priorities[i] = random.Int64N(int64(size)), choices[random.IntN(len(choices))]
				model[leaves[i]] = priorities[i]
			}
			tree.Set(leaves, priorities)
			compare(t, tree, model, random)
			if first := random.IntN(size); len(priorities) > 0 {
				tree.SetRun(int64(first), priorities[:copy(model[first:], priorities)])
				compare(t, tree, model, random)
			}
		}
	}
}

func compare(t *testing.T, tree *Tree, model []float64, random *rand.Rand) {
	regiontest.Check(t, tree.region.Check(tree))
	t.Helper()
	plain := binaryOf(model)
	positive := slices.DeleteFunc(slices.Clone(model), func(p float64) bool { return p == 0 })
	if tree.Total() != plain[1] || tree.Max() != slices.Max(model) || tree.Positive() != len(positive) {
		t.Fatalf("%d leaves: total %g, max %g, %d positive", len(model), tree.Total(), tree.Max(), tree.Positive())
	}
	if len(positive) == 0 {
		if tree.Min() != 0 {
			t.Fatalf("the minimum of nothing is %g", tree.Min())
		}
		return
	}
	if tree.Min() != slices.Min(positive) {
		t.Fatalf("%d leaves: the minimum is %g, not %g", len(model), tree.Min(), slices.Min(positive))
	}
	masses := []float64{0, plain[1], math.Nextafter(plain[1], 0), math.Inf(1)}
	for range 10 {
		leaf := random.IntN(len(model))
		edge := plain.sumBefore(leaf)
		if tree.SumBefore(int64(leaf)) != edge || tree.Get(int64(leaf)) != model[leaf] {
			t.Fatalf("%d leaves: leaf %d, or the sum before it, is wrong", len(model), leaf)
		}
		masses = append(masses, edge, math.Nextafter(edge, 0), random.Float64()*plain[1])
	}
	found := make([]int64, len(masses))
	tree.Find(slices.Clone(masses), found)
	for i, leaf := range found {
		if leaf != plain.find(masses[i]) || model[leaf] == 0 {
			t.Fatalf("%d leaves: mass %g found leaf %d, not %d", len(model), masses[i], leaf, plain.find(masses[i]))
		}
	}
}

func TestAHugePriorityLeavesNoTrace(t *testing.T) {
	tree, found := newTree(t, 100), make([]int64, 3)
	tree.Set([]int64{3, 70, 99}, []float64{math.SmallestNonzeroFloat64, MaxPriority, MaxPriority})
	tree.Set([]int64{70, 99}, []float64{0, 0})
	tree.Find([]float64{0, tree.Total(), 1}, found)
	if tree.Total() != math.SmallestNonzeroFloat64 || tree.Max() != tree.Total() || !slices.Equal(found, []int64{3, 3, 3}) {
		t.Errorf("total %g, max %g, found %v", tree.Total(), tree.Max(), found)
	}
}

func TestCheck(t *testing.T) {
	for priority, valid := range map[float64]bool{
		0: true, MaxPriority: true, 2 * MaxPriority: false, -1e-300: false, math.NaN(): false, math.Inf(1): false,
	} {
		if err := Check(priority); (err == nil) != valid {
			t.Errorf("Check(%g) is %v", priority, err)
		}
	}
}
