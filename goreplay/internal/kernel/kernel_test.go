package kernel

import (
	"bytes"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
)

var (
	testScales = []Scale{{Factor: 1}, {Factor: 255, Divide: true}, {Factor: 1.0 / 255}, {Factor: 127.5, Divide: true}}
	// Both sides of each block size of the vector loops.
	testLengths = []int{0, 1, 15, 16, 17, 31, 32, 33, 63, 127, 128, 129, 256, 257, 1001}
)

const guard = 0xA5

func noise(seed, length int) []byte {
	out := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(out)
	return out
}

// guarded returns bytes at an offset from alignment, and fails the test if their neighbours change.
func guarded(t *testing.T, offset, length int) []byte {
	t.Helper()
	all := bytes.Repeat([]byte{guard}, 128+offset+length+128)
	start, end := 128+offset, 128+offset+length
	t.Cleanup(func() {
		if outside := slices.Concat(all[:start], all[end:]); bytes.Count(outside, []byte{guard}) != len(outside) {
			t.Errorf("wrote outside %d bytes at offset %d", length, offset)
		}
	})
	return all[start:end:end]
}

// exact scales a byte in software, rounding once to a precision, from a factor of that precision.
func exact(k byte, scale Scale, precision uint) float64 {
	factor := big.NewFloat(scale.Factor).SetPrec(precision)
	result, value := new(big.Float).SetPrec(precision), big.NewFloat(float64(k))
	if scale.Divide {
		result.Quo(value, factor)
	} else {
		result.Mul(value, factor)
	}
	rounded, _ := result.Float64()
	return rounded
}

func exactFloats(src []byte, scale Scale) (singles []float32, doubles []float64) {
	for _, k := range src {
		singles, doubles = append(singles, float32(exact(k, scale, 24))), append(doubles, exact(k, scale, 53))
	}
	return singles, doubles
}

func TestCopy(t *testing.T) {
	eachVersion(t, func(t *testing.T) {
		for offset, length := range testLengths {
			src, dst := noise(length, length+3)[3:], guarded(t, offset, length)
			if Copy(dst, src); !bytes.Equal(dst, src) {
				t.Errorf("%d bytes differ", length)
			}
			next := noise(1, length)
			if CopyFetching(dst, next, src); !bytes.Equal(dst, next) {
				t.Errorf("%d bytes differ when others are fetched", length)
			}
		}
	})
}

func TestWidenAndNarrowAreExact(t *testing.T) {
	inputs := [][]byte{make([]byte, 256)}
	for k := range inputs[0] {
		inputs[0][k] = byte(k)
	}
	for _, length := range testLengths {
		inputs = append(inputs, noise(length, length+1)[1:])
	}
	eachVersion(t, func(t *testing.T) {
		for _, scale := range testScales {
			for offset, src := range inputs {
				singles, doubles := exactFloats(src, scale)
				wide32, wide64 := guarded(t, offset, 4*len(src)), guarded(t, offset, 8*len(src))
				Widen32(region.SliceOf[float32](wide32), src, scale)
				Widen64(region.SliceOf[float64](wide64), src, scale)
				if !bytes.Equal(wide32, region.BytesOf(singles)) || !bytes.Equal(wide64, region.BytesOf(doubles)) {
					t.Fatalf("%+v: %d bytes widen wrongly", scale, len(src))
				}
				from32, from64 := guarded(t, offset, len(src)), guarded(t, offset, len(src))
				if !Narrow32(from32, region.SliceOf[float32](wide32), scale) || !bytes.Equal(from32, src) ||
					!Narrow64(from64, region.SliceOf[float64](wide64), scale) || !bytes.Equal(from64, src) {
					t.Fatalf("%+v: %d floats narrow wrongly", scale, len(src))
				}
			}
		}
	})
}

func TestNarrowRejectsOneStrayValueAnywhere(t *testing.T) {
	eachVersion(t, func(t *testing.T) {
		for _, scale := range testScales {
			singles, doubles := exactFloats(noise(1, 37), scale)
			unit, dst := exact(1, scale, 53), make([]byte, len(singles))
			strays32 := []float32{math.SmallestNonzeroFloat32, math.Nextafter32(singles[0], 999), math.Nextafter32(singles[0], -1)}
			strays64 := []float64{math.SmallestNonzeroFloat64, math.Nextafter(doubles[0], 999), math.Nextafter(doubles[0], -1)}
			for _, k := range []float64{math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1), -1, -256, 0.5, 255.5, 256, 257, 1 << 31, 1 << 32} {
				strays32, strays64 = append(strays32, float32(k*unit)), append(strays64, k*unit)
			}
			for at := range singles {
				for i := range strays32 {
					with32, with64 := slices.Clone(singles), slices.Clone(doubles)
					with32[at], with64[at] = strays32[i], strays64[i]
					if Narrow32(dst, with32, scale) || Narrow64(dst, with64, scale) {
						t.Fatalf("%+v: took %g at %d for a byte", scale, strays64[i], at)
					}
				}
			}
		}
	})
}

func TestInterleave(t *testing.T) {
	eachVersion(t, func(t *testing.T) {
		for _, shape := range [][2]int{{4, 1}, {3, 1}, {5, 1}, {4, 2}, {2, 4}, {4, 8}} {
			count, itemSize := shape[0], shape[1]
			for offset, items := range testLengths {
				var planes, back [][]byte
				for i := range count {
					planes, back = append(planes, noise(i, items*itemSize)), append(back, guarded(t, offset, items*itemSize))
				}
				var want []byte
				for item := range items {
					for _, plane := range planes {
						want = append(want, plane[item*itemSize:][:itemSize]...)
					}
				}
				merged := guarded(t, offset, len(want))
				Interleave(merged, planes, itemSize, 1)
				Deinterleave(back, want, itemSize, 1)
				if !bytes.Equal(merged, want) || !slices.EqualFunc(back, planes, bytes.Equal) {
					t.Fatalf("%d planes of %d items of %d bytes differ", count, items, itemSize)
				}
			}
		}
	})
}

func TestWideningPastTheCacheGivesTheSameBitsAtAnyAlignment(t *testing.T) {
	src := make([]byte, 300)
	for i := range src {
		src[i] = byte(i)
	}
	for _, scale := range []Scale{{Factor: 1}, {Factor: 255, Divide: true}, {Factor: 1.0 / 255}} {
		want, got := make([]float32, len(src)), make([]float32, len(src)+8)
		widen(want, src, scale)
		scale.PastCache = true
		for shift := range 8 {
			clear(got)
			if Widen32(got[shift:], src, scale); !slices.Equal(got[shift:][:len(src)], want) {
				t.Errorf("%+v, shifted by %d, gave other floats", scale, shift)
			}
		}
	}
}
