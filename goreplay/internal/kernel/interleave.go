package kernel

import (
	"slices"

	"goreplay/goreplay/internal/region"
)

// Interleave merges equal planes into dst, taking one item of itemSize bytes from each in turn. If
// there are several groups, each has its share of the planes and of dst.
func Interleave(dst []byte, planes [][]byte, itemSize, groups int) {
	for count := len(planes) / max(groups, 1); len(planes) > 0; planes = planes[count:] {
		interleave(dst, planes[:count], itemSize)
		dst = dst[count*len(planes[0]):]
	}
}

// Deinterleave is the inverse of Interleave.
func Deinterleave(planes [][]byte, src []byte, itemSize, groups int) {
	for count := len(planes) / max(groups, 1); len(planes) > 0; planes = planes[count:] {
		deinterleave(planes[:count], src, itemSize)
		src = src[count*len(planes[0]):]
	}
}

// CanInterleave reports whether so many planes can be merged in so many groups, where 0 means 1.
func CanInterleave(planes, itemSize, groups int) bool {
	return groups >= 0 && planes > max(groups, 1) && planes%max(groups, 1) == 0 && slices.Contains([]int{1, 2, 4, 8}, itemSize)
}

func interleave(dst []byte, planes [][]byte, itemSize int) {
	dst = dst[:len(planes)*len(planes[0])]
	done := 0
	if itemSize == 1 && len(planes) == 4 {
		done = interleave4Bulk(dst, planes)
	}
	for i, plane := range planes {
		moveItems(dst[done*len(planes):], i, len(planes), plane[done:], itemSize, true)
	}
}

func deinterleave(planes [][]byte, src []byte, itemSize int) {
	src = src[:len(planes)*len(planes[0])]
	done := 0
	if itemSize == 1 && len(planes) == 4 {
		done = deinterleave4Bulk(planes, src)
	}
	for i, plane := range planes {
		moveItems(src[done*len(planes):], i, len(planes), plane[done:], itemSize, false)
	}
}

// moveItems copies between a plane and every stride-th item of merged, starting at item first.
func moveItems(merged []byte, first, stride int, plane []byte, itemSize int, merge bool) {
	switch itemSize {
	case 1:
		move[uint8](merged, first, stride, plane, merge)
	case 2:
		move[uint16](merged, first, stride, plane, merge)
	case 4:
		move[uint32](merged, first, stride, plane, merge)
	case 8:
		move[uint64](merged, first, stride, plane, merge)
	default:
		panic("kernel: an interleaved item has 1, 2, 4 or 8 bytes")
	}
}

func move[T any](mergedBytes []byte, first, stride int, planeBytes []byte, merge bool) {
	merged, plane := region.SliceOf[T](mergedBytes), region.SliceOf[T](planeBytes)
	if merge {
		for i, item := range plane {
			merged[first+i*stride] = item
		}
		return
	}
	for i := range plane {
		plane[i] = merged[first+i*stride]
	}
}
