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

// Convert returns the priority under s of the error that has this priority under from. An error that
// from's floor has hidden counts as the largest that it could be.
func (s Spec) Convert(priority float64, from Spec) float64 {
	if s.Alpha == from.Alpha && s.Eps == from.Eps && s.Floor == from.Floor {
		return priority
	}
	tdError := []float64{max(power(priority, 1/from.Alpha)-from.Eps, 0)}
	(&prioritized{Spec: s}).Prioritize(tdError)
	return tdError[0]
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
	p.weigh(masses, from.Priorities.Min(), beta, weights)
	return nil
}

func (p *prioritized) weigh(priorities []float64, least, beta float64, weights []float32) {
	if !p.WeighByBuffer {
		// Positive floats sort as their bits do, and integers need no check for NaN.
		least = math.Float64frombits(slices.Min(region.SliceOf[uint64](region.BytesOf(priorities))))
	}
	for i, priority := range priorities {
		priorities[i] = least / priority
	}
	powers(priorities, beta)
	for i, weight := range priorities {
		weights[i] = float32(weight)
	}
}

func (p *prioritized) Locate(from Population, fractions []float64, slots []int64) error {
	for i := range fractions {
		fractions[i] *= from.Priorities.Total()
	}
	return from.Priorities.Find(fractions, slots)
}
