package selector

import (
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
)

// These draw from some of the stored steps. The population's Priorities say which: they are 0 for
// the others, and otherwise the step's own priority or, if the sampler has none, 1.

// DrawAmong is Draw for such a population, which must have a step to draw.
func (s *Sampler) DrawAmong(from Population, beta float64, slots []int64, weights []float32) error {
	if _, byPriority := s.policy.(*prioritized); byPriority {
		return s.policy.Draw(from, s.random, beta, slots, weights)
	}
	return s.drawByRank(s.policy, from, slots, weights)
}

// DrawDistinct is DrawAmong for priorities of 1, and gives no step twice, whatever the policy.
func (s *Sampler) DrawDistinct(from Population, slots []int64, weights []float32) error {
	return s.drawByRank(&s.distinct, from, slots, weights)
}

// LocateAmong is Sampler.Locate for such a population, whatever the policy.
func LocateAmong(from Population, fractions []float64, slots []int64) error {
	return (&Sampler{policy: &prioritized{}}).Locate(from, fractions, slots)
}

// drawByRank has a policy draw from a ring of just these steps, and then finds each in the real one.
func (s *Sampler) drawByRank(policy Selector, from Population, slots []int64, weights []float32) error {
	masses := region.Scratch(from.Region, &s.masses, len(slots))
	ranks := &ring.Ring{Cursor: &ring.Cursor{Size: int64(from.Priorities.Positive())}}
	if err := policy.Draw(Population{Ring: ranks, Region: from.Region}, s.random, 0, slots, weights); err != nil {
		return err
	}
	for i, rank := range slots {
		masses[i] = float64(rank)
	}
	return from.Priorities.Find(masses, slots)
}
