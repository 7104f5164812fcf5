// Package kernel has the loops that touch every byte of a frame.
//
// Each has a portable version. Where the processor has AVX2, a vector version takes the bulk of the
// input and leaves the rest to it, with the same result bit for bit.
package kernel

import (
	"bytes"
	"math"
	"unsafe"
)

// Scale maps a byte k to the float k * Factor, or k / Factor, rounded once.
type Scale struct {
	Factor float64
	Divide bool
	// PastCache hints that the floats are part of more than any cache holds.
	PastCache bool
}

type float interface{ float32 | float64 }

// Fetch hints that a value will soon be used.
func Fetch[T any](value *T) { fetchLine(unsafe.Pointer(value)) }

// Copy copies src to the start of dst, which must not overlap it.
func Copy(dst, src []byte) {
	dst = dst[:len(src)]
	done := copyBulk(dst, src)
	copy(dst[done:], src[done:])
}

// CopyFetching is Copy, and meanwhile fetches next, which is as long as src and will be read soon.
func CopyFetching(dst, src, next []byte) {
	dst = dst[:len(src)]
	done := copyFetchingBulk(dst, src, next)
	copy(dst[done:], src[done:])
}

// EqualsBoth reports whether b and c both start with the bytes of a. If they are not cached, it is
// quicker than two comparisons, since the processor fetches all three at once.
func EqualsBoth(a, b, c []byte) bool {
	b, c = b[:len(a)], c[:len(a)]
	done, equal := equalBulk(a, b, c)
	return equal && bytes.Equal(a[done:], b[done:]) && bytes.Equal(a[done:], c[done:])
}

const cacheLine = 64

// CopyPastCache is Copy for a dst that is not cached and will not soon be read. It spares the
// processor from first fetching what it overwrites.
func CopyPastCache(dst, src []byte) {
	const least = 2 << 10 // below it, waiting for the last writes takes longer than fetching
	if dst = dst[:len(src)]; len(src) >= least {
		done := copy(dst, src[:-uintptr(unsafe.Pointer(&dst[0]))%cacheLine])
		done += copyPastCacheBulk(dst[done:], src[done:])
		dst, src = dst[done:], src[done:]
	}
	copy(dst, src)
}

// Widen32 writes the float of each byte of src to dst.
func Widen32(dst []float32, src []byte, scale Scale) {
	dst = dst[:len(src)]
	done := widenBulk(dst, src, scale)
	widen(dst[done:], src[done:], scale)
}

// Widen64 is Widen32 for float64.
func Widen64(dst []float64, src []byte, scale Scale) { widen(dst, src, scale) }

// Narrow32 looks for the bytes that widen to exactly the bits of src, and reports whether there are
// such bytes. If not, dst holds nothing of use.
func Narrow32(dst []byte, src []float32, scale Scale) bool {
	dst = dst[:len(src)]
	done, ok := narrowBulk(dst, src, scale)
	return ok && narrow(dst[done:], src[done:], scale, math.Float32bits)
}

// Narrow64 is Narrow32 for float64.
func Narrow64(dst []byte, src []float64, scale Scale) bool {
	return narrow(dst, src, scale, math.Float64bits)
}

// Lookup writes table[k] to dst for each byte k of src.
func Lookup[T any](dst []T, src []byte, table *[256]T) {
	dst = dst[:len(src)]
	for i, k := range src {
		dst[i] = table[k]
	}
}

func (s Scale) inverse() float64 {
	if s.Divide {
		return s.Factor
	}
	return 1 / s.Factor
}

func scaled[F float](k byte, factor F, divide bool) F {
	if divide {
		return F(k) / factor
	}
	return F(k) * factor
}

func widen[F float](dst []F, src []byte, scale Scale) {
	factor := F(scale.Factor)
	for i, k := range src {
		dst[i] = scaled(k, factor, scale.Divide)
	}
}

func narrow[F float, Bits comparable](dst []byte, src []F, scale Scale, bits func(F) Bits) bool {
	factor, inverse := F(scale.Factor), F(scale.inverse())
	for i, value := range src {
		// Whatever a NaN or a huge value converts to, the comparison below rejects it. The
		// conversion to F forbids a fused multiply-add, so that every processor tries the same byte.
		k := byte(int32(F(value*inverse) + 0.5)) //nolint:unconvert // It prevents the fusing.
		if bits(scaled(k, factor, scale.Divide)) != bits(value) {
			return false
		}
		dst[i] = k
	}
	return true
}
