package stream

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
)

func TestSweepsAgainstAModel(t *testing.T) {
	r, random, model := regiontest.New(t), rand.New(rand.NewPCG(5, 6)), map[int64]int64{}
	table, err := New(r, 5)
	regiontest.Check(t, err)
	tail := func(last int64) []byte { return bytes.Repeat([]byte{byte(last)}, 5) }
	empty, most, sweeps := r.HeapUsed(), 0, 0
	for step := range int64(1500) {
		// Few buckets, so that chains are long.
		number := (random.Int64N(200)-100)*(1<<16+1) + random.Int64N(2)
		s := table.Find(number)
		if last, known := model[number]; known != (s != nil) || known && (s.Last != last || !bytes.Equal(table.Tail(s), tail(last))) {
			t.Fatalf("step %d: number %d found %+v", step, number, s)
		}
		if s == nil {
			regiontest.Check(t, r.Reserve(table.WorstCase()))
			if s = table.Insert(number); s.Open || !bytes.Equal(table.Tail(s), tail(0)) {
				t.Fatalf("step %d: a new stream has an old one's content", step)
			}
		}
		s.Last, s.Open, model[number] = step, true, step
		copy(table.Tail(s), tail(step))
		if most = max(most, len(model)); !table.Crowded() {
			continue
		}
		sweeps++
		table.Sweep(func(s *Stream) bool { return s.Last%3 != 0 || s.Last < step-100 })
		maps.DeleteFunc(model, func(_, last int64) bool { return last%3 != 0 || last < step-100 })
		regiontest.Check(t, r.Check(table))
		left := map[int64]int64{}
		for s := range table.All() {
			left[s.Number] = s.Last
		}
		if !maps.Equal(left, model) || table.Len() != len(model) || table.Crowded() {
			t.Fatalf("step %d: the sweep left %d streams, not %d", step, table.Len(), len(model))
		}
	}
	if used := r.HeapUsed() - empty; sweeps < 10 || used != most*table.WorstCase() {
		t.Errorf("%d sweeps, and %d bytes for at most %d streams", sweeps, used, most)
	}
}
