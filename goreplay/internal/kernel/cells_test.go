package kernel

import (
	"bytes"
	"slices"
	"testing"
	"unsafe"
)

const cellGap = 5

// spacedCells lie cellGap bytes apart, with guards between. The second is skipped.
func spacedCells(size int) (Cells, []byte) {
	memory := bytes.Repeat([]byte{guard}, 4*(cellGap+size)+cellGap)
	cells := Cells{Rows: make([]unsafe.Pointer, 4), Offset: cellGap, Size: size}
	for _, row := range []int{0, 2, 3} {
		cells.Rows[row] = unsafe.Pointer(&memory[row*(cellGap+size)])
	}
	return cells, memory
}

func TestFillWritesEachValueAndNothingElse(t *testing.T) {
	eachVersion(t, func(t *testing.T) {
		for size := 1; size <= 140; size++ {
			cells, memory := spacedCells(size)
			values, want := noise(size, 4*size), slices.Clone(memory)
			for _, row := range []int{0, 2, 3} {
				copy(want[row*(cellGap+size)+cellGap:], values[row*size:][:size])
			}
			if cells.Fill(values); !bytes.Equal(memory, want) {
				t.Errorf("values of %d bytes became %v", size, memory)
			}
		}
	})
}

func TestCopyPastCacheAtEveryAlignment(t *testing.T) {
	eachVersion(t, func(t *testing.T) {
		for shift := range 70 {
			src := noise(shift, 2040+3*shift)
			dst := guarded(t, shift, len(src))
			if CopyPastCache(dst, src); !bytes.Equal(dst, src) {
				t.Errorf("%d bytes, shifted by %d, have changed", len(src), shift)
			}
		}
	})
}

func TestEqualSeesEveryByte(t *testing.T) {
	eachVersion(t, func(t *testing.T) {
		for _, size := range []int{1, 127, 128, 700} {
			a := noise(size, size)
			b := append(slices.Clone(a), 7)
			for at := range a {
				if b[at] ^= 1 << (at % 8); EqualsBoth(a, a, b) || EqualsBoth(a, b, a) || EqualsBoth(a, b, b) {
					t.Fatalf("a change in byte %d of %d is missed", at, size)
				}
				b[at] = a[at]
			}
			if !EqualsBoth(a, b, b) {
				t.Errorf("%d equal bytes are not", size)
			}
		}
	})
}

func TestMismatchSeesEveryByteOfTheRowsThatAreThere(t *testing.T) {
	eachVersion(t, func(t *testing.T) {
		for size := 1; size <= 140; size++ {
			cells, _ := spacedCells(size)
			values := noise(size, 4*size)
			cells.Fill(values)
			for at := range values {
				want := []int{0, 4, 2, 3}[at/size]
				values[at] ^= 1 << (at % 8)
				if first, later := cells.Mismatch(values, 0), cells.Mismatch(values, at/size+1); first != want || later != 4 {
					t.Fatalf("a change in byte %d, with values of %d, is found in row %d and then %d", at, size, first, later)
				}
				values[at] ^= 1 << (at % 8)
			}
		}
	})
}

func TestGatherReadsEachValueAndWritesNothingElse(t *testing.T) {
	for size := 1; size <= 2*ShortCell; size++ {
		cells, _ := spacedCells(size)
		want := noise(size, 4*size)
		cells.Fill(want)
		clear(want[size : 2*size])
		got := bytes.Repeat([]byte{guard}, 4*size+1)
		if cells.Gather(got); !bytes.Equal(got, append(want, guard)) {
			t.Errorf("values of %d bytes became %v", size, got)
		}
	}
}
