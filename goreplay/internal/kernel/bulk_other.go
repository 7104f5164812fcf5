//go:build !amd64

package kernel

import "unsafe"

func fetchLine(unsafe.Pointer) {}

func copyBulk(_, _ []byte) int                        { return 0 }
func copyFetchingBulk(_, _, _ []byte) int             { return 0 }
func copyPastCacheBulk(_, _ []byte) int               { return 0 }
func equalBulk(_, _, _ []byte) (int, bool)            { return 0, true }
func fillBulk(*Cells, unsafe.Pointer) bool            { return false }
func mismatchBulk(*Cells, unsafe.Pointer) (int, bool) { return 0, false }
func widenBulk([]float32, []byte, Scale) int          { return 0 }
func narrowBulk([]byte, []float32, Scale) (int, bool) { return 0, true }
func lookup16Bulk([]uint16, []byte, *[256]uint16) int { return 0 }
func lookup32Bulk([]uint32, []byte, *[256]uint32) int { return 0 }
func interleave4Bulk([]byte, [][]byte) int            { return 0 }
func deinterleave4Bulk([][]byte, []byte) int          { return 0 }

// FetchItems hints at the first head bytes, and the last byte, of item index>>shift for each index.
func FetchItems(_ []byte, _, _, _ int, _ []int64) {}

// FetchEach is Fetch for many addresses, which may be nil.
func FetchEach([]unsafe.Pointer) {}

// Prefetch hints that bytes will soon be read.
func Prefetch([]byte) {}
