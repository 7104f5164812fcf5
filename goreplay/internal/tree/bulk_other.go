//go:build !amd64

package tree

func descendBulk(_, _, _ []float64, _ []int64) int { return 0 }

func resumBulk(_, _ *level, _ []int64) bool { return false }

func reboundBulk(_, _ *level, _ []int64) ([]int64, bool) { return nil, false }
