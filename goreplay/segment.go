package goreplay

import "goreplay/goreplay/internal/segment"

// These work on an array of Python's, which is their first span, and need no root. They keep the
// GIL, so two of them never overlap.

// TreeSet is segment.Tree.Set for one leaf.
func TreeSet(args int64, minimum bool, leaf int64, value float64) (_ int64, err error) {
	defer recoverInto(&err)
	return 0, segment.Tree{Nodes: floats(spans(args)[0]), Minimum: minimum}.Set([]int64{leaf}, []float64{value})
}

// TreeSetMany is segment.Tree.Set. Spans: nodes, leaves, values.
func TreeSetMany(args int64, minimum bool) (_ int64, err error) {
	defer recoverInto(&err)
	in := spans(args)
	return 0, segment.Tree{Nodes: floats(in[0]), Minimum: minimum}.Set(ints(in[1]), floats(in[2]))
}

// TreeReduce is segment.Tree.Reduce.
func TreeReduce(args int64, minimum bool, start, stop int64) (_ float64, err error) {
	defer recoverInto(&err)
	return segment.Tree{Nodes: floats(spans(args)[0]), Minimum: minimum}.Reduce(start, stop)
}

// TreeFind is segment.Tree.Find.
func TreeFind(args int64, mass float64, tiesLeft bool) (_ int64, err error) {
	defer recoverInto(&err)
	return segment.Tree{Nodes: floats(spans(args)[0])}.Find(mass, tiesLeft)
}

// TreeFindMany is TreeFind for many masses. Spans: nodes, masses, leaves.
func TreeFindMany(args int64, tiesLeft bool) (_ int64, err error) {
	defer recoverInto(&err)
	in := spans(args)
	tree, leaves := segment.Tree{Nodes: floats(in[0])}, ints(in[2])
	for i, mass := range floats(in[1]) {
		if leaves[i], err = tree.Find(mass, tiesLeft); err != nil {
			break
		}
	}
	return 0, err
}
