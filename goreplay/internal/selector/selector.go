// Package selector draws slots from a store, uniformly or by priority.
package selector

import (
	"math"
	"math/rand/v2"
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/tree"
)

// Spec holds the options of both kinds of sampling.
type Spec struct {
	Replace bool `json:"replace"`

	Prioritized   bool    `json:"prioritized"`
	Alpha         float64 `json:"alpha"`
	Eps           float64 `json:"eps"`
	Floor         float64 `json:"floor"`
	Stratified    bool    `json:"stratified"`
	WeighByBuffer bool    `json:"weigh_by_buffer"`
}

// Sampler is not safe for concurrent use. Its generator lives in the region.
type Sampler struct {
	Spec
	Generator *rand.PCG
	random    *rand.Rand
	masses    []float64
	displaced map[int64]int64
}

// New takes a sampler's section from r.
func New(r *region.Region, spec Spec) (*Sampler, error) {
	generator, err := region.Struct[rand.PCG](r)
	if err != nil {
		return nil, err
	}
	return &Sampler{Spec: spec, Generator: generator, random: rand.New(generator), displaced: map[int64]int64{}}, nil
}

// Mix moves the generator to a state that depends on both its present state and key.
func (s *Sampler) Mix(key uint64) {
	var seed [32]byte
	copy(seed[:], region.BytesOf([]uint64{s.Generator.Uint64(), s.Generator.Uint64(), key}))
	scrambler := rand.NewChaCha8(seed)
	s.Generator.Seed(scrambler.Uint64(), scrambler.Uint64())
}

// Priority turns a learner's error into a priority that has passed tree.Check.
func (s *Sampler) Priority(tdError float64) (float64, error) {
	if math.IsNaN(tdError) || math.IsInf(tdError, 0) {
		return 0, fault.Value("an error must be finite, not %g", tdError)
	}
	if !s.Prioritized {
		return 0, nil
	}
	priority := power(max(math.Abs(tdError)+s.Eps, s.Floor), s.Alpha)
	return priority, tree.Check(priority)
}

// power skips the general steps of math.Pow for the usual exponents, and a third of its time.
func power(base, exponent float64) float64 {
	if exponent > 0 && exponent < 1 && exponent != 0.5 {
		return math.Exp(exponent * math.Log(base))
	}
	return math.Pow(base, exponent)
}

// Draw fills slots, and weights with their importance weights. After an error the generator has
// not moved.
func (s *Sampler) Draw(from *store.Store, beta float64, slots []int64, weights []float32) error {
	switch {
	case from.Size == 0:
		return fault.Value("cannot sample from an empty buffer")
	case s.Prioritized:
		return s.drawByPriority(from, beta, slots, weights)
	case s.Replace:
		for i := range slots {
			slots[i] = s.random.Int64N(from.Size)
		}
	case int64(len(slots)) > from.Size:
		return fault.Value("cannot sample %d of %d steps without replacement", len(slots), from.Size)
	default:
		s.drawDistinct(from.Size, slots)
	}
	for i := range weights {
		weights[i] = 1
	}
	return nil
}

// drawDistinct runs the start of a Fisher-Yates shuffle, and remembers only the entries it moved.
func (s *Sampler) drawDistinct(size int64, slots []int64) {
	clear(s.displaced)
	at := func(position int64) int64 {
		if slot, moved := s.displaced[position]; moved {
			return slot
		}
		return position
	}
	for i := range int64(len(slots)) {
		pick := i + s.random.Int64N(size-i)
		slots[i], s.displaced[pick] = at(pick), at(i)
	}
}

func (s *Sampler) drawByPriority(from *store.Store, beta float64, slots []int64, weights []float32) error {
	if err := from.CheckMass(); err != nil {
		return err
	}
	s.masses = slices.Grow(s.masses[:0], len(slots))[:len(slots)]
	masses, total := s.masses, from.Tree.Total()
	for i := range masses {
		if s.Stratified {
			// Each goes to a random place, so that any slice of the batch is a fair sample.
			place := s.random.IntN(i + 1)
			masses[i] = masses[place]
			masses[place] = (float64(i) + s.random.Float64()) / float64(len(masses)) * total
		} else {
			masses[i] = s.random.Float64() * total
		}
	}
	if err := from.Find(masses, slots); err != nil || len(slots) == 0 {
		return err
	}
	priorities, least := masses, from.Tree.Min()
	if !s.WeighByBuffer {
		least = slices.Min(priorities)
	}
	for i, priority := range priorities {
		weights[i] = float32(power(least/priority, beta))
	}
	return nil
}
