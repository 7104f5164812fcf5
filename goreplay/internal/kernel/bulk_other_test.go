//go:build !amd64

package kernel

import "testing"

func eachVersion(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Run("portable", test)
}
