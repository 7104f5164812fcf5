package frames

import (
	"math/bits"
	"sync/atomic"

	"goreplay/goreplay/internal/region"
)

// Readers lets frames be copied out without the buffer's lock, while others go on writing.
//
// A reader takes a ticket under the lock, along with the references that it will read. While any
// ticket is out, a frame that loses its last reference is retired, and not freed: it leaves the
// index, and its bytes stay as they are. Reclaim frees it once every older ticket is back.
//
// A reader may die or be stopped, so a writer can revoke its ticket. The reader finds that out when
// it gives the ticket back, and must then throw away what it has read.
type Readers struct {
	region *region.Region
	state  *readersState
	pools  []*Pool
}

const maxTickets = 64

// Tickets need no notes. Their words are written in an order that is safe to cut short anywhere.
type readersState struct {
	issued  uint64
	taken   uint64                    // a bit for each entry of tickets that may be in use
	tickets [maxTickets]atomic.Uint64 // the serial number of each ticket that is out, or 0

	retired   int    // bytes of retired frames, in all pools
	sealedFor uint64 // the last ticket that can have seen a frame of the sealed lists
}

// A pool's retired frames lie in two lists, linked through their counts.
type retirees struct{ open, sealed Ref }

// Ticket is one reader's claim on the frames that were referred to when it was taken.
type Ticket struct {
	entry  *atomic.Uint64
	serial uint64
}

// NewReaders takes its section from r.
func NewReaders(r *region.Region) (*Readers, error) {
	state, err := region.Struct[readersState](r)
	readers := &Readers{region: r, state: state}
	if err == nil && !r.Shared() {
		readers.Revoke() // a forked child has a copy of its parent's tickets, and none of its readers
	}
	return readers, err
}

// Protect lets readers read a pool, if it is of a kind that is worth it.
func (r *Readers) Protect(p *Pool) {
	if p.Indexed && !p.Varying {
		p.readers, r.pools = r, append(r.pools, p)
	}
}

// Protected reports whether a ticket keeps the pool's frames in place.
func (p *Pool) Protected() bool { return p.readers != nil }

// Take returns a ticket, unless all are out.
func (r *Readers) Take() (Ticket, bool) {
	s := r.state
	r.oldest()
	at := bits.TrailingZeros64(^s.taken)
	if at == maxTickets {
		return Ticket{}, false
	}
	s.issued++
	atomic.OrUint64(&s.taken, 1<<at)
	s.tickets[at].Store(s.issued)
	return Ticket{&s.tickets[at], s.issued}, true
}

// Return needs no lock. It reports whether the frames stayed in place until now.
func (t Ticket) Return() bool { return t.entry.CompareAndSwap(t.serial, 0) }

// Revoke makes every ticket void.
func (r *Readers) Revoke() {
	for i := range r.state.tickets {
		r.state.tickets[i].Store(0)
	}
}

// Retired is the number of bytes that readers keep from being used again.
func (r *Readers) Retired() int { return r.state.retired }

const noTicket = ^uint64(0)

// oldest returns the serial number of the oldest ticket that is out, or noTicket.
func (r *Readers) oldest() uint64 {
	s, oldest := r.state, noTicket
	for left := s.taken; left != 0; left &= left - 1 {
		at := bits.TrailingZeros64(left)
		if serial := s.tickets[at].Load(); serial == 0 {
			s.taken &^= 1 << at
		} else {
			oldest = min(oldest, serial)
		}
	}
	return oldest
}

func (r *Readers) reading() bool { return r != nil && r.state.taken != 0 && r.oldest() != noTicket }

func (p *Pool) retire(ref Ref) {
	region.Set(p.region, p.count(ref), uint64(p.state.retired.open))
	region.Set(p.region, &p.state.retired.open, ref)
	region.Set(p.region, &p.readers.state.retired, p.readers.state.retired+p.footprint(ref))
}

func (p *Pool) footprint(ref Ref) int { return p.headsSize(ref.Form()) + len(p.Stored(ref)) }

// Reclaim frees the retired frames that no reader can still see. It commits, so it comes before any
// other change.
func (r *Readers) Reclaim() {
	for s := r.state; s.retired > 0 && r.oldest() > s.sealedFor; {
		for _, p := range r.pools {
			for ref := p.state.retired.sealed; ref != Zeros; ref = p.state.retired.sealed {
				region.Set(r.region, &p.state.retired.sealed, Ref(*p.count(ref)))
				region.Set(r.region, &s.retired, s.retired-p.footprint(ref))
				p.free(ref)
				r.region.Commit()
			}
		}
		for _, p := range r.pools {
			region.Set(r.region, &p.state.retired, retirees{sealed: p.state.retired.open})
		}
		region.Set(r.region, &s.sealedFor, s.issued)
		r.region.Commit()
	}
}
