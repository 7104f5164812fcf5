package tree

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// descendBulk is descend for as many of the first nodes as it returns.
func descendBulk(sums, cold, masses []float64, nodes []int64) int {
	n := len(nodes) &^ 3
	if n == 0 || !cpu.X86.HasAVX2 {
		return 0
	}
	descendAVX2(&sums[0], unsafe.SliceData(cold), &masses[:n][0], &nodes[0], n)
	return n
}

//go:noescape
func descendAVX2(sums, cold, masses *float64, nodes *int64, n int)
