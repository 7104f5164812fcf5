// Package frames stores each distinct frame once, and counts the references to it.
//
// A frame in the region's heap:
//
//	| references (8) | next in bucket (8) | hash (8) | payload |
//	                 |<----- indexed pools only ---->|
//
// A free frame keeps the next free one in place of its count. Two frames are taken for the same
// only after their bytes have been compared: a hash or a hint merely says where to look.
package frames

import (
	"bytes"

	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// Ref is a frame: its place in the region, with its Encoding in the top byte.
type Ref uint64

// Zeros is the frame of padding. It takes no room and needs no counting.
const Zeros Ref = 0

const encodingShift = 56

// Encoding of the frame's payload.
func (r Ref) Encoding() Encoding { return Encoding(r >> encodingShift) }

func (r Ref) place() region.Ref { return region.Ref(r & (1<<encodingShift - 1)) }

type poolState struct {
	free    [2]region.Ref // by size class: raw, narrowed
	live    int
	liveBy  [Encodings]int
	buckets int
}

// Pool holds frames of one Format. It is not safe for concurrent changes.
type Pool struct {
	Format
	region     *region.Region
	state      *poolState
	buckets    []Ref
	headerSize int
	narrowed   []byte
}

// NewPool takes its sections from r. The index is sized for about expected frames; more are fine.
func NewPool(r *region.Region, format Format, expected int) (*Pool, error) {
	p := &Pool{Format: format, region: r, headerSize: 8}
	var err error
	if p.state, err = region.Struct[poolState](r); err != nil {
		return nil, err
	}
	if format.narrowable() {
		if p.narrowed, err = r.Section(format.PayloadSize(Whole)); err != nil {
			return nil, err
		}
	}
	if format.Indexed {
		p.headerSize = 24
		p.state.buckets = max(p.state.buckets, 1)
		p.buckets, err = region.Array[Ref](r, max(expected, 1))
	}
	return p, err
}

// Live is the number of frames that are referred to.
func (p *Pool) Live() int { return p.state.live }

// LiveIn is the number of those that have an encoding.
func (p *Pool) LiveIn(encoding Encoding) int { return p.state.liveBy[encoding] }

// References is the count of a frame other than Zeros.
func (p *Pool) References(ref Ref) int { return int(*p.count(ref)) }

// WorstCase is the room to reserve in the region for each Put.
func (p *Pool) WorstCase() int { return region.Aligned(p.headerSize + p.Size) }

// Put returns a counted reference to a frame with this value: hint if it has the value, else an
// equal frame if the pool is indexed and has one, else a new one.
func (p *Pool) Put(value []byte, hint Ref) Ref {
	encoding, payload := p.encode(value[:p.Size], p.narrowed)
	if hint != Zeros && p.holds(hint, encoding, payload) {
		return p.Retain(hint)
	}
	var hash uint64
	if p.Indexed {
		hash = hashOf(payload)
		if found := p.find(hash, encoding, payload); found != Zeros {
			return p.Retain(found)
		}
	}
	ref := p.allocate(encoding)
	kernel.Copy(p.Payload(ref), payload)
	if p.Indexed {
		p.insert(ref, hash)
	}
	return ref
}

// Retain counts one more reference to the frame, and returns it.
func (p *Pool) Retain(ref Ref) Ref {
	if ref != Zeros {
		count := p.count(ref)
		region.Set(p.region, count, *count+1)
	}
	return ref
}

// Release drops one reference, and frees the frame with its last.
func (p *Pool) Release(ref Ref) {
	if ref == Zeros {
		return
	}
	count := p.count(ref)
	if region.Set(p.region, count, *count-1); *count > 0 {
		return
	}
	region.Note(p.region, p.state)
	if p.Indexed {
		p.remove(ref)
	}
	free := p.freeList(ref.Encoding())
	*count, *free = uint64(*free), ref.place()
	p.state.live--
	p.state.liveBy[ref.Encoding()]--
}

// Payload is the stored bytes of a frame other than Zeros.
func (p *Pool) Payload(ref Ref) []byte {
	return p.region.Bytes(ref.place()+region.Ref(p.headerSize), p.PayloadSize(ref.Encoding()))
}

// Read writes the frame's value to the start of into.
func (p *Pool) Read(ref Ref, into []byte) {
	if ref == Zeros {
		clear(into[:p.Size])
		return
	}
	p.decode(into, p.Payload(ref), ref.Encoding())
}

// View returns the frame's value, in place if it is stored as it is and otherwise in scratch.
func (p *Pool) View(ref Ref, scratch []byte) []byte {
	if ref != Zeros && ref.Encoding() == Raw {
		return p.Payload(ref)
	}
	p.Read(ref, scratch)
	return scratch[:p.Size]
}

func (p *Pool) holds(ref Ref, encoding Encoding, payload []byte) bool {
	return ref.Encoding() == encoding && bytes.Equal(p.Payload(ref), payload)
}

func (p *Pool) count(ref Ref) *uint64 { return region.At[uint64](p.region, ref.place()) }

func (p *Pool) freeList(encoding Encoding) *region.Ref { return &p.state.free[min(encoding, 1)] }

func (p *Pool) allocate(encoding Encoding) Ref {
	region.Note(p.region, p.state)
	free := p.freeList(encoding)
	place := *free
	if place == 0 {
		place = p.region.Alloc(p.headerSize + p.PayloadSize(encoding))
	} else {
		*free = *region.At[region.Ref](p.region, place)
	}
	ref := Ref(place) | Ref(encoding)<<encodingShift
	region.Set(p.region, p.count(ref), 1)
	p.state.live++
	p.state.liveBy[encoding]++
	return ref
}
