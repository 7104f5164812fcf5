package kernel

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

var useAVX2 = cpu.X86.HasAVX2

// bulk is how many of count items the vector loops take, in blocks of a power of two.
func bulk(count, block int) int {
	if !useAVX2 {
		return 0
	}
	return count &^ (block - 1)
}

func copyBulk(dst, src []byte) int {
	n := bulk(len(src), 128)
	if n > 0 {
		copyAVX2(&dst[0], &src[0], n)
	}
	return n
}

func copyFetchingBulk(dst, src, next []byte) int {
	n := bulk(len(src), 128)
	if n > 0 {
		copyFetchingAVX2(&dst[0], &src[0], &next[0], n)
	}
	return n
}

func copyPastCacheBulk(dst, src []byte) int {
	n := bulk(len(src), cacheLine)
	if n > 0 {
		copyPastCacheAVX2(&dst[0], &src[0], n)
	}
	return n
}

func equalBulk(a, b, c []byte) (int, bool) {
	n := bulk(len(a), 128)
	return n, n == 0 || equalAVX2(&a[0], &b[0], &c[0], n)
}

// minCellSize is one vector register.
const minCellSize = 32

func fillBulk(c *Cells, values unsafe.Pointer) (done bool) {
	if done = useAVX2 && c.Size >= minCellSize; done {
		fillAVX2(&c.Rows[0], len(c.Rows), c.Offset, values, c.Size)
	}
	return done
}

func mismatchBulk(c *Cells, values unsafe.Pointer) (row int, done bool) {
	if done = useAVX2 && c.Size >= minCellSize; done {
		row = mismatchAVX2(&c.Rows[0], len(c.Rows), c.Offset, values, c.Size)
	}
	return row, done
}

func widenBulk(dst []float32, src []byte, scale Scale) int {
	n := bulk(len(src), 16)
	switch {
	case n == 0:
	case scale.PastCache && (scale.Divide || scale.Factor == 1) && uintptr(unsafe.Pointer(&dst[0]))%32 == 0:
		widenPastCacheAVX2(&dst[0], &src[0], n, float32(scale.Factor))
	default:
		widenAVX2(&dst[0], &src[0], n, float32(scale.Factor), scale.Divide)
	}
	return n
}

func narrowBulk(dst []byte, src []float32, scale Scale) (int, bool) {
	n := bulk(len(src), 16)
	return n, n == 0 ||
		narrowAVX2(&dst[0], &src[0], n, float32(scale.Factor), float32(scale.inverse()), scale.Divide)
}

func lookup16Bulk(dst []uint16, src []byte, table *[256]uint16) int {
	n := bulk(len(src), 16)
	if n > 0 {
		lookup16AVX2(&dst[0], &src[0], n, table)
	}
	return n
}

func lookup32Bulk(dst []uint32, src []byte, table *[256]uint32) int {
	n := bulk(len(src), 16)
	if n > 0 {
		lookup32AVX2(&dst[0], &src[0], n, table)
	}
	return n
}

func interleave4Bulk(dst []byte, planes [][]byte) int {
	n := bulk(len(planes[0]), 32)
	if n > 0 {
		interleave4AVX2(&dst[0], &planes[0][0], &planes[1][:n][0], &planes[2][:n][0], &planes[3][:n][0], n)
	}
	return n
}

func deinterleave4Bulk(planes [][]byte, src []byte) int {
	n := bulk(len(planes[0]), 16)
	if n > 0 {
		deinterleave4AVX2(&src[0], &planes[0][0], &planes[1][:n][0], &planes[2][:n][0], &planes[3][:n][0], n)
	}
	return n
}

// Prefetch hints that bytes will soon be read.
//
//go:noescape
func Prefetch(bytes []byte)

// FetchItems hints at the first head bytes, and the last byte, of item index>>shift for each index.
// Items have this size. An index outside the array does no harm.
//
//go:noescape
func FetchItems(array []byte, size, head, shift int, indices []int64)

// FetchEach is Fetch for many addresses, which may be nil.
//
//go:noescape
func FetchEach(addresses []unsafe.Pointer)

//go:noescape
func fetchLine(at unsafe.Pointer)

//go:noescape
func copyAVX2(dst, src *byte, n int)

//go:noescape
func copyFetchingAVX2(dst, src, next *byte, n int)

//go:noescape
func copyPastCacheAVX2(dst, src *byte, n int)

//go:noescape
func equalAVX2(a, b, c *byte, n int) bool

//go:noescape
func fillAVX2(rows *unsafe.Pointer, count, offset int, values unsafe.Pointer, size int)

//go:noescape
func mismatchAVX2(rows *unsafe.Pointer, count, offset int, values unsafe.Pointer, size int) int

//go:noescape
func widenAVX2(dst *float32, src *byte, n int, factor float32, divide bool)

//go:noescape
func widenPastCacheAVX2(dst *float32, src *byte, n int, divisor float32)

//go:noescape
func narrowAVX2(dst *byte, src *float32, n int, factor, inverse float32, divide bool) bool

//go:noescape
func lookup16AVX2(dst *uint16, src *byte, n int, table *[256]uint16)

//go:noescape
func lookup32AVX2(dst *uint32, src *byte, n int, table *[256]uint32)

//go:noescape
func interleave4AVX2(merged, a, b, c, d *byte, n int)

//go:noescape
func deinterleave4AVX2(merged, a, b, c, d *byte, n int)
