package store

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/tree"
)

// The methods in this file need a prioritized store.

func (s *Store) leaf(slot int64) int64 {
	if slot < s.rotation {
		return slot - s.rotation + s.Capacity
	}
	return slot - s.rotation
}

// Priority returns the priority of a slot.
func (s *Store) Priority(slot int64) float64 { return s.Tree.Get(s.leaf(slot)) }

// MassBefore adds up the priorities that come before a slot's, in the order of mass.
func (s *Store) MassBefore(slot int64) float64 { return s.Tree.SumBefore(s.leaf(slot)) }

// HighestOr returns the highest priority now stored, or fallback if none is positive.
func (s *Store) HighestOr(fallback float64) float64 {
	if s.Tree == nil || s.Tree.Max() == 0 {
		return fallback
	}
	return s.Tree.Max()
}

// SetPriorities sets the priorities of live slots. Where a slot comes twice, the last wins.
func (s *Store) SetPriorities(slots []int64, priorities []float64) error {
	if len(slots) != len(priorities) {
		return fault.Value("%d indices came with %d priorities", len(slots), len(priorities))
	}
	s.leaves = s.leaves[:0]
	for i, slot := range slots {
		if slot < 0 || slot >= s.Size {
			return fault.Index("slot %d holds no step: %d are stored", slot, s.Size)
		}
		if err := tree.Check(priorities[i]); err != nil {
			return err
		}
		s.leaves = append(s.leaves, s.leaf(slot))
	}
	s.Tree.Set(s.leaves, priorities)
	return nil
}

// CheckMass returns an error unless there is a slot to find.
func (s *Store) CheckMass() error {
	if s.Tree.Total() == 0 {
		return fault.Value("cannot sample: none of the %d stored steps has a priority above 0", s.Size)
	}
	return nil
}

// Stratify cuts a total into equal segments, and turns fraction i into that point of segment i.
// It rounds as Python's and NumPy's uniform(low, high) do: the conversions forbid fused operations.
func Stratify(fractions []float64, total float64) {
	width := total / float64(len(fractions))
	for i, fraction := range fractions {
		low, high := float64(width*float64(i)), float64(width*float64(i+1))
		fractions[i] = low + float64((high-low)*fraction)
	}
}

// Find writes the slot at each mass to slots, and replaces the mass by that slot's priority.
func (s *Store) Find(masses []float64, slots []int64) error {
	if err := s.CheckMass(); err != nil {
		return err
	}
	for _, mass := range masses {
		if !(mass >= 0) {
			return fault.Value("a mass cannot be %g", mass)
		}
	}
	s.Tree.Find(masses, slots)
	for i := range masses {
		masses[i] = s.Tree.Get(slots[i])
		if slots[i] += s.rotation; slots[i] >= s.Capacity {
			slots[i] -= s.Capacity
		}
	}
	return nil
}
