package frames

import (
	"bytes"
	"unsafe"

	"goreplay/goreplay/internal/region"
)

// MinIndexedSize is the size below which a lone frame is shared with its neighbours only: an index
// entry would cost more than it is likely to save.
const MinIndexedSize = 256

// Shift relies on it that such a frame is never narrowed or packed. If it could be, this fails to compile.
const _ uint = min(4*minNarrowedItems, 2*minPalettedItems, minPackedSize) - MinIndexedSize

// These loops add steps by column. A small frame takes so little time that a bounds check or a call
// for each row would show, so they work on addresses, once their callers' lengths have been checked.

// KeepVerbatim takes back the flag of each row whose reference, at an offset, is not to the very
// bytes of its value. Values lie stride bytes apart.
func (p *Pool) KeepVerbatim(flags []bool, rows []*byte, offset int, values []byte, stride int) {
	if len(rows) == 0 {
		return
	}
	chunks, head, size := p.region.Chunks(), p.headerSize, p.Size
	flags, start := flags[:len(rows)], unsafe.Pointer(&values[:(len(rows)-1)*stride+size][0])
	for i, row := range rows {
		if flags[i] {
			ref := *(*Ref)(unsafe.Add(unsafe.Pointer(row), offset))
			flags[i] = ref != Zeros && ref.verbatim() &&
				bytes.Equal(region.BytesAt(chunks.At(region.Ref(ref)), head, size), region.BytesAt(start, i*stride, size))
		}
	}
}

// Shift is for a pool with no index, in a private region. Row i has its references in before and
// after, at i*step, and gives both up. The first becomes the one at an offset in tails[i]. That
// and the second become references to a new frame with value i.
func (p *Pool) Shift(before, after []Ref, step int, tails []*byte, offset int, values []byte) {
	head, size, last := p.headerSize, p.Size, (len(tails)-1)*step
	firsts, seconds := unsafe.Pointer(&before[:last+1][0]), unsafe.Pointer(&after[:last+1][0])
	chunks, start := p.region.Chunks(), unsafe.Pointer(&values[:len(tails)*size][0])
	for i, tail := range tails {
		first, second := (*Ref)(unsafe.Add(firsts, 8*i*step)), (*Ref)(unsafe.Add(seconds, 8*i*step))
		carried, value := (*Ref)(unsafe.Add(unsafe.Pointer(tail), offset)), region.BytesAt(start, i*size, size)
		old, other := *first, *second
		if old != Zeros && other != Zeros {
			// In a full ring the first is nearly always its frame's last reference, so that frame
			// is simply overwritten.
			frame, count := chunks.At(region.Ref(old)), (*uint64)(chunks.At(region.Ref(other)))
			if *(*uint64)(frame) == 1 && *count > 1 {
				*(*uint64)(frame), *count = 2, *count-1
				*first, *second, *carried = *carried, old, old
				copy(region.BytesAt(frame, head, size), value)
				continue
			}
		}
		ref := p.Retain(p.Put(value, Zeros))
		p.Release(old)
		p.Release(other)
		*first, *second, *carried = *carried, ref, ref
	}
}
