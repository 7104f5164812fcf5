package kernel

import (
	"bytes"
	"slices"
	"testing"
)

// painted returns items of so many different values, with runs of every length among them.
func painted(itemSize, values, items int) (src []byte) {
	colours, choices := noise(1, values*itemSize), noise(2, 2*items+2*values)
	for k := range values {
		colours[k*itemSize], colours[k*itemSize+1] = byte(k), byte(k>>8)
	}
	for at := 0; len(src) < items*itemSize; at++ {
		k, run := at, 1
		if at >= values {
			k, run = int(choices[2*at])%values, max(int(choices[2*at+1])-210, 1)
		}
		src = append(src, bytes.Repeat(colours[k*itemSize:][:itemSize], run)...)
	}
	return src[:items*itemSize]
}

func TestAPaletteGivesBackEveryBit(t *testing.T) {
	eachVersion(t, func(t *testing.T) {
		for _, itemSize := range []int{2, 4, 8} {
			for _, values := range []int{1, 2, 17, PaletteSize} {
				var p Palette
				for offset, items := range testLengths {
					src := painted(itemSize, values, items)
					numbers, back := guarded(t, offset, items), guarded(t, offset, len(src))
					if !p.Narrow(numbers, src, itemSize, values) || p.Count != min(values, items) || PlainlyExceeds(src, itemSize, values) {
						t.Fatalf("%d items of %d bytes with %d values gave %d", items, itemSize, values, p.Count)
					}
					if p.Values.Widen(back, numbers, itemSize); !bytes.Equal(back, src) || p.Lacks(src, itemSize) != 0 {
						t.Fatalf("%d items of %d bytes with %d values differ", items, itemSize, values)
					}
				}
			}
		}
	})
}

func TestAPaletteStopsAtItsLimit(t *testing.T) {
	for _, itemSize := range []int{2, 4, 8} {
		var p Palette
		src, numbers := painted(itemSize, 300, 300), make([]byte, 300)
		for _, limit := range []int{40, 1000} {
			if p.Narrow(numbers, src, itemSize, limit) || p.Lacks(src, itemSize) != 300-min(limit, PaletteSize) {
				t.Errorf("items of %d bytes: a limit of %d let in %d", itemSize, limit, p.Count)
			}
		}
		if p.Reset(); p.Lacks(src, itemSize) != 300 || !PlainlyExceeds(src, itemSize, 100) {
			t.Errorf("items of %d bytes: values outlived a reset, or noise was not seen", itemSize)
		}
	}
}

func TestGroupsAreInterleavedApart(t *testing.T) {
	planes, merged := slices.Collect(slices.Chunk([]byte("aAbBcCdDeEfF"), 2)), make([]byte, 12)
	back := make([]byte, 12)
	Interleave(merged, planes, 1, 2)
	Deinterleave(slices.Collect(slices.Chunk(back, 2)), merged, 1, 2)
	if string(merged) != "abcABCdefDEF" || string(back) != "aAbBcCdDeEfF" {
		t.Errorf("got %s and %s", merged, back)
	}
	for groups, can := range map[int]bool{-1: false, 0: true, 3: true, 4: false, 6: false, 7: false} {
		if CanInterleave(6, 1, groups) != can {
			t.Errorf("six planes in %d groups: %v", groups, !can)
		}
	}
}
