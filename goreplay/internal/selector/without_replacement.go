package selector

import (
	"math/rand/v2"

	"goreplay/goreplay/internal/fault"
)

// withoutReplacement is uniform, except that no step comes twice in a batch.
type withoutReplacement struct {
	uniform
	displaced map[int64]int64 // scratch
}

// Draw runs the start of a Fisher-Yates shuffle, and remembers only the entries that it has moved.
func (w *withoutReplacement) Draw(from Population, random *rand.Rand, _ float64, slots []int64, weights []float32) error {
	if int64(len(slots)) > from.Size {
		return fault.Value("cannot sample %d of %d steps without replacement", len(slots), from.Size)
	}
	clear(w.displaced)
	at := func(position int64) int64 {
		if slot, moved := w.displaced[position]; moved {
			return slot
		}
		return position
	}
	for i := range int64(len(slots)) {
		pick := i + random.Int64N(from.Size-i)
		slots[i], w.displaced[pick], weights[i] = at(pick), at(i), 1
	}
	return nil
}
