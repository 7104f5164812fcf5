//go:build !amd64

package tree

func descendBulk(_, _, _ []float64, _ []int64) int { return 0 }
