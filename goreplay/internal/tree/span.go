package tree

import (
	"math"
	"sort"
)

// A Span is some runs of a tree's leaves, as the few nodes that have just those below them. It adds
// up these nodes, since the difference of two running sums would lose small leaves beside large ones.
//
// It holds until the tree changes.
type Span struct {
	tree  *Tree
	nodes []spanNode // those above zero
	total float64
	least uint64
	// Scratch: how far down each search of Find has yet to go.
	depths []uint8
}

type spanNode struct {
	depth  uint8
	number int64
	start  float64 // the mass of the nodes before it
}

// Reset leaves the span with no leaves of this tree.
func (s *Span) Reset(t *Tree) { *s = Span{tree: t, nodes: s.nodes[:0], depths: s.depths} }

// Add takes in the leaves from first up to end.
func (s *Span) Add(first, end int64) {
	for depth := uint8(0); first < end; depth, first, end = depth+1, first/fanOut, end/fanOut {
		for ; first < end && first%fanOut != 0; first++ {
			s.addNode(depth, first)
		}
		for ; first < end && end%fanOut != 0; end-- {
			s.addNode(depth, end-1)
		}
	}
}

func (s *Span) addNode(depth uint8, number int64) {
	if l := &s.tree.levels[depth]; l.sums[number] > 0 {
		s.nodes = append(s.nodes, spanNode{depth, number, s.total})
		s.total, s.least = s.total+l.sums[number], min(s.least-1, l.mins[number]-1)+1
	}
}

// Total is Tree.Total for these leaves.
func (s *Span) Total() float64 { return s.total }

// Min is Tree.Min for these leaves.
func (s *Span) Min() float64 { return math.Float64frombits(s.least) }

// Find is Tree.Find for these leaves, which it lays end to end in an order of its own.
func (s *Span) Find(masses []float64, leaves []int64) {
	const most = 256 // searches at a time. Their cache misses overlap
	for s.depths = s.depths[:0]; len(masses) > 0; s.depths = s.depths[:0] {
		for i, mass := range masses[:min(most, len(masses))] {
			node := s.nodes[sort.Search(len(s.nodes), func(at int) bool { return s.nodes[at].start > mass })-1]
			masses[i], leaves[i], s.depths = mass-node.start, node.number, append(s.depths, node.depth)
		}
		for depth := len(s.tree.levels) - 2; depth >= 0; depth-- {
			for i, from := range s.depths {
				if int(from) > depth {
					descend(s.tree.levels[depth].sums, nil, masses[i:i+1], leaves[i:i+1])
				}
			}
		}
		masses, leaves = masses[len(s.depths):], leaves[len(s.depths):]
	}
}
