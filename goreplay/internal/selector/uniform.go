package selector

import "math/rand/v2"

// uniform gives every step the same chance, in each place of a batch.
type uniform struct{}

func (uniform) Prioritize(errors []float64) { clear(errors) }

func (uniform) Draw(from Population, random *rand.Rand, _ float64, slots []int64, weights []float32) error {
	for i := range slots {
		slots[i], weights[i] = random.Int64N(from.Size), 1
	}
	return nil
}

// Locate starts from the newest step. Another order would change the draws that a seed gives.
func (uniform) Locate(from Population, fractions []float64, slots []int64) error {
	for i, fraction := range fractions {
		age := min(int64(min(fraction, 1)*float64(from.Size)), from.Size-1)
		slots[i], fractions[i] = from.Slot(from.Added-1-age), 1
	}
	return nil
}
