package selector

import (
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
)

// A population may be only some of the stored steps. Its Priorities then say which: they are 0 for
// the others, and otherwise the step's own priority or, if the sampler has none, 1. Newest narrows
// any population further.

// Newest returns those of a population's steps that are among the last so many added. The result
// holds until the next call, or until the steps or their priorities change.
func (s *Sampler) Newest(from Population, count int64) Population {
	if count >= from.Size {
		return from
	}
	if p := from.Priorities; p != nil {
		first := p.leaf(from.Slot(from.Added - count))
		s.span.Reset(p.tree)
		s.span.Add(first, min(first+count, from.Capacity))
		s.span.Add(0, first+count-from.Capacity)
		s.narrowed = Priorities{tree: p.tree, ring: p.ring, start: p.start, span: &s.span}
		from.Priorities = &s.narrowed
	}
	from.older = from.Size - count
	return from
}

// Mass is the sum of a population's priorities or, without any, the number of its steps.
func (p Population) Mass() float64 {
	if p.Priorities != nil {
		return p.Priorities.Total()
	}
	return float64(p.Size - p.older)
}

// DrawDistinct is Draw for priorities of 1, and gives no step twice, whatever the policy.
func (s *Sampler) DrawDistinct(from Population, slots []int64, weights []float32) error {
	return s.drawByRank(&s.distinct, from, slots, weights)
}

// ranks is a population of as many steps as this one has, which are all equally likely.
func (s *Sampler) ranks(from Population) Population {
	s.rankCursor = ring.Cursor{Size: int64(from.Mass()), Added: from.Added, Head: from.Head}
	s.rankRing = ring.Ring{Cursor: &s.rankCursor, Capacity: from.Capacity}
	return Population{Ring: &s.rankRing, Region: from.Region}
}

// drawByRank has a policy draw from a ring of just these steps, and then finds each in the real one.
func (s *Sampler) drawByRank(policy Selector, from Population, slots []int64, weights []float32) error {
	masses := region.Scratch(from.Region, &s.masses, len(slots))
	if err := policy.Draw(s.ranks(from), s.random, 0, slots, weights); err != nil {
		return err
	}
	if from.Priorities == nil {
		for i, rank := range slots {
			slots[i] = from.Slot(from.Added - 1 - rank)
		}
		return nil
	}
	for i, rank := range slots {
		masses[i] = float64(rank)
	}
	return from.Priorities.Find(masses, slots)
}

// Reweigh writes the weights of a batch that several draws have filled, from its steps' priorities,
// which it uses up. least is the smallest priority that the first draw could have found.
func (s *Sampler) Reweigh(priorities []float64, least, beta float64, weights []float32) {
	if p, byPriority := s.policy.(*prioritized); byPriority {
		p.weigh(priorities, least, beta, weights)
	}
}
