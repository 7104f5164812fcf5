// Package regiontest has what the tests of a region's users share.
package regiontest

import (
	"testing"

	"goreplay/goreplay/internal/region"
)

// New returns a region that lasts as long as the test.
func New(tb testing.TB) *region.Region {
	tb.Helper()
	r, err := region.Create()
	Check(tb, err)
	tb.Cleanup(func() { region.Attach(r.Root()).Close() }) // another view may have grown it
	return r
}

// Check ends the test on an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
