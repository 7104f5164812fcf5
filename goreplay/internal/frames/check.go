package frames

import (
	"math/bits"

	"goreplay/goreplay/internal/region"
)

// A Census audits a pool. Its caller shows it every reference to the pool's frames, and then ends it.
type Census struct {
	pool    *Pool
	audit   *region.Audit
	seen    []sighting // a hash table by place, outside Go's heap if it is large
	live    int
	listed  int // those of them that are in the index, unless that has only the latest
	tallies [Forms][Encodings]Tally
	inArena int // bytes
}

type sighting struct {
	ref     Ref
	missing int64 // the frame's count, less the references that have been shown
}

// Census starts an audit. It takes up to 48 bytes for each frame, until region.DropScratch.
func (p *Pool) Census(a *region.Audit) *Census {
	live := p.state.live
	if live < 0 || live > p.region.HeapUsed() {
		a.Fail("a pool cannot have %d frames", live)
	}
	seen := region.Scratch(p.region, new([]sighting), 1<<bits.Len(uint(live+live/2+1)))
	return &Census{pool: p, audit: a, seen: seen}
}

// at returns the entry of the frame at a place, or else the empty one that it would get.
func (c *Census) at(place region.Ref) *sighting {
	for i := int(uint64(place) * golden >> 28); ; i++ {
		if entry := &c.seen[i&(len(c.seen)-1)]; entry.ref == Zeros || entry.ref.place() == place {
			return entry
		}
	}
}

// Count takes one reference.
func (c *Census) Count(ref Ref) {
	if ref == Zeros {
		return
	}
	entry := c.at(ref.place())
	if entry.ref == Zeros {
		*entry = sighting{ref, int64(*c.pool.count(ref))}
		c.admit(ref)
	}
	if entry.missing--; entry.ref != ref || entry.missing < 0 {
		c.audit.Fail("the frame %#x has more references than its count says, or two kinds of them", ref)
	}
}

// admit verifies a frame when it is first seen, since in that order a disk reads them in sequence.
func (c *Census) admit(ref Ref) {
	p, kind := c.pool, ref.Kind()
	if c.live++; c.live > p.state.live {
		c.audit.Fail("more frames are referred to than the %d that their pool counts", p.state.live)
	}
	if kind.Form >= Forms || kind.Encoding >= Encodings || !p.Allows(kind) {
		c.audit.Fail("the frame %#x is of a kind that its pool cannot have", ref)
	}
	c.claim("the frames in use", ref)
	tally := &c.tallies[kind.Form][kind.Encoding]
	tally.Frames, tally.Bytes = tally.Frames+1, tally.Bytes+int64(len(p.Stored(ref)))
	if kind.Form.HasKey() {
		c.Count(p.Key(ref))
	}
	if p.isListed(ref) {
		c.listed++
	}
	if payload := p.payload(ref); len(payload) == 0 || p.isListed(ref) && p.hashOfStored(ref, payload) != p.entry(ref).hash {
		c.audit.Fail("the frame %#x no longer has the bytes that were stored", ref)
	}
}

func (c *Census) claim(owner string, ref Ref) {
	if p := c.pool; ref.Form() == Unpacked {
		c.audit.Claim(owner, ref.place(), p.footprint(ref))
	} else if c.inArena += p.packer.blocks.AuditBlock(c.audit, ref.place(), p.footprint(ref)); c.inArena > p.region.HeapUsed() {
		c.audit.Fail("some memory has two owners, which shows in %s", owner)
	}
}

// End verifies the counts, the index and the lists of frames that are out of use. It returns the
// bytes of the retired ones.
func (c *Census) End() (retired int) {
	p := c.pool
	for _, entry := range c.seen {
		if entry.missing != 0 {
			c.audit.Fail("the count of the frame %#x is %d above its references", entry.ref, entry.missing)
		}
	}
	if c.live != p.state.live || c.tallies != p.state.tallies {
		c.audit.Fail("a pool counts %d frames, and %d are referred to or their sizes differ", p.state.live, c.live)
	}
	if p.Indexed {
		c.auditIndex()
	}
	for encoding, place := range p.state.free {
		for ; place != 0; place = region.Ref(*p.count(Ref(place))) {
			c.claimUnused("a free list of frames", Ref(place)|Ref(encoding)<<encodingShift)
		}
	}
	for _, ref := range [...]Ref{p.state.retired.open, p.state.retired.sealed} {
		for ; ref != Zeros; ref = Ref(*p.count(ref)) {
			c.claimUnused("a list of retired frames", ref)
			retired += p.footprint(ref)
		}
	}
	if p.packer != nil {
		p.packer.blocks.AuditFree(c.audit, c.inArena)
	}
	return retired
}

func (c *Census) claimUnused(list string, ref Ref) {
	if c.at(ref.place()).ref != Zeros {
		c.audit.Fail("the frame %#x is in use, and on %s", ref, list)
	}
	c.claim(list, ref)
}

func (c *Census) auditIndex() {
	p, want, found := c.pool, c.listed, 0
	if p.recent != nil {
		want = 0
		for _, ref := range p.recent {
			if ref != Zeros {
				want++
			}
		}
	}
	for i := range p.state.buckets {
		for ref := *p.bucketAt(i); ref != Zeros; ref = p.entry(ref).next {
			belongs := c.at(ref.place()).ref == ref && p.bucket(p.entry(ref).hash) == p.bucketAt(i)
			if found++; found > want || !belongs || p.recent != nil && p.recent[p.entry(ref).slot] != ref {
				c.audit.Fail("the index has the frame %#x, which does not belong in bucket %d", ref, i)
			}
		}
	}
	if found != want {
		c.audit.Fail("the index has %d of its %d frames", found, want)
	}
}
