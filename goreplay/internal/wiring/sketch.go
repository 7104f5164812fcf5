package wiring

import (
	"encoding/binary"
	"math"

	"github.com/zeebo/xxh3"

	"goreplay/goreplay/internal/region"
)

// Leaf says what numbers an array of an observation holds. ItemSize is 0 for text and ragged arrays.
type Leaf struct {
	ItemSize int
	Float    bool
}

// A sketch stands for an observation when distances are measured. It has each number of a small
// leaf, and the sums of up to sketchParts stretches of a large one.
type sketch []float64

const sketchParts = 64

func (s sketch) of(leaves []Leaf, values [][]byte) sketch {
	s = s[:0]
	for at, leaf := range leaves {
		if leaf.ItemSize == 0 {
			continue
		}
		value := values[at]
		stretch := (len(value)/leaf.ItemSize + sketchParts - 1) / sketchParts * leaf.ItemSize
		for ; len(value) > 0; value = value[min(stretch, len(value)):] {
			total := leaf.sum(value[:min(stretch, len(value))])
			if !(math.Abs(total) <= math.MaxFloat32) {
				total = 0 // one NaN or infinity would spoil every distance
			}
			s = append(s, total)
		}
	}
	return s
}

// sum need not be exact for rare dtypes, as long as like values give like sums.
func (l Leaf) sum(value []byte) float64 {
	switch {
	case l.ItemSize == 4 && l.Float:
		return sumOf[float32](value)
	case l.ItemSize == 8 && l.Float:
		return sumOf[float64](value)
	case l.ItemSize == 2:
		return sumOf[int16](value)
	case l.ItemSize == 4:
		return sumOf[int32](value)
	case l.ItemSize == 8:
		return sumOf[int64](value)
	}
	// Pixels are the usual large leaf, so they are added eight at a time.
	const evens, lanes = 0x00ff00ff00ff00ff, 0x0001000100010001
	total := uint64(0)
	for ; len(value) >= 8; value = value[8:] {
		word := binary.LittleEndian.Uint64(value)
		total += (word&evens + word>>8&evens) * lanes >> 48
	}
	return float64(total) + sumOf[uint8](value)
}

func sumOf[T uint8 | int16 | int32 | int64 | float32 | float64](value []byte) (total float64) {
	for _, item := range region.SliceOf[T](value) {
		total += float64(item)
	}
	return total
}

func distance(a, b sketch) (total float64) {
	for i := range a {
		total += math.Abs(a[i] - b[i])
	}
	return total
}

// A digest stands for an observation when it is compared. It has a hash for each leaf, or 0 for one that is nil.
type digest []uint64

func (d digest) of(values [][]byte) digest {
	d = d[:0]
	for _, value := range values {
		if value == nil {
			d = append(d, 0)
		} else {
			d = append(d, xxh3.Hash(value)|1)
		}
	}
	return d
}

// equals reports whether each leaf that is not nil equals the other's.
func (d digest) equals(other digest) bool {
	for leaf, hash := range d {
		if hash != 0 && hash != other[leaf] {
			return false
		}
	}
	return true
}

func (d digest) key() uint64 { return xxh3.Hash(region.BytesOf(d)) }
