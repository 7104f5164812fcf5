package kernel

import "goreplay/goreplay/internal/region"

// PaletteSize is the most values that a byte can tell apart.
const PaletteSize = 256

// Values are those of a palette end to end, each of 2, 4 or 8 bytes. Whatever a byte indexes lies inside.
type Values [8 * PaletteSize]byte

// A Palette numbers bit patterns of one size, in the order in which it meets them. A number never
// changes. The zero Palette is empty, and it holds no pointers, so it can lie in a region.
type Palette struct {
	Count  int
	Values Values
	slots  [1 << slotBits]uint16 // a hash table with linear probing: each has a number plus 1, or 0
}

const slotBits = 10

type pattern interface{ uint16 | uint32 | uint64 }

// Reset empties the palette.
func (p *Palette) Reset() {
	p.Count = 0
	clear(p.slots[:])
}

// Narrow writes the number of each item of src to dst, and adds the items that are new. It gives up,
// and returns false, where that would take the palette beyond limit values.
func (p *Palette) Narrow(dst, src []byte, itemSize, limit int) bool {
	limit = min(limit, PaletteSize)
	switch itemSize {
	case 2:
		return number(p, dst, region.SliceOf[uint16](src), limit)
	case 4:
		return number(p, dst, region.SliceOf[uint32](src), limit)
	}
	return number(p, dst, region.SliceOf[uint64](src), limit)
}

// Lacks counts the items of src that the palette does not have.
func (p *Palette) Lacks(src []byte, itemSize int) int {
	switch itemSize {
	case 2:
		return lacks(p, region.SliceOf[uint16](src))
	case 4:
		return lacks(p, region.SliceOf[uint32](src))
	}
	return lacks(p, region.SliceOf[uint64](src))
}

// PlainlyExceeds is true only if src has more than limit different items. It looks at the first
// ones, and finds that out about noise several times as fast as Narrow does.
func PlainlyExceeds(src []byte, itemSize, limit int) bool {
	src = src[:min(len(src), 2*limit*itemSize)]
	switch itemSize {
	case 2:
		return hashesExceed(region.SliceOf[uint16](src), limit)
	case 4:
		return hashesExceed(region.SliceOf[uint32](src), limit)
	}
	return hashesExceed(region.SliceOf[uint64](src), limit)
}

// Widen is the reverse of Narrow.
func (v *Values) Widen(dst, src []byte, itemSize int) {
	switch itemSize {
	case 2:
		wide := region.SliceOf[uint16](dst)[:len(src)]
		done := lookup16Bulk(wide, src, valuesAs[uint16](v))
		Lookup(wide[done:], src[done:], valuesAs[uint16](v))
	case 4:
		wide := region.SliceOf[uint32](dst)[:len(src)]
		done := lookup32Bulk(wide, src, valuesAs[uint32](v))
		Lookup(wide[done:], src[done:], valuesAs[uint32](v))
	default:
		Lookup(region.SliceOf[uint64](dst), src, valuesAs[uint64](v))
	}
}

func valuesAs[T pattern](v *Values) *[PaletteSize]T { return region.As[[PaletteSize]T](v[:]) }

func hash[T pattern](item T) uint64 { return uint64(item) * 0x9E3779B97F4A7C15 >> (64 - slotBits) }

func hashesExceed[T pattern](src []T, limit int) bool {
	var seen [1 << slotBits]byte
	for _, item := range src {
		at := hash(item)
		if limit += int(seen[at]) - 1; limit < 0 {
			return true
		}
		seen[at] = 1
	}
	return false
}

// slotOf returns the slot that has an item, or else the empty one where it belongs.
func slotOf[T pattern](p *Palette, values *[PaletteSize]T, item T) *uint16 {
	for at := hash(item); ; at++ {
		if slot := &p.slots[at%(1<<slotBits)]; *slot == 0 || values[byte(*slot-1)] == item {
			return slot
		}
	}
}

func number[T pattern](p *Palette, dst []byte, src []T, limit int) bool {
	values, dst := valuesAs[T](&p.Values), dst[:len(src)]
	for i := 0; i < len(src); {
		item := src[i]
		slot := slotOf(p, values, item)
		if *slot == 0 {
			if p.Count >= limit {
				return false
			}
			values[p.Count] = item
			p.Count++
			*slot = uint16(p.Count)
		}
		k := byte(*slot - 1)
		dst[i] = k
		// A screen is mostly runs of one colour.
		for i++; i+4 <= len(src); i += 4 {
			if next := (*[4]T)(src[i:]); (next[0]^item)|(next[1]^item)|(next[2]^item)|(next[3]^item) != 0 {
				break
			}
			*(*[4]byte)(dst[i:]) = [4]byte{k, k, k, k}
		}
	}
	return true
}

func lacks[T pattern](p *Palette, src []T) (count int) {
	for _, item := range src {
		if *slotOf(p, valuesAs[T](&p.Values), item) == 0 {
			count++
		}
	}
	return count
}
