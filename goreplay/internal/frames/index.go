package frames

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"unsafe"

	"github.com/zeebo/xxh3"

	"goreplay/goreplay/internal/region"
)

// The index is a chained hash table that grows by linear hashing: one bucket splits at a time, so
// that no Put pauses and its memory follows the number of frames.
//
// Its links lie in the frames. On disk it therefore has only the latest, in this many bytes: with
// all of them, each Put would read and write pages all over the file.
const (
	recentBytes          = 32 << 20
	minRecent, maxRecent = 1 << 8, 1 << 16
)

// MinIndexedSize is the size below which a lone frame is shared with its neighbours only: an index
// entry would cost more than it is likely to save.
const MinIndexedSize = 256

const bucketSize = int(unsafe.Sizeof(Zeros))

type bucketEntry struct {
	next Ref
	hash uint32
	slot uint32 // of Pool.recent, where a later frame may have taken this one's place, or else unlisted
}

// unlisted marks a frame that was left out of the index, and has no hash.
const unlisted = ^uint32(0)

func (p *Pool) isListed(ref Ref) bool { return p.Indexed && p.entry(ref).slot != unlisted }

// A product with this mixes every bit of a number into the high ones.
const golden = 0x9E3779B97F4A7C15

// isProbe picks one value in 16, which even a Sparing pool looks for and lists. It goes by a few of
// the value's bytes, so an equal value is picked too, and shows that the index is of use again.
func isProbe(value []byte) bool {
	var mixed uint64
	for at := 0; at+8 <= len(value); at += len(value)/4 + 1 {
		mixed = (mixed ^ binary.LittleEndian.Uint64(value[at:])) * golden
	}
	return mixed>>60 == 0
}

func (p *Pool) openIndex(expected int) (err error) {
	p.headerSize += int(unsafe.Sizeof(bucketEntry{}))
	p.state.buckets = max(p.state.buckets, 1)
	// Each other frame in a bucket costs a cache miss, and beside a large frame empty buckets cost little room.
	if p.bucketsPerFrame = 1; p.Size >= 4<<10 && p.packer == nil {
		p.bucketsPerFrame, expected = 4, 4*expected
	}
	if p.region.OnDisk() {
		window := min(max(recentBytes/p.Size, minRecent), maxRecent)
		if p.recent, err = region.Array[Ref](p.region, window); err != nil {
			return err
		}
		expected, p.inStep = 2*window, map[uint32]Ref{}
	}
	if p.index, err = p.region.GradualSection(max(expected, 1) * bucketSize); err != nil {
		return err
	}
	p.buckets = region.SliceOf[Ref](p.index.Bytes)
	return p.index.Back(p.state.buckets * bucketSize)
}

// canUse reports whether the index can have so many buckets. With fewer it is only slower.
func (p *Pool) canUse(buckets int) bool {
	if buckets <= len(p.buckets) {
		return p.index.Back(buckets*bucketSize) == nil
	}
	annex, _ := p.annexOf(buckets - 1)
	if p.recent != nil || annex == maxAnnexes {
		return false
	}
	if p.state.annexes[annex] == 0 && p.state.live >= p.retryAt {
		// If the system refuses, the Ref stays 0, and asking again for each frame would be slow.
		if p.state.annexes[annex], _ = p.region.Annex(p.annexSize(annex) * bucketSize); p.state.annexes[annex] == 0 {
			p.retryAt = p.state.live + p.state.live/8
		}
	}
	return p.state.annexes[annex] != 0
}

// Each annex has four times the buckets of the one before.
const maxAnnexes = 8

func (p *Pool) annexSize(annex int) int { return max(len(p.buckets), 1<<16) << (2 * annex) }

func (p *Pool) annexOf(bucket int) (annex, at int) {
	for at = bucket - len(p.buckets); annex < maxAnnexes && at >= p.annexSize(annex); annex++ {
		at -= p.annexSize(annex)
	}
	return annex, at
}

func (p *Pool) bucketAt(bucket int) *Ref {
	if bucket < len(p.buckets) {
		return &p.buckets[bucket]
	}
	annex, at := p.annexOf(bucket)
	return region.At[Ref](p.region, p.state.annexes[annex]+region.Ref(at*bucketSize))
}

func (p *Pool) noteInStep(ref Ref) {
	if p.recent != nil {
		p.inStep[p.entry(ref).hash] = ref
	}
}

// XXH3 needs no per-process seed, so every runtime that attaches computes the same hashes.
func hashOf(payload []byte) uint32 { return uint32(xxh3.Hash(payload)) }

func (p *Pool) entry(ref Ref) *bucketEntry { return region.At[bucketEntry](p.region, ref.place()+8) }

func (p *Pool) bucket(hash uint32) *Ref {
	inUse := uint64(p.state.buckets)
	mask := uint64(1)<<bits.Len64(inUse) - 1
	if uint64(hash)&mask >= inUse {
		mask >>= 1
	}
	return p.bucketAt(int(uint64(hash) & mask))
}

// candidates yields the frames that have a hash.
func (p *Pool) candidates(hash uint32) iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		if len(p.inStep) > 0 {
			if ref := p.inStep[hash]; ref != Zeros && !yield(ref) {
				return
			}
		}
		for ref := *p.bucket(hash); ref != Zeros; ref = p.entry(ref).next {
			if p.entry(ref).hash == hash && !yield(ref) {
				return
			}
		}
	}
}

func (p *Pool) find(hash uint32, encoding Encoding, payload []byte) Ref {
	for ref := range p.candidates(hash) {
		if p.holds(ref, encoding, payload) {
			return ref
		}
	}
	return Zeros
}

func (p *Pool) insert(ref Ref, hash uint32) {
	p.entry(ref).hash, p.entry(ref).slot = hash, 0
	if p.recent != nil {
		p.displaceOldest(ref)
	}
	p.addToBucket(ref)
	for range p.bucketsPerFrame {
		if inUse := p.state.buckets; p.state.live*p.bucketsPerFrame > inUse && p.canUse(inUse+1) {
			p.split()
		}
	}
}

func (p *Pool) displaceOldest(ref Ref) {
	slot := p.state.oldest
	if oldest := p.recent[slot]; oldest != Zeros {
		p.removeFromBucket(oldest)
	}
	p.entry(ref).slot = uint32(slot)
	region.Set(p.region, &p.recent[slot], ref)
	region.Set(p.region, &p.state.oldest, (slot+1)%len(p.recent))
}

func (p *Pool) addToBucket(ref Ref) {
	node := p.entry(ref)
	bucket := p.bucket(node.hash)
	region.Set(p.region, &node.next, *bucket)
	region.Set(p.region, bucket, ref)
}

func (p *Pool) split() {
	added := p.state.buckets
	twin := p.bucketAt(added &^ (1 << (bits.Len(uint(added)) - 1)))
	ref := *twin
	region.Set(p.region, twin, Zeros)
	region.Set(p.region, &p.state.buckets, added+1)
	for ref != Zeros {
		next := p.entry(ref).next
		p.addToBucket(ref)
		ref = next
	}
}

func (p *Pool) remove(ref Ref) {
	if p.recent != nil {
		entry := &p.recent[p.entry(ref).slot]
		if *entry != ref {
			return
		}
		region.Set(p.region, entry, Zeros)
	}
	p.removeFromBucket(ref)
}

func (p *Pool) removeFromBucket(ref Ref) {
	node := p.entry(ref)
	at := p.bucket(node.hash)
	for *at != ref {
		at = &p.entry(*at).next
	}
	region.Set(p.region, at, node.next)
}
