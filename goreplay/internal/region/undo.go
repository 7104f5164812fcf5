package region

import (
	"bytes"
	"sync/atomic"
	"unsafe"
)

// A process can die at any instruction, so a shared region keeps an undo log. Whoever is about to
// change something that Commit left in use calls Note first. Free space and scratch need no note,
// so nothing may be freed and then filled between two commits. The log is a list of entries:
//
//	| the old bytes, padded to 8 | their Ref (8) | their length (8) |
//
// Each word of logState is stored after what it points to.
type logState struct {
	chunk int64 // 0 until the first note
	used  int64
}

type entryEnd struct {
	place  Ref
	length int
}

const entryEndSize = int(unsafe.Sizeof(entryEnd{}))

// Interrupt is called, if set, before each note and each commit in a shared region. Tests panic in
// it, in place of a kill.
var Interrupt func()

// Note records a value in the region that is about to change.
func Note[T any](r *Region, value *T) {
	if r.files != nil {
		r.record(unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value)))
	}
}

// NoteBytes is Note for a run of bytes.
func (r *Region) NoteBytes(old []byte) {
	if r.files != nil && len(old) > 0 {
		r.record(old)
	}
}

// Set notes a value and changes it.
func Set[T any](r *Region, place *T, value T) {
	Note(r, place)
	*place = value
}

// NoteEach is NoteBytes for so many bytes at an offset from each address that is not nil. Those that
// lie close after each other get one entry, since copying the gap costs less than another.
func (r *Region) NoteEach(starts []unsafe.Pointer, offset, size int) {
	const widestGap = 256
	var span []byte // its capacity ends with its chunk
	for _, start := range starts {
		if start == nil || r.files == nil {
			continue
		}
		at := uintptr(unsafe.Add(start, offset))
		if gap := at - address(span) - uintptr(len(span)); gap <= widestGap && len(span)+int(gap)+size <= cap(span) {
			span = span[:len(span)+int(gap)+size]
			continue
		}
		r.NoteBytes(span)
		place := r.locate(at)
		span = r.chunks[place>>offsetBits][place.offset():][:size]
	}
	r.NoteBytes(span)
}

func (r *Region) record(old []byte) {
	if Interrupt != nil {
		Interrupt()
	}
	state := &r.header.log
	end := int(state.used) + Aligned(len(old)) + entryEndSize
	if state.chunk == 0 || end > len(r.chunks[state.chunk]) {
		r.growLog(end)
	}
	log := r.chunks[state.chunk]
	copy(log[state.used:], old)
	*As[entryEnd](log[end-entryEndSize:]) = entryEnd{r.locate(address(old)), len(old)}
	atomic.StoreInt64(&state.used, int64(end))
}

// growLog panics with its error, since its callers are past the point of returning one. The next
// Begin undoes what they had done.
func (r *Region) growLog(size int) {
	ref, _, err := r.grow(request{size: max(2*size, minChunk), smallPaged: 2*size + minChunk})
	if err != nil {
		panic(err)
	}
	state := &r.header.log
	copy(r.chunks[ref>>offsetBits], r.chunks[state.chunk][:state.used])
	if old := atomic.SwapInt64(&state.chunk, int64(ref>>offsetBits)); old != 0 {
		discard(r.chunks[old])
	}
}

// Commit makes the changes since the last one final.
func (r *Region) Commit() {
	if r.files != nil && r.header.log.used != 0 {
		if Interrupt != nil {
			Interrupt()
		}
		if used := atomic.SwapInt64(&r.header.log.used, 0); used > 2*KeptScratch {
			discard(r.chunks[r.header.log.chunk][KeptScratch:]) // or one large update would keep its log for good
		}
	}
}

// Begin brings a view of a shared region up to date, and undoes what was never committed. If there
// was something, it calls repair to recompute whatever changes without notes. Begin and repair may
// themselves be cut short, and will then run again.
func (r *Region) Begin(repair func()) error {
	if err := r.mapMissing(); err != nil || r.header.log.used == 0 {
		return err
	}
	for log := r.chunks[r.header.log.chunk][:r.header.log.used]; len(log) > 0; {
		entry := *As[entryEnd](log[len(log)-entryEndSize:])
		start := len(log) - entryEndSize - Aligned(entry.length)
		// A page whose fault cut the change short is unchanged, and would fault again if written.
		if now, old := r.Bytes(entry.place, entry.length), log[start:][:entry.length]; !bytes.Equal(now, old) {
			copy(now, old)
		}
		log = log[:start]
	}
	repair()
	r.Commit()
	return nil
}
