// Package regiontest has what the tests of a region's users share.
package regiontest

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"goreplay/goreplay/internal/region"
)

// New returns a region that lasts as long as the test.
func New(tb testing.TB) *region.Region {
	tb.Helper()
	r, err := region.Create(nil)
	Check(tb, err)
	tb.Cleanup(func() { region.Attach(r.Root()).Close() }) // another view may have grown it
	return r
}

// Files returns new files for a shared region, which last as long as the test.
func Files(tb testing.TB, onDisk bool) *region.Files {
	tb.Helper()
	if runtime.GOOS == "windows" {
		tb.Skip("Windows has no shared regions")
	}
	files := &region.Files{Memory: File(tb)}
	if onDisk {
		files.Disk = new(File(tb))
	}
	return files
}

// File returns the descriptor of an empty file that lasts as long as the test.
func File(tb testing.TB) int {
	tb.Helper()
	file, err := os.CreateTemp(tb.TempDir(), "")
	Check(tb, err)
	tb.Cleanup(func() { Check(tb, file.Close()) })
	return int(file.Fd())
}

// Shared returns a view that open has made of files, and that lasts as long as the test.
func Shared(tb testing.TB, open func(*region.Files) (*region.Region, error), files *region.Files) *region.Region {
	tb.Helper()
	r, err := open(files)
	Check(tb, err)
	tb.Cleanup(r.Close)
	return r
}

// Check ends the test on an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Long marks a test of one goroutine that would take minutes under the race detector. `make test`
// runs it without.
func Long(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("too long for -short")
	}
}

// Audit is a function that passes for a structure.
type Audit func(*region.Audit)

// Audit calls the function.
func (f Audit) Audit(a *region.Audit) { f(a) }

// Flaws has ways to damage a structure, by "a name: some words of what its check must then say".
type Flaws[T any] map[string]func(T)

// CheckFlaws applies each flaw to a new structure, which must pass its check before and fail it after.
func CheckFlaws[T any](t *testing.T, build func(*testing.T) T, check func(T) error, flaws Flaws[T]) {
	for key, damage := range flaws {
		name, words, _ := strings.Cut(key, ": ")
		t.Run(name, func(t *testing.T) {
			structure := build(t)
			Check(t, check(structure))
			damage(structure)
			if err := check(structure); err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("the check gave %v, not %q", err, words)
			}
		})
	}
}
