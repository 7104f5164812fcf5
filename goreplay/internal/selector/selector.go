// Package selector decides which stored steps a batch gets.
//
// A Selector is one policy, in a file of its own. A Sampler joins a policy to a buffer's random
// generator. Priorities are the numbers that a policy may draw by, one for each slot of the ring.
//
// Nothing here is safe for concurrent use.
package selector

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/tree"
)

// Population is what there is to draw from. Slots 0 to Size-1 hold steps, and there is at least one.
type Population struct {
	*ring.Ring
	Priorities *Priorities    // nil unless the Spec is Prioritized
	Region     *region.Region // for region.Scratch
	older      int64          // how many steps Sampler.Newest has left out
}

// Selector is a policy for drawing slots. It may keep scratch, but no state: all state lies in the
// region, where forks, other processes and checkpoints find it.
type Selector interface {
	// Prioritize replaces a learner's errors, which are finite, by what Priorities keeps for the steps.
	Prioritize(errors []float64)

	// Draw fills slots, and weights with their importance weights. It gets its scratch, and returns
	// any error, before it has taken a random number.
	Draw(from Population, random *rand.Rand, beta float64, slots []int64, weights []float32) error

	// Locate lays the steps end to end, each as long as it is likely to be drawn. It writes the
	// slot at each fraction of the whole, and replaces the fraction by that step's length.
	Locate(from Population, fractions []float64, slots []int64) error
}

// Spec names a policy, and holds its options.
type Spec struct {
	Replace bool `json:"replace"`

	Prioritized   bool    `json:"prioritized"`
	Alpha         float64 `json:"alpha"`
	Eps           float64 `json:"eps"`
	Floor         float64 `json:"floor"`
	Stratified    bool    `json:"stratified"`
	WeighByBuffer bool    `json:"weigh_by_buffer"`
}

// UnmarshalJSON refuses an unknown key, which would otherwise name another policy without a word.
func (s *Spec) UnmarshalJSON(text []byte) error {
	type fields Spec // without this method
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode((*fields)(s))
}

// Selector returns the policy that the spec names.
func (s Spec) Selector() Selector {
	switch {
	case s.Prioritized:
		return &prioritized{Spec: s}
	case s.Replace:
		return uniform{}
	}
	return &withoutReplacement{}
}

// Prioritize is Selector.Prioritize for any errors. It refuses what Priorities could not hold, and
// then says which that was.
func Prioritize(policy Selector, errors []float64) (bad int, err error) {
	for i, tdError := range errors {
		if !(math.Abs(tdError) <= math.MaxFloat64) {
			return i, fault.Value("an error must be finite, not %g", tdError)
		}
	}
	policy.Prioritize(errors)
	for i, priority := range errors {
		if err := tree.Check(priority); err != nil {
			return i, err
		}
	}
	return 0, nil
}

// Sampler draws with one policy and one generator, which lives in the region.
type Sampler struct {
	Generator *rand.PCG
	random    *rand.Rand
	policy    Selector

	// Scratch, for drawing among some of the steps.
	distinct   withoutReplacement
	masses     []float64
	rankRing   ring.Ring
	rankCursor ring.Cursor
	span       tree.Span
	narrowed   Priorities
}

// New takes a sampler's section from r.
func New(r *region.Region, spec Spec) (*Sampler, error) {
	generator, err := region.Struct[rand.PCG](r)
	if err != nil {
		return nil, err
	}
	return &Sampler{Generator: generator, random: rand.New(generator), policy: spec.Selector()}, nil
}

// Random takes its numbers from the Generator.
func (s *Sampler) Random() *rand.Rand { return s.random }

// Mix moves the generator to a state that depends on both its present state and seed.
func (s *Sampler) Mix(seed uint64) {
	var state [32]byte
	copy(state[:], region.BytesOf([]uint64{s.Generator.Uint64(), s.Generator.Uint64(), seed}))
	scrambler := rand.NewChaCha8(state)
	s.Generator.Seed(scrambler.Uint64(), scrambler.Uint64())
}

// Prioritize is the function of that name, under the sampler's policy.
func (s *Sampler) Prioritize(errors []float64) (bad int, err error) {
	return Prioritize(s.policy, errors)
}

var errEmpty = fault.Value("cannot sample from an empty buffer")

// Draw is Selector.Draw, for a population that may be empty, or only some of the stored steps.
func (s *Sampler) Draw(from Population, beta float64, slots []int64, weights []float32) error {
	if from.Size == 0 {
		return errEmpty
	}
	if _, byPriority := s.policy.(*prioritized); !byPriority && (from.Priorities != nil || from.older > 0) {
		return s.drawByRank(s.policy, from, slots, weights)
	}
	return s.policy.Draw(from, s.random, beta, slots, weights)
}

// Locate is Selector.Locate, for any population that Draw takes, and fractions that may be bad.
func (s *Sampler) Locate(from Population, fractions []float64, slots []int64) error {
	if from.Size == 0 {
		return errEmpty
	}
	for _, fraction := range fractions {
		if !(fraction >= 0) || len(slots) != len(fractions) {
			return fault.Value("cannot locate %d steps, one of them at the fraction %g", len(slots), fraction)
		}
	}
	if from.Priorities != nil {
		return (&prioritized{}).Locate(from, fractions, slots)
	}
	return s.policy.Locate(s.ranks(from), fractions, slots)
}
