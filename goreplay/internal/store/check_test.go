package store

import (
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
)

func TestFlawsAreFound(t *testing.T) {
	build := func(t *testing.T) *Store {
		stack := Field{Size: 4, ItemSize: 1, Frames: 4}
		s, err := New(regiontest.New(t), Spec{Capacity: 5, Fields: []Field{stack}, Prioritized: true, Rotation: 3})
		regiontest.Check(t, err)
		for k := range byte(3) {
			_, err := s.Append([][]byte{{k, k + 1, k + 2, k + 3}}, 1)
			regiontest.Check(t, err)
		}
		return s
	}
	regiontest.CheckFlaws(t, build, func(s *Store) error { return s.region.Check(s) }, regiontest.Flaws[*Store]{
		"the cursor: does not fit":                  func(s *Store) { s.Head++ },
		"an empty slot's mass: can draw 4 slots":    func(s *Store) { s.Priorities.Put(4, 1) },
		"a row counted twice: above its references": func(s *Store) { s.Retain(s.Row(1), 1) },
		"a row copied: more references":             func(s *Store) { copy(s.Row(2), s.Row(0)) },
	})
}
