package replay

import (
	"encoding/binary"
	"slices"

	"goreplay/goreplay/internal/region"
)

// Flags reads a caller's bytes as bools. NumPy and torch take any byte but 0 for true, while Go
// computes with a bool as if it were 0 or 1. So a column that has other bytes is copied.
func Flags(column []byte) []bool {
	if allZeroOrOne(column) {
		return region.SliceOf[bool](column)
	}
	flags := make([]bool, len(column))
	for i, value := range column {
		flags[i] = value != 0
	}
	return flags
}

func allZeroOrOne(column []byte) bool {
	const lowBits = 0x0101010101010101
	var bits uint64
	for ; len(column) >= 8; column = column[8:] {
		bits |= binary.LittleEndian.Uint64(column)
	}
	for _, value := range column {
		bits |= uint64(value)
	}
	return bits&^lowBits == 0
}

// mendAgentFlags does what Flags does to the agents' columns, which come among the Values.
func (b *Buffer) mendAgentFlags(steps *Steps) {
	for field := b.first[Agents]; field < b.first[Agents+1]; field++ {
		if column := steps.Values[field]; !allZeroOrOne(column) {
			steps.Values = slices.Clone(steps.Values) // the list is the caller's too
			steps.Values[field] = region.BytesOf(Flags(column))
		}
	}
}
