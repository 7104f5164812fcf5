package compat

import "math/bits"

// PickDistinct picks different numbers below population from 32-bit random words, as Python's
// random.sample does in a large population: it takes the top bits of each word, and rejects those
// that are out of range or already picked.
//
// It goes on filling picks, of which the first have are filled, and returns how many now are.
// There may be no more words than picks to fill, so that every word is used. seen is a hash set
// that the caller keeps between calls: zeros at first, and a power of two longer than picks.
func PickDistinct(words []uint32, population uint32, picks []int64, have int, seen []uint32) int {
	shift := bits.LeadingZeros32(population)
	for _, word := range words {
		// A pick is kept plus one, so that zero is a gap.
		if pick := word >> shift; pick < population && insert(seen, pick+1) {
			picks[have] = int64(pick)
			have++
		}
	}
	return have
}

func insert(set []uint32, member uint32) (isNew bool) {
	mask := uint32(len(set) - 1)
	at := member & mask
	for set[at] != 0 && set[at] != member {
		at = (at + 1) & mask
	}
	isNew, set[at] = set[at] == 0, member
	return isNew
}
