// Package tree keeps the sum, minimum and maximum of priorities, and finds leaves by mass.
//
// A node has eight children, one cache line. They are added and searched in pairs, so every sum and
// every choice is, bit for bit, that of a binary tree padded to a power of two. Parents are always
// recomputed from their children, so no error builds up.
//
// A Tree is not safe for concurrent use.
package tree

import (
	"math"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

const (
	fanOutBits = 3
	fanOut     = 1 << fanOutBits
	// A level of this many nodes is unlikely to be in a core's own cache.
	coldLevel = 1 << 13
)

// MaxPriority leaves room to add up any number of leaves without overflow.
const MaxPriority = 1e290

// The bits of non-negative floats sort as the floats do, so extremes are kept as integers. A zero
// minimum means that no leaf below is positive.
type level struct {
	sums       []float64
	mins, maxs []uint64
}

// Tree is a view of the priorities of a fixed number of leaves, all zero at first.
type Tree struct {
	levels   []level // from the leaves to the root
	positive *int
	region   *region.Region
	// Scratch: the nodes of one level whose sums, and whose extremes, have changed.
	summed, bounded []int64
}

// New takes the sections of a tree from r.
func New(r *region.Region, leaves int) (*Tree, error) {
	positive, err := region.Struct[int](r)
	if err != nil {
		return nil, err
	}
	t := &Tree{positive: positive, region: r}
	for nodes := leaves; ; nodes = (nodes + fanOut - 1) / fanOut {
		padded := (nodes + fanOut - 1) / fanOut * fanOut
		if len(t.levels) == 0 {
			sums, err := gradualArray[float64](r, padded)
			if err != nil {
				return nil, err
			}
			asBits := region.SliceOf[uint64](region.BytesOf(sums))
			t.levels = append(t.levels, level{sums, asBits, asBits})
			continue
		}
		words, err := gradualArray[uint64](r, 3*padded)
		if err != nil {
			return nil, err
		}
		sums := region.SliceOf[float64](region.BytesOf(words[:padded]))
		t.levels = append(t.levels, level{sums, words[padded : 2*padded], words[2*padded:]})
		if nodes == 1 {
			return t, t.startUnbacked()
		}
	}
}

// Check returns an error unless a leaf can hold the priority.
func Check(priority float64) error {
	if priority >= 0 && priority <= MaxPriority {
		return nil
	}
	return refusal(priority)
}

// refusal stands apart so that Check is small enough to be inlined.
//
//go:noinline
func refusal(priority float64) error {
	return fault.Value("a priority must be at least 0 and at most %g, not %g", MaxPriority, priority)
}

func (t *Tree) root() *level { return &t.levels[len(t.levels)-1] }

// Total is the sum of all leaves.
func (t *Tree) Total() float64 { return t.root().sums[0] }

// Min is the smallest positive leaf, or 0 if there is none.
func (t *Tree) Min() float64 { return math.Float64frombits(t.root().mins[0]) }

// Max is the largest leaf.
func (t *Tree) Max() float64 { return math.Float64frombits(t.root().maxs[0]) }

// Positive is the number of leaves above zero.
func (t *Tree) Positive() int { return *t.positive }

// Get returns one leaf.
func (t *Tree) Get(leaf int64) float64 {
	if region.NeedsBacking && leaf >= int64(len(t.levels[0].sums)) {
		return 0
	}
	return t.levels[0].sums[leaf]
}

// SumBefore adds up the leaves that come before leaf.
func (t *Tree) SumBefore(leaf int64) float64 {
	total, node := 0.0, leaf
	for _, level := range t.levels {
		c := children(level.sums, node/fanOut)
		if node&1 != 0 {
			total += c[node&6]
		}
		if node&2 != 0 {
			total += c[node&4] + c[node&4+1]
		}
		if node&4 != 0 {
			total += (c[0] + c[1]) + (c[2] + c[3])
		}
		node /= fanOut
	}
	return total
}

// Set writes priorities that have passed Check. Where a leaf comes twice, the last wins.
// Only the leaves are noted for an undo, which Repair must follow.
func (t *Tree) Set(leaves []int64, priorities []float64) {
	values := t.levels[0].sums
	t.fetchPaths(leaves)
	region.Note(t.region, t.positive)
	positive := *t.positive
	for i, leaf := range leaves {
		region.Note(t.region, &values[leaf])
		positive += int(oneIf(priorities[i] > 0)) - int(oneIf(values[leaf] > 0))
		values[leaf] = math.Abs(priorities[i]) // the bits of -0 would sort last
	}
	*t.positive = positive
	t.summed = append(t.summed[:0], leaves...)
	t.bounded = append(t.bounded[:0], leaves...)
	for i := 1; i < len(t.levels); i++ {
		below, above := &t.levels[i-1], &t.levels[i]
		t.summed = resum(below, above, parents(t.summed, len(below.sums)/fanOut))
		t.bounded = rebound(below, above, parents(t.bounded, len(below.sums)/fanOut))
	}
}

// SetRun is Set for consecutive leaves.
func (t *Tree) SetRun(first int64, priorities []float64) {
	values := t.levels[0].sums[first:][:len(priorities)]
	region.Note(t.region, t.positive)
	t.region.NoteBytes(region.BytesOf(values))
	positive := *t.positive
	for i, priority := range priorities {
		positive += int(oneIf(priority > 0)) - int(oneIf(values[i] > 0))
		values[i] = math.Abs(priority)
	}
	*t.positive = positive
	last, extremesMoved := first+int64(len(values))-1, true
	for i := 1; i < len(t.levels); i++ {
		below, above, moved := &t.levels[i-1], &t.levels[i], false
		first, last = first/fanOut, last/fanOut
		for node := first; node <= last; node++ {
			above.sums[node] = sum(children(below.sums, node))
			moved = extremesMoved && bound(below, above, node) || moved
		}
		extremesMoved = moved
	}
}

// fetchPaths starts every cache miss of a batch at once.
func (t *Tree) fetchPaths(leaves []int64) {
	for depth := 0; len(leaves) > 1 && len(t.levels[depth].sums) >= coldLevel; depth++ {
		level, shift := &t.levels[depth], fanOutBits*depth
		if kernel.FetchItems(region.BytesOf(level.sums), 8, 0, shift, leaves); depth > 0 {
			kernel.FetchItems(region.BytesOf(level.mins), 8, 0, shift, leaves)
			kernel.FetchItems(region.BytesOf(level.maxs), 8, 0, shift, leaves)
		}
	}
}

// Repair recomputes every node above the first few leaves.
func (t *Tree) Repair(leaves int64) {
	for i := 1; i < len(t.levels); i++ {
		leaves = (leaves + fanOut - 1) / fanOut
		for node := range leaves {
			t.levels[i].sums[node] = sum(children(t.levels[i-1].sums, node))
			bound(&t.levels[i-1], &t.levels[i], node)
		}
	}
}

// parents replaces nodes by their parents, or by the whole level if that is the shorter list.
func parents(nodes []int64, levelSize int) []int64 {
	if len(nodes) > levelSize {
		for i := range levelSize {
			nodes[i] = int64(i)
		}
		return nodes[:levelSize]
	}
	for i := range nodes {
		nodes[i] >>= fanOutBits
	}
	return nodes
}

func resum(below, above *level, nodes []int64) []int64 {
	if resumBulk(below, above, nodes) {
		return nodes
	}
	for _, node := range nodes {
		above.sums[node] = sum(children(below.sums, node))
	}
	return nodes
}

func sum(c *[fanOut]float64) float64 {
	return ((c[0] + c[1]) + (c[2] + c[3])) + ((c[4] + c[5]) + (c[6] + c[7]))
}

// rebound returns only the nodes whose extremes moved: few do, a level or two up.
func rebound(below, above *level, nodes []int64) []int64 {
	if moved, done := reboundBulk(below, above, nodes); done {
		return moved
	}
	moved := uint64(0)
	for _, node := range nodes {
		nodes[moved] = node
		moved += oneIf(bound(below, above, node))
	}
	return nodes[:moved]
}

// bound recomputes the extremes of a node, and reports whether they have moved.
func bound(below, above *level, node int64) bool {
	lo, hi := children(below.mins, node), children(below.maxs, node)
	// Taking one away wraps zero round to the largest integer, out of the minimum's way.
	least := min(lo[0]-1, lo[1]-1, lo[2]-1, lo[3]-1, lo[4]-1, lo[5]-1, lo[6]-1, lo[7]-1) + 1
	most := max(hi[0], hi[1], hi[2], hi[3], hi[4], hi[5], hi[6], hi[7])
	// There is no branch, since a wrong guess would throw away the cache misses of the nodes that follow.
	change := (least ^ above.mins[node]) | (most ^ above.maxs[node])
	above.mins[node], above.maxs[node] = least, most
	return change != 0
}

// Find writes to leaves the leaf at each non-negative mass, and uses masses up. Total must be
// positive. It never finds a zero leaf: a mass past the total gives the last positive one.
func (t *Tree) Find(masses []float64, leaves []int64) {
	leaves = leaves[:len(masses)]
	clear(leaves)
	// Level by level, so that the cache misses of a batch overlap.
	for depth := len(t.levels) - 2; depth >= 0; depth-- {
		var cold []float64
		if depth > 0 && len(t.levels[depth-1].sums) >= coldLevel {
			cold = t.levels[depth-1].sums
		}
		done := descendBulk(t.levels[depth].sums, cold, masses, leaves)
		descend(t.levels[depth].sums, cold, masses[done:], leaves[done:])
	}
}

// descend replaces each node by its child, among sums, at that node's mass. If the level below those
// is given as cold, it starts to fetch the children's children.
func descend(sums, cold, masses []float64, nodes []int64) {
	for i, node := range nodes {
		c := children(sums, node)
		pairs := [4]float64{c[0] + c[1], c[2] + c[3], c[4] + c[5], c[6] + c[7]}
		half, mass := choose(masses[i], pairs[0]+pairs[1], pairs[2]+pairs[3])
		quarter, mass := choose(mass, pairs[2*half&3], pairs[(2*half+1)&3])
		pair := 2*half + quarter
		child, mass := choose(mass, c[2*pair&7], c[(2*pair+1)&7])
		nodes[i], masses[i] = node*fanOut+int64(2*pair+child), mass
		if cold != nil {
			kernel.Fetch(&cold[nodes[i]*fanOut])
		}
	}
}

// choose is written without branches, since no predictor can guess a random descent.
func choose(mass, left, right float64) (side uint64, rest float64) {
	side = oneIf(mass >= left) & oneIf(right > 0)
	return side, mass - math.Float64frombits(math.Float64bits(left)&-side)
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}

func children[T any](level []T, parent int64) *[fanOut]T {
	return (*[fanOut]T)(level[parent*fanOut:])
}
