//go:build !amd64

package selector

func powersBulk([]float64, float64) int { return 0 }
