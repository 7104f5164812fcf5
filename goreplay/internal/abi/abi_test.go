package abi

import (
	"flag"
	"os"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
)

const generated = "../../../python/goreplay/_native/constants.py"

var update = flag.Bool("update", false, "write "+generated)

func TestPythonHasTheEnginesConstants(t *testing.T) {
	if *update {
		regiontest.Check(t, os.WriteFile(generated, []byte(Python()), 0o644))
	}
	text, err := os.ReadFile(generated)
	regiontest.Check(t, err)
	if string(text) != Python() {
		t.Errorf("%s is out of date: run `go generate ./...`", generated)
	}
}
