package replay

import (
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
)

// Check is region.Check for the buffer.
func (b *Buffer) Check() error { return b.region.Check(b) }

// Audit verifies the store, the links, the marks and the streams. It leaves out the indexes that each process
// keeps for itself.
func (b *Buffer) Audit(a *region.Audit) {
	b.streams.Audit(a)
	tails := func(yield func(store.Row) bool) {
		for s := range b.streams.All() {
			if !yield(b.streams.Tail(s)) {
				return
			}
		}
	}
	b.Store.AuditWith(a, tails, b.leaves)
	if b.chain != nil {
		b.chain.Audit(a)
	}
	for slot := range b.Store.Size {
		b.auditLink(a, slot)
	}
	b.auditMarks(a)
	for s := range b.streams.All() {
		if s.Last < 0 || s.Last >= b.Store.Added {
			a.Fail("stream %d ends on step %d, which was never added", s.Number, s.Last)
		}
		if last := b.Store.Slot(s.Last); last != ring.None && (b.link(last).on() != 0 || s.Open && b.link(last).has(flagsEnd)) {
			a.Fail("stream %d ends on step %d, which has a successor or has ended the open episode", s.Number, s.Last)
		}
	}
}

func (b *Buffer) auditLink(a *region.Audit, slot int64) {
	id, known := b.Store.ID(slot), byte(flagsEnd|FlagFirst|FlagRemoved)
	if b.chain != nil {
		known |= flagsHeld
	}
	if flags := b.linkCell(slot)[flagsAt]; flags&^known != 0 {
		a.Fail("step %d has the unknown flags %#b", id, flags)
	}
	l := b.link(slot)
	if next := b.following(slot); l.on() != 0 && (next == ring.None || b.link(next).back() != l.on()) {
		a.Fail("step %d links on to step %d, which does not link back", id, id+l.on())
	}
	before := b.preceding(slot)
	if before == ring.None {
		return
	}
	if b.link(before).on() != l.back() {
		a.Fail("step %d links back to step %d, which does not link on", id, id-l.back())
	}
	if b.link(before).has(flagsEnd) && !l.has(FlagFirst) {
		a.Fail("step %d goes on with an episode that step %d has ended", id, id-l.back())
	}
}
