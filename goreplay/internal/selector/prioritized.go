package selector

import (
	"math"
	"math/rand/v2"
	"slices"

	"goreplay/goreplay/internal/region"
)

// prioritized draws each step in proportion to its priority, as in Schaul et al. (2016).
type prioritized struct {
	Spec
	masses []float64 // scratch
}

func (p *prioritized) Prioritize(errors []float64) {
	for i, tdError := range errors {
		errors[i] = max(math.Abs(tdError)+p.Eps, p.Floor)
	}
	powers(errors, p.Alpha)
}

func (p *prioritized) Draw(from Population, random *rand.Rand, beta float64, slots []int64, weights []float32) error {
	if err := from.Priorities.CheckMass(); err != nil {
		return err
	}
	masses, total := region.Scratch(from.Region, &p.masses, len(slots)), from.Priorities.Total()
	for i := range masses {
		if p.Stratified {
			// Each goes to a random place, so that any slice of the batch is a fair sample.
			place := random.IntN(i + 1)
			masses[i] = masses[place]
			masses[place] = (float64(i) + rounded(random.Float64())) / float64(len(masses)) * total
		} else {
			masses[i] = random.Float64() * total
		}
	}
	if err := from.Priorities.Find(masses, slots); err != nil || len(slots) == 0 {
		return err
	}
	priorities, least := masses, from.Priorities.Min()
	if !p.WeighByBuffer {
		least = slices.Min(priorities)
	}
	for i, priority := range priorities {
		priorities[i] = least / priority
	}
	powers(priorities, beta)
	for i, weight := range priorities {
		weights[i] = float32(weight)
	}
	return nil
}

func (p *prioritized) Locate(from Population, fractions []float64, slots []int64) error {
	for i := range fractions {
		fractions[i] *= from.Priorities.Total()
	}
	return from.Priorities.Find(fractions, slots)
}
