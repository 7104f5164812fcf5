package frames

import (
	"hash/crc32"
	"math/bits"

	"goreplay/goreplay/internal/region"
)

// The index is a chained hash table that grows by linear hashing: one bucket splits at a time, so
// that no Put pauses and its memory follows the number of frames.

type chainLink struct {
	next Ref
	hash uint64
}

// A CRC needs no per-process seed, so every runtime that attaches computes the same hashes.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func hashOf(payload []byte) uint64 {
	// The multiplication spreads a CRC's linear patterns over the low bits, which pick the bucket.
	return uint64(crc32.Checksum(payload, castagnoli)) * 0x9E3779B97F4A7C15 >> 32
}

func (p *Pool) link(ref Ref) *chainLink { return region.At[chainLink](p.region, ref.place()+8) }

func (p *Pool) bucket(hash uint64) *Ref {
	inUse := uint64(p.state.buckets)
	mask := uint64(1)<<bits.Len64(inUse) - 1
	if hash&mask >= inUse {
		mask >>= 1
	}
	return &p.buckets[hash&mask]
}

func (p *Pool) find(hash uint64, encoding Encoding, payload []byte) Ref {
	ref := *p.bucket(hash)
	for ref != Zeros && (p.link(ref).hash != hash || !p.holds(ref, encoding, payload)) {
		ref = p.link(ref).next
	}
	return ref
}

func (p *Pool) insert(ref Ref, hash uint64) {
	p.link(ref).hash = hash
	p.chain(ref)
	if inUse := p.state.buckets; p.state.live > inUse && inUse < len(p.buckets) {
		p.split()
	}
}

func (p *Pool) chain(ref Ref) {
	link := p.link(ref)
	bucket := p.bucket(link.hash)
	region.Set(p.region, &link.next, *bucket)
	region.Set(p.region, bucket, ref)
}

func (p *Pool) split() {
	added := p.state.buckets
	twin := &p.buckets[added&^(1<<(bits.Len(uint(added))-1))]
	ref := *twin
	region.Set(p.region, twin, Zeros)
	region.Set(p.region, &p.state.buckets, added+1)
	for ref != Zeros {
		next := p.link(ref).next
		p.chain(ref)
		ref = next
	}
}

func (p *Pool) remove(ref Ref) {
	link := p.link(ref)
	at := p.bucket(link.hash)
	for *at != ref {
		at = &p.link(*at).next
	}
	region.Set(p.region, at, link.next)
}
