package frames

import (
	"unsafe"

	"goreplay/goreplay/internal/kernel"
)

// Storing or freeing a small frame takes far less time than its cache misses in the index, each of
// which waits for the one before. Those of many frames can all wait at once.

const (
	// MaxForeseen is how many values, and how many references, Foresee takes.
	MaxForeseen = 32
	// Beside the copy of a larger frame, the misses do not count.
	maxForeseenSize = 8 << 10
	// The room for a smaller frame comes while it is copied.
	minLargeSize = 1 << 10
)

type foresight struct {
	values []byte
	hashes [2 * MaxForeseen]uint32 // those of the values come first
}

// CanForesee reports whether Foresee is worth its time.
func (p *Pool) CanForesee() bool {
	return p.Indexed && !p.Varying && p.Size <= maxForeseenSize && p.recent == nil
}

// Foresee fetches what it takes to Put the values, which lie end to end, and to Release the
// references. Put relies on the values' hashes, so call Foresee again before those change or go.
func (p *Pool) Foresee(values []byte, going []Ref) {
	p.FetchCounts(going)
	p.foresight.values = values
	hashes := p.foresight.hashes[:0]
	for ; len(values) > 0; values = values[p.Size:] {
		hash := hashOf(values[:p.Size])
		hashes = append(hashes, hash)
		kernel.Fetch(p.bucket(hash))
	}
	for _, ref := range going {
		if ref != Zeros && *p.count(ref) == 1 && p.isListed(ref) {
			hashes = append(hashes, p.entry(ref).hash)
			kernel.Fetch(p.bucket(p.entry(ref).hash))
		}
	}
	p.fetchChains(hashes)
}

// FetchCounts hints that these frames will soon be retained or released.
func (p *Pool) FetchCounts(refs []Ref) {
	for _, ref := range refs {
		if ref != Zeros {
			kernel.Fetch(p.count(ref))
		}
	}
}

// fetchChains walks the buckets of the hashes side by side. Few have more than three frames.
func (p *Pool) fetchChains(hashes []uint32) {
	var room [2 * MaxForeseen]*Ref
	links := room[:len(hashes)]
	for i, hash := range hashes {
		links[i] = p.bucket(hash)
	}
	for range 3 {
		further := links[:0]
		for _, link := range links {
			if *link != Zeros {
				further = append(further, &p.entry(*link).next)
				kernel.Fetch(further[len(further)-1])
			}
		}
		links = further
	}
}

// fetchRoom spends the wait for a large frame's bucket on fetching the room for it, since most are new.
func (p *Pool) fetchRoom(hash uint32, encoding Encoding) {
	if free := *p.unpackedFreeList(encoding); p.Size >= minLargeSize && free != 0 && p.packer == nil {
		kernel.Fetch(p.bucket(hash))
		kernel.Prefetch(p.region.Bytes(free, min(p.PayloadSize(encoding), maxForeseenSize)))
	}
}

// hash is hashOf, which it spares for a value that has been foreseen.
func (p *Pool) hash(payload []byte) uint32 {
	values := p.foresight.values
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(payload))) - uintptr(unsafe.Pointer(unsafe.SliceData(values)))
	if offset < uintptr(len(values)) && len(payload) == p.Size && int(offset)%p.Size == 0 {
		return p.foresight.hashes[int(offset)/p.Size]
	}
	return hashOf(payload)
}
