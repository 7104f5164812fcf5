package tree

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

var useAVX2 = cpu.X86.HasAVX2

// descendBulk is descend for as many of the first nodes as it returns.
func descendBulk(sums, cold, masses []float64, nodes []int64) int {
	n := len(nodes) &^ 3
	if n == 0 || !useAVX2 {
		return 0
	}
	descendAVX2(&sums[0], unsafe.SliceData(cold), &masses[:n][0], &nodes[0], n)
	return n
}

// resumBulk is resum, unless it returns false.
func resumBulk(below, above *level, nodes []int64) (done bool) {
	if done = useAVX2 && len(nodes) > 0; done {
		resumAVX2(&below.sums[0], &above.sums[0], &nodes[0], len(nodes))
	}
	return done
}

// reboundBulk is rebound, unless it returns false.
func reboundBulk(below, above *level, nodes []int64) (moved []int64, done bool) {
	if done = useAVX2 && len(nodes) > 0; done {
		moved = nodes[:reboundAVX2(&below.mins[0], &below.maxs[0], &above.mins[0], &above.maxs[0], &nodes[0], len(nodes))]
	}
	return moved, done
}

//go:noescape
func resumAVX2(below, above *float64, nodes *int64, n int)

//go:noescape
func reboundAVX2(lows, highs, mins, maxs *uint64, nodes *int64, n int) (moved int)

//go:noescape
func descendAVX2(sums, cold, masses *float64, nodes *int64, n int)
