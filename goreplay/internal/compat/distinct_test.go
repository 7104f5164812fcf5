package compat

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestDistinctRejectsAsPythonDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for _, c := range []struct{ population, bits, count int }{{1, 1, 1}, {64, 7, 64}, {100, 7, 30}, {1<<31 - 1, 31, 200}, {63, 6, 5}} {
		picks, want, seen := make([]int64, c.count), []int64{}, make([]uint32, 256)
		for have := 0; have < c.count; {
			words := make([]uint32, c.count-have)
			for i := range words {
				words[i] = random.Uint32()
				if pick := int64(words[i] >> (32 - c.bits)); pick < int64(c.population) && !slices.Contains(want, pick) {
					want = append(want, pick)
				}
			}
			if have = PickDistinct(words, uint32(c.population), picks, have, seen); !slices.Equal(picks[:have], want) {
				t.Fatalf("%+v: picked %v, not %v", c, picks[:have], want)
			}
		}
	}
}
