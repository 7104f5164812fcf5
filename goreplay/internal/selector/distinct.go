package selector

import "math/bits"

// Distinct picks different numbers from 32-bit words that another generator hands in. It takes the
// top bits of each word and rejects those out of range or already picked, as Python's
// random.sample does in a large population.
type Distinct struct {
	seen []uint32 // open addressing; a pick is kept plus one, so that zero is a gap
}

// Pick goes on filling picks, of which it has filled the first have, and returns how many are now
// filled. There may be no more words than picks to fill, so that every word is used.
func (d *Distinct) Pick(words []uint32, population uint32, picks []int64, have int) int {
	if have == 0 {
		size := 4 << bits.Len(uint(len(picks)))
		if cap(d.seen) < size {
			d.seen = make([]uint32, size)
		}
		d.seen = d.seen[:size]
		clear(d.seen)
	}
	shift := bits.LeadingZeros32(population)
	for _, word := range words {
		if pick := word >> shift; pick < population && d.remember(pick+1) {
			picks[have] = int64(pick)
			have++
		}
	}
	return have
}

func (d *Distinct) remember(key uint32) (isNew bool) {
	mask := uint32(len(d.seen) - 1)
	at := key & mask
	for d.seen[at] != 0 && d.seen[at] != key {
		at = (at + 1) & mask
	}
	isNew, d.seen[at] = d.seen[at] == 0, key
	return isNew
}
