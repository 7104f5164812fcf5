package kernel

import (
	"bytes"
	"unsafe"

	"goreplay/goreplay/internal/region"
)

// Cells is a column whose values lie anywhere: one of Size bytes at an Offset from each of some
// addresses. A nil address is a row to skip.
//
// A small value takes so little time that a bounds check or a call for each would show, so the
// loops here check their lengths once and then work on addresses.
type Cells struct {
	Rows         []unsafe.Pointer
	Offset, Size int
}

func (c *Cells) cell(row int) []byte { return region.BytesAt(c.Rows[row], c.Offset, c.Size) }

// start is the address of a column that has a value for each row, or nil if there is nothing to do.
func (c *Cells) start(values []byte) unsafe.Pointer {
	if len(c.Rows)*c.Size == 0 {
		return nil
	}
	return unsafe.Pointer(&values[:len(c.Rows)*c.Size][0])
}

// Fill copies value i of a column to the cell of row i.
func (c *Cells) Fill(values []byte) {
	if len(c.Rows) == 1 && c.Rows[0] != nil { // one step at a time is the most common way to add
		copy(c.cell(0), values[:c.Size])
		return
	}
	// For a short value, two moves that may overlap cost far less than a call of copy.
	switch from := c.start(values); {
	case from == nil || fillBulk(c, from):
	case c.Size <= 2:
		fillByEnds[byte](c, from)
	case c.Size >= 4 && c.Size <= 8:
		fillByEnds[uint32](c, from)
	case c.Size >= 8 && c.Size <= 16:
		fillByEnds[uint64](c, from)
	case c.Size >= 16 && c.Size <= 32:
		fillByEnds[twoWords](c, from)
	default:
		for i, row := range c.Rows {
			if row != nil {
				copy(c.cell(i), values[i*c.Size:])
			}
		}
	}
}

// Unlike an array, this stays in registers.
type twoWords struct{ Low, High uint64 }

func fillByEnds[T any](c *Cells, from unsafe.Pointer) {
	var part T
	offset, size, rest := c.Offset, c.Size, c.Size-int(unsafe.Sizeof(part))
	for i, row := range c.Rows {
		if row != nil {
			cell, value := unsafe.Add(row, offset), unsafe.Add(from, i*size)
			first, last := *(*T)(value), *(*T)(unsafe.Add(value, rest))
			*(*T)(cell), *(*T)(unsafe.Add(cell, rest)) = first, last
		}
	}
}

// Gather is the reverse of Fill, and gives zeros for a row that is skipped.
func (c *Cells) Gather(values []byte) {
	to := c.start(values)
	switch {
	case to == nil:
	case c.Size < 4:
		gatherInParts[byte](c, to)
	case c.Size < 8:
		gatherInParts[[4]byte](c, to)
	case c.Size < 16:
		gatherInParts[[8]byte](c, to)
	case c.Size <= ShortCell:
		gatherInParts[[16]byte](c, to)
	default:
		early := max(4<<10/c.Size, 1) // so that about a page is on its way from memory
		for i := -early; i < len(c.Rows); i++ {
			if next := i + early; next < len(c.Rows) && c.Rows[next] != nil {
				Prefetch(c.cell(next))
			}
			if i >= 0 && c.Rows[i] == nil {
				clear(values[i*c.Size:][:c.Size])
			} else if i >= 0 {
				copy(values[i*c.Size:], c.cell(i))
			}
		}
	}
}

// ShortCell is the most bytes for which the processor, in a tight loop, overlaps the rows' cache misses by itself.
const ShortCell = 256

var zeroCell [ShortCell]byte

// gatherInParts moves a value in parts of one size, of which the last may overlap the one before.
func gatherInParts[T any](c *Cells, to unsafe.Pointer) {
	var part T
	step := int(unsafe.Sizeof(part))
	offset, size, last := c.Offset, c.Size, c.Size-step
	for i, row := range c.Rows {
		cell, value := unsafe.Pointer(&zeroCell), unsafe.Add(to, i*size)
		if row != nil {
			cell = unsafe.Add(row, offset)
		}
		for at := 0; at < last; at += step {
			*(*T)(unsafe.Add(value, at)) = *(*T)(unsafe.Add(cell, at))
		}
		*(*T)(unsafe.Add(value, last)) = *(*T)(unsafe.Add(cell, last))
	}
}

// Mismatch returns the first row, from a given one on, whose cell differs from its value in a
// column. If there is none, it returns the number of rows.
func (c *Cells) Mismatch(values []byte, from int) int {
	rest := Cells{c.Rows[from:], c.Offset, c.Size}
	start := rest.start(values[from*c.Size:])
	if start == nil {
		return len(c.Rows)
	}
	if found, done := mismatchBulk(&rest, start); done {
		return from + found
	}
	switch {
	case c.Size <= 2:
		return from + mismatchByEnds[byte](&rest, start)
	case c.Size >= 4 && c.Size <= 8:
		return from + mismatchByEnds[uint32](&rest, start)
	case c.Size >= 8 && c.Size <= 16:
		return from + mismatchByEnds[uint64](&rest, start)
	case c.Size >= 16 && c.Size <= 32:
		return from + mismatchByEnds[twoWords](&rest, start)
	}
	for i, row := range rest.Rows {
		if row != nil && !bytes.Equal(rest.cell(i), region.BytesAt(start, i*c.Size, c.Size)) {
			return from + i
		}
	}
	return len(c.Rows)
}

func mismatchByEnds[T comparable](c *Cells, values unsafe.Pointer) int {
	var part T
	offset, size, rest := c.Offset, c.Size, c.Size-int(unsafe.Sizeof(part))
	for i, row := range c.Rows {
		if row != nil {
			cell, value := unsafe.Add(row, offset), unsafe.Add(values, i*size)
			if *(*T)(cell) != *(*T)(value) || *(*T)(unsafe.Add(cell, rest)) != *(*T)(unsafe.Add(value, rest)) {
				return i
			}
		}
	}
	return len(c.Rows)
}
