package tree

import (
	"math"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
)

func TestFlawsAreFound(t *testing.T) {
	build := func(t *testing.T) *Tree {
		tree := newTree(t, 100)
		tree.Set([]int64{3, 4, 70}, []float64{1, 2, 0.5})
		return tree
	}
	regiontest.CheckFlaws(t, build, func(tree *Tree) error { return tree.region.Check(tree) }, regiontest.Flaws[*Tree]{
		"a leaf: node 0 on level 1":      func(tree *Tree) { tree.levels[0].sums[5] = 1.5 },
		"a NaN: priority NaN":            func(tree *Tree) { tree.levels[0].sums[3] = math.NaN() },
		"a sum: node 0 on level 3":       func(tree *Tree) { tree.root().sums[0] = math.Nextafter(3.5, 4) },
		"a minimum: node 8 on level 1":   func(tree *Tree) { tree.levels[1].mins[8]++ },
		"a maximum: node 1 on level 2":   func(tree *Tree) { tree.levels[2].maxs[1] = 0 },
		"a ghost: node 2 on level 1":     func(tree *Tree) { tree.levels[1].sums[2] = 1 },
		"the count: counts 4 priorities": func(tree *Tree) { *tree.positive++ },
	})
}
