package kernel

import "testing"

// eachVersion holds the portable and the vector loops to the same expected bits.
func eachVersion(t *testing.T, test func(*testing.T)) {
	t.Helper()
	available := useAVX2
	defer func() { useAVX2 = available }()
	useAVX2 = false
	t.Run("portable", test)
	useAVX2 = available
	t.Run("avx2", func(t *testing.T) {
		if !available {
			t.Skip("this processor has no AVX2")
		}
		test(t)
	})
}
