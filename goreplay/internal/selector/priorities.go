package selector

import (
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/tree"
)

// Priorities has a number for each slot of a ring. Laid end to end they make up the mass, which
// starts at a chosen slot and runs on from there, round the ring.
type Priorities struct {
	tree  *tree.Tree
	ring  *ring.Ring
	start int64
	span  *tree.Span // if set, Total, Min and Find know only these leaves
	// Scratch.
	leaves  []int64
	highest []float64
}

// NewPriorities takes its sections from r. The mass starts at the slot start.
func NewPriorities(r *region.Region, of *ring.Ring, start int64) (*Priorities, error) {
	sums, err := tree.New(r, int(of.Capacity))
	if err != nil {
		return nil, err
	}
	needed := of.Written
	if start != 0 {
		needed = of.Capacity // the first slots have the last leaves
	}
	of.PrepareBeside = sums.Prepare
	return &Priorities{tree: sums, ring: of, start: start}, sums.Prepare(int(needed))
}

// Check returns an error unless a slot can have this priority.
func Check(priority float64) error { return tree.Check(priority) }

func (p *Priorities) leaf(slot int64) int64 {
	if slot < p.start {
		return slot - p.start + p.ring.Capacity
	}
	return slot - p.start
}

// Total is the sum of all priorities.
func (p *Priorities) Total() float64 {
	if p.span != nil {
		return p.span.Total()
	}
	return p.tree.Total()
}

// Min is the smallest positive priority, or 0 if there is none.
func (p *Priorities) Min() float64 {
	if p.span != nil {
		return p.span.Min()
	}
	return p.tree.Min()
}

// Max is the largest priority.
func (p *Priorities) Max() float64 { return p.tree.Max() }

// Positive is the number of priorities above 0.
func (p *Priorities) Positive() int { return p.tree.Positive() }

// Of returns the priority of a slot.
func (p *Priorities) Of(slot int64) float64 { return p.tree.Get(p.leaf(slot)) }

// MassBefore adds up the priorities that come before a slot's.
func (p *Priorities) MassBefore(slot int64) float64 { return p.tree.SumBefore(p.leaf(slot)) }

// HighestOr returns Max, or fallback if that is 0 or p is nil.
func (p *Priorities) HighestOr(fallback float64) float64 {
	if p == nil || p.tree.Max() == 0 {
		return fallback
	}
	return p.tree.Max()
}

// Put gives any slot, live or not, a priority that has passed Check. It does nothing if p is nil.
func (p *Priorities) Put(slot int64, priority float64) {
	if p != nil {
		p.tree.SetRun(p.leaf(slot), []float64{priority})
	}
}

// PutRun is Put for so many consecutive slots. Without priorities, each gets HighestOr(1). The mass
// must start at slot 0.
func (p *Priorities) PutRun(first int64, count int, priorities []float64) {
	if p == nil {
		return
	}
	if len(priorities) == 0 {
		p.highest = slices.Grow(p.highest[:0], count)[:count]
		priorities = p.highest
		for i, highest := 0, p.HighestOr(1); i < count; i++ {
			priorities[i] = highest
		}
	}
	p.tree.SetRun(first, priorities)
}

// Set changes the priorities of live slots, all or none. Where a slot comes twice, the last wins.
func (p *Priorities) Set(slots []int64, priorities []float64) error {
	if len(slots) != len(priorities) {
		return fault.Value("%d indices came with %d priorities", len(slots), len(priorities))
	}
	for i, slot := range slots {
		if slot < 0 || slot >= p.ring.Size {
			return fault.Index("slot %d holds no step: %d are stored", slot, p.ring.Size)
		}
		if err := tree.Check(priorities[i]); err != nil {
			return err
		}
	}
	const most = 8192 // at a time, so that the tree's scratch stays small
	for part := range slices.Chunk(slots, most) {
		p.leaves = p.leaves[:0]
		for _, slot := range part {
			p.leaves = append(p.leaves, p.leaf(slot))
		}
		p.tree.Set(p.leaves, priorities[:len(part)])
		priorities = priorities[len(part):]
	}
	return nil
}

// CheckMass returns an error unless there is a slot to find.
func (p *Priorities) CheckMass() error {
	if p.Total() == 0 {
		return fault.Value("cannot sample: none of the %d stored steps has a priority above 0", p.ring.Size)
	}
	return nil
}

// Find writes the slot at each mass to slots, and replaces the mass by that slot's priority.
func (p *Priorities) Find(masses []float64, slots []int64) error {
	if err := p.CheckMass(); err != nil {
		return err
	}
	for _, mass := range masses {
		if !(mass >= 0) {
			return fault.Value("a mass cannot be %g", mass)
		}
	}
	if p.span != nil {
		p.span.Find(masses, slots)
	} else {
		p.tree.Find(masses, slots)
	}
	for i := range masses {
		masses[i] = p.tree.Get(slots[i])
		if slots[i] += p.start; slots[i] >= p.ring.Capacity {
			slots[i] -= p.ring.Capacity
		}
	}
	return nil
}

// Repair recomputes the sums after an undo, which may have taken back so many new rows. The mass
// must start at slot 0, as a shared buffer's does. It does nothing if p is nil.
func (p *Priorities) Repair(rows int64) {
	if p != nil {
		p.tree.Repair(min(p.ring.Written+rows, p.ring.Capacity))
	}
}
