package frames

import (
	"encoding/binary"
	"math"
)

// A patch turns a key frame's payload into another. It is a list of edits, which each move on from
// the last one's place and write a word there:
//
//	| bytes to move on (2) | the word (8) |
//
// Frames of a game differ in a few dozen such words, and writing those is nearly free.
const (
	wordSize = 8
	editSize = 2 + wordSize

	// MinPatched is the size of the smallest payload that Diff takes.
	MinPatched = wordSize
)

// Diff appends the patch from key to payload, or returns false once it would exceed limit bytes.
func Diff(patch, key, payload []byte, limit int) ([]byte, bool) {
	last, end := 0, len(payload)-wordSize
	edit := func(at int) {
		patch = binary.LittleEndian.AppendUint16(patch, uint16(at-last))
		patch, last = append(patch, payload[at:at+wordSize]...), at
	}
	for at := mismatch(key, payload, 0); at < len(payload); at = mismatch(key, payload, last+wordSize) {
		for at = min(at, end); at-last > math.MaxUint16; {
			edit(last + math.MaxUint16)
		}
		if edit(at); len(patch) > limit {
			return patch, false
		}
	}
	return patch, true
}

// mismatch returns the first place from at on where a and b differ, or their length.
func mismatch(a, b []byte, at int) int {
	for a = a[:len(b)]; at+4*wordSize <= len(b); at += 4 * wordSize {
		x, y := (*[4 * wordSize]byte)(a[at:]), (*[4 * wordSize]byte)(b[at:])
		if word(x[0:])^word(y[0:])|(word(x[8:])^word(y[8:]))|(word(x[16:])^word(y[16:]))|(word(x[24:])^word(y[24:])) != 0 {
			break
		}
	}
	for at < len(b) && a[at] == b[at] {
		at++
	}
	return at
}

func word(bytes []byte) uint64 { return binary.LittleEndian.Uint64(bytes) }

// ApplyPatch reports whether every edit was whole, and fell inside the payload.
func ApplyPatch(payload, patch []byte) bool {
	for at := 0; len(patch) >= editSize; patch = patch[editSize:] {
		if at += int(binary.LittleEndian.Uint16(patch)); at > len(payload)-wordSize {
			return false
		}
		binary.LittleEndian.PutUint64(payload[at:], word(patch[2:]))
	}
	return len(patch) == 0
}
