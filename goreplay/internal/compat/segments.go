// Package compat has the quirks of the replay memories that goreplay.compat replaces: how each of
// them picks slots, and how it joins neighbouring rows. It only reads its store.
//
// The random numbers come from Python, so that a seeded run stays the same run. Python draws them
// before it takes the buffer's lock, so everything here is given in terms that stay meaningful if
// another thread has added rows since: fractions of the mass, ranks, or offsets from the write head.
package compat

import "goreplay/goreplay/internal/store"

// Segmenting is a way to cut the mass into equal segments, and to place a point in each.
type Segmenting int

// The ways. Each rounds as its originals do: the conversions below forbid fused operations.
const (
	// Uniformly is as Python's and NumPy's uniform(low, high) over each segment.
	Uniformly Segmenting = iota
	// WithoutLastSlot leaves the last filled slot out of the mass, unless nothing else has any.
	WithoutLastSlot
)

// MassBeforeLast is the mass of every live slot but the last.
func MassBeforeLast(s *store.Store) float64 { return s.Priorities.MassBefore(max(s.Size-1, 0)) }

// DrawInSegments finds the slot at fraction i of segment i, and its priority.
func DrawInSegments(s *store.Store, how Segmenting, fractions []float64, slots []int64, priorities []float64) error {
	total := s.Priorities.Total()
	if how == WithoutLastSlot && MassBeforeLast(s) > 0 {
		total = MassBeforeLast(s)
	}
	width := total / float64(len(fractions))
	for i, fraction := range fractions {
		if how == WithoutLastSlot {
			priorities[i] = (float64(i) + fraction) * width
			continue
		}
		low, high := float64(width*float64(i)), float64(width*float64(i+1))
		priorities[i] = low + float64((high-low)*fraction)
	}
	return s.Priorities.Find(priorities, slots)
}
