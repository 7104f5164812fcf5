package selector

import (
	"math/bits"
	"math/rand/v2"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
)

// withoutReplacement is uniform, except that no step comes twice in a batch.
type withoutReplacement struct {
	uniform
	displaced []displacement // scratch
}

// A displacement says which slot the shuffle has moved to a position. It counts positions from 1,
// so that 0 marks an empty entry of the hash table.
type displacement struct{ position, slot uint32 }

// Draw runs the start of a Fisher-Yates shuffle, and remembers only the entries that it has moved.
func (w *withoutReplacement) Draw(from Population, random *rand.Rand, _ float64, slots []int64, weights []float32) error {
	if int64(len(slots)) > from.Size {
		return fault.Value("cannot sample %d of %d steps without replacement", len(slots), from.Size)
	}
	width := bits.Len(uint(len(slots) + len(slots)/2))
	table := region.Scratch(from.Region, &w.displaced, 1<<width)
	clear(table)
	find := func(position int64) (*displacement, int64) {
		for at := int(uint64(position) * 0x9E3779B97F4A7C15 >> (64 - width)); ; at = (at + 1) & (len(table) - 1) {
			switch entry := &table[at]; int64(entry.position) {
			case 0:
				return entry, position
			case position + 1:
				return entry, int64(entry.slot)
			}
		}
	}
	for i := range int64(len(slots)) {
		pick := i + random.Int64N(from.Size-i)
		_, first := find(i)
		entry, slot := find(pick)
		*entry, slots[i], weights[i] = displacement{uint32(pick + 1), uint32(first)}, slot, 1
	}
	return nil
}
