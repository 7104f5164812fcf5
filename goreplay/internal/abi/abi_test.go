package abi

import (
	"flag"
	"os"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
)

var update = flag.Bool("update", false, "write the generated modules")

func TestPythonHasTheEnginesConstants(t *testing.T) {
	for name, want := range Python() {
		path := "../../../python/goreplay/" + name
		if *update {
			regiontest.Check(t, os.WriteFile(path, []byte(want), 0o644))
		}
		if text, err := os.ReadFile(path); err != nil || string(text) != want {
			t.Errorf("%s is out of date: run `go generate ./...`", path)
		}
	}
}
