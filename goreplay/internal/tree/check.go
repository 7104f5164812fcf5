package tree

import (
	"math"

	"goreplay/goreplay/internal/region"
)

// Audit verifies each node against its children. It skips what lies below a node of zero, so the
// caller must count the positive leaves that it expects, and compare that with Positive.
func (t *Tree) Audit(a *region.Audit) {
	if found := t.auditNode(a, len(t.levels)-1, 0); found != *t.positive {
		a.Fail("the tree counts %d priorities above 0, and has %d", *t.positive, found)
	}
}

// auditNode returns the number of positive leaves below a node.
func (t *Tree) auditNode(a *region.Audit, depth int, node int64) (positive int) {
	l := &t.levels[depth]
	if math.Float64bits(l.sums[node])|l.mins[node]|l.maxs[node] == 0 {
		return 0
	}
	if depth == 0 {
		if priority := l.sums[node]; priority == 0 || Check(priority) != nil {
			a.Fail("leaf %d of the tree has the priority %g", node, priority)
		}
		return 1
	}
	below, least, most := &t.levels[depth-1], uint64(0), uint64(0)
	for child := node * fanOut; child < (node+1)*fanOut; child++ {
		positive += t.auditNode(a, depth-1, child)
		if most = max(most, below.maxs[child]); least == 0 || below.mins[child] != 0 && below.mins[child] < least {
			least = below.mins[child]
		}
	}
	if l.sums[node] != sum(children(below.sums, node)) || l.mins[node] != least || l.maxs[node] != most {
		a.Fail("node %d on level %d of the tree lacks the sum or the extremes of its children", node, depth)
	}
	return positive
}
