// Package segment is the binary tree that replay memories copy around, over the caller's own array.
//
// Node 1 is the root, the children of node n are 2n and 2n + 1, and leaf i is node capacity + i. The
// capacity need not be a power of two. A parent is always recomputed from its children, so no
// rounding error builds up.
//
// Package tree is faster, and is what the engine draws from. This one exists because its users read
// the nodes, store any number in a leaf, and ask about ranges.
package segment

import (
	"math"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/kernel"
)

// Tree is a view of 2 * capacity nodes. Each inner one is the sum of its children, or their minimum.
type Tree struct {
	Nodes   []float64
	Minimum bool
}

func (t Tree) capacity() int64 { return int64(len(t.Nodes) / 2) }

func (t Tree) combine(left, right float64) float64 {
	if t.Minimum {
		return min(left, right)
	}
	return left + right
}

// Set writes leaves, all or none. Where a leaf comes twice, the last wins.
func (t Tree) Set(leaves []int64, values []float64) error {
	if len(leaves) != len(values) {
		return fault.Value("%d indices came with %d values", len(leaves), len(values))
	}
	for i, leaf := range leaves {
		if leaf < 0 || leaf >= t.capacity() {
			return fault.Index("index %d is outside a tree of %d leaves", leaf, t.capacity())
		}
		if math.IsNaN(values[i]) || !t.Minimum && math.IsInf(values[i], 0) {
			return fault.Value("a leaf cannot be %g", values[i])
		}
	}
	for i, leaf := range leaves {
		node, value := t.capacity()+leaf, values[i]
		for ; node > 1; node /= 2 {
			t.Nodes[node], value = value, t.combine(value, t.Nodes[node^1])
		}
		t.Nodes[1] = value
	}
	return nil
}

// Reduce combines the leaves from start up to stop. It adds in the order of a descent from the
// root, as OpenAI baselines' tree does. The capacity must be a power of two.
func (t Tree) Reduce(start, stop int64) (float64, error) {
	switch {
	case start < 0 || stop > t.capacity() || start > stop:
		return 0, fault.Index("the range %d to %d is outside a tree of %d leaves", start, stop, t.capacity())
	case start < stop:
		return t.reduce(1, 0, t.capacity(), start, stop), nil
	case t.Minimum:
		return math.Inf(1), nil
	}
	return 0, nil
}

func (t Tree) reduce(node, low, high, start, stop int64) float64 {
	middle := (low + high) / 2
	switch {
	case start <= low && high <= stop:
		return t.Nodes[node]
	case stop <= middle:
		return t.reduce(2*node, low, middle, start, stop)
	case start >= middle:
		return t.reduce(2*node+1, middle, high, start, stop)
	}
	return t.combine(t.reduce(2*node, low, middle, start, stop), t.reduce(2*node+1, middle, high, start, stop))
}

// Find returns the leaf at a mass in a tree of sums. A mass on a boundary goes right, or with
// tiesLeft left. It never finds a leaf of 0: a mass past the total gives the last other one.
func (t Tree) Find(mass float64, tiesLeft bool) (int64, error) {
	if !(mass >= 0) {
		return 0, fault.Value("a mass cannot be %g", mass)
	}
	if t.Nodes[1] == 0 {
		return 0, fault.Value("cannot search a tree whose total is 0")
	}
	leaf := t.descend(mass, tiesLeft)
	if t.Nodes[leaf] == 0 {
		leaf = t.descendPastZeros(mass, tiesLeft)
	}
	return leaf - t.capacity(), nil
}

// descend has no branch on the data, which no predictor could guess. It compares the numbers' bits
// as integers, which keeps their order since the mass is never negative.
func (t Tree) descend(mass float64, tiesLeft bool) int64 {
	nodes, node, capacity := t.Nodes, int64(1), t.capacity()
	rest, tie := int64(math.Float64bits(math.Abs(mass))), int64(1)
	if tiesLeft {
		tie = 0
	}
	for node < capacity {
		// The sixteen nodes four levels down are neighbours, and one of them is needed soon.
		if ahead := 16 * node; ahead+15 < int64(len(nodes)) && node >= 1<<8 {
			kernel.Fetch(&nodes[ahead])
			kernel.Fetch(&nodes[ahead+8])
		}
		node *= 2
		left := nodes[node]
		beyond := int64(math.Float64bits(math.Float64frombits(uint64(rest)) - left))
		right := (max(int64(math.Float64bits(left)), 0) - tie - rest) >> 63 // all ones, or none
		node, rest = node-right, rest^(rest^beyond)&right
	}
	return node
}

// descendPastZeros is the rare, slower descent, which never enters a subtree whose sum is 0.
func (t Tree) descendPastZeros(mass float64, tiesLeft bool) int64 {
	node := int64(1)
	for node < t.capacity() {
		node *= 2
		left, right := t.Nodes[node], t.Nodes[node+1]
		if right != 0 && (left == 0 || mass > left || mass == left && !tiesLeft) {
			node, mass = node+1, mass-left
		}
	}
	return node
}
