package replay

import (
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
)

// A step that is removed, or spent because it has had its MaxDraws, keeps its row until the ring comes
// round. Nothing reads a removed one. A spent one is only left out of draws.
//
// Each slot has a mark that says which, in memory that a buffer maps when it first needs a mark. Adding
// knows nothing of marks: whoever next looks at them clears those of the steps that are overwritten.
type forgetting struct {
	marks region.Ref
	tally tally
	// These only tell others to look again, so they need no notes.
	forgettings int64 // calls of Clear and Remove
	relinkings  int64 // changes that may join steps, or move the end of an episode
}

// A tally counts the marks of the ids from first up to next.
type tally struct{ first, next, removed, spent int64 }

// A mark is the number of a step's draws under MaxDraws, or else removedMark.
const removedMark = 1 << 31

// mapMarks comes before a mark is set.
func (b *Buffer) mapMarks() (err error) {
	if b.forgetting.marks == 0 {
		b.forgetting.marks, err = b.region.Annex(4 * int(b.Store.Capacity))
	}
	return err
}

// marks returns those of the steps that are stored now, by slot, or nil if there has never been one.
func (b *Buffer) marks() []uint32 {
	if b.forgetting.marks == 0 {
		return nil
	}
	marks, t := region.SliceOf[uint32](b.region.Bytes(b.forgetting.marks, 4*int(b.Store.Capacity))), &b.forgetting.tally
	if t.next == b.Store.Added && t.first == b.oldest() {
		return marks
	}
	region.Note(b.region, t)
	if t.next <= b.oldest() {
		*t = tally{first: b.oldest(), next: b.oldest()}
	}
	for ; t.next < b.Store.Added; t.next++ {
		if mark := &marks[b.Store.Slot(t.next)]; *mark != 0 {
			if t.next-b.Store.Capacity >= t.first { // or else it is from before a Clear, and not counted
				t.count(*mark, b.spec.MaxDraws, -1)
			}
			region.Set(b.region, mark, 0)
		}
	}
	t.first = b.oldest()
	return marks
}

func (t *tally) count(mark, maxDraws uint32, by int64) {
	if mark == removedMark {
		t.removed += by
	} else if maxDraws > 0 && mark >= maxDraws {
		t.spent += by
	}
}

// setMark also tells the indexes if the step could be drawn and no longer can, or the reverse.
func (b *Buffer) setMark(slot int64, mark uint32) {
	place := &b.marks()[slot]
	t := b.forgetting.tally
	t.count(*place, b.spec.MaxDraws, -1)
	if t.count(mark, b.spec.MaxDraws, 1); t != b.forgetting.tally {
		b.edits.add(slot)
		region.Set(b.region, &b.forgetting.tally, t)
	}
	region.Set(b.region, place, mark)
}

// Forgotten counts the stored steps that are removed, and those that are spent.
func (b *Buffer) Forgotten() (removed, spent int64) {
	t := &b.forgetting.tally
	if t.removed+t.spent > 0 { // overwriting can only have lowered them
		b.marks()
	}
	return t.removed, t.spent
}

// Len is the number of steps that are neither removed nor spent.
func (b *Buffer) Len() int64 {
	removed, spent := b.Forgotten()
	return b.Store.Size - removed - spent
}

// Forgettings grows with each Clear and Remove, which a batch that was drawn ahead must not outlast.
func (b *Buffer) Forgettings() int64 { return b.forgetting.forgettings }

// anyRemoved comes before a look at a row's flag, which would often miss the cache. It may still be
// true after the last removed step has been overwritten.
func (b *Buffer) anyRemoved() bool { return b.forgetting.tally.removed > 0 }

func (b *Buffer) isRemoved(slot int64) bool { return b.anyRemoved() && b.link(slot).has(FlagRemoved) }

// drawable needs mapMarks if there is a MaxDraws.
func (b *Buffer) drawable(slot int64) bool {
	if b.spec.MaxDraws > 0 {
		return b.marks()[slot] < b.spec.MaxDraws
	}
	return !b.isRemoved(slot)
}

// slotOf is the slot of a step that a caller may read or update, or ring.None.
func (b *Buffer) slotOf(id int64) int64 {
	slot := b.Store.Slot(id)
	if b.anyRemoved() && slot != ring.None && b.link(slot).has(FlagRemoved) {
		return ring.None
	}
	return slot
}

// Stored writes whether each id is that of a step which can be read.
func (b *Buffer) Stored(ids []int64, into []bool) {
	for i, id := range ids {
		into[i] = b.slotOf(id) != ring.None
	}
}

// Remove takes steps out, and returns how many. It skips the ids that an update would.
func (b *Buffer) Remove(ids []int64) (removed int, err error) {
	if err := b.checkIssued(ids); err != nil {
		return 0, err
	}
	for _, id := range ids {
		slot := b.slotOf(id)
		if slot == ring.None {
			continue
		}
		if removed++; removed == 1 {
			if err := b.mapMarks(); err != nil {
				return 0, err
			}
			b.forgetting.forgettings++
		}
		if b.ends.add(slot); b.before(slot, false) != ring.None {
			b.ends.add(b.preceding(slot))
		}
		b.setMark(slot, removedMark)
		b.linkToChange(slot).mark(FlagRemoved, true)
		b.Store.Priorities.Put(slot, 0)
	}
	return removed, nil
}

// Reinstate is for a caller that is about to overwrite rows with other steps. They are no longer
// removed, and get the highest priority.
func (b *Buffer) Reinstate(ids []int64) error {
	for _, id := range ids {
		if b.Store.Slot(id) == ring.None {
			return b.missing(id)
		}
	}
	b.forgetting.relinkings++
	for _, id := range ids {
		slot := b.Store.Slot(id)
		if b.isRemoved(slot) {
			b.setMark(slot, 0)
			b.linkToChange(slot).unmark(FlagRemoved)
			b.ends.add(slot)
		}
		b.edits.add(slot)
		b.Store.Priorities.Put(slot, b.Store.Priorities.HighestOr(1))
	}
	return nil
}

// MaxDraws is that of the Spec.
func (b *Buffer) MaxDraws() uint32 { return b.spec.MaxDraws }

// Draws is how often the step in a slot has been drawn under MaxDraws.
func (b *Buffer) Draws(slot int64) uint32 {
	if marks := b.marks(); marks != nil {
		return marks[slot] &^ removedMark
	}
	return 0
}

// RestoreMark is for a step that was loaded or copied with its link, and has had so many draws.
func (b *Buffer) RestoreMark(slot int64, draws uint32) error {
	mark := min(draws, b.spec.MaxDraws)
	if b.link(slot).has(FlagRemoved) {
		mark = removedMark
		b.Store.Priorities.Put(slot, 0)
	}
	if mark == 0 {
		return nil
	}
	err := b.mapMarks()
	if err == nil {
		b.setMark(slot, mark)
	}
	return err
}

// withoutRemoved returns those of the chosen ids, or of all if there are none, that are not removed.
// It returns nil for all.
func (b *Buffer) withoutRemoved(chosen []int64) []int64 {
	if removed, _ := b.Forgotten(); removed == 0 {
		return chosen
	}
	kept := region.Scratch(b.region, &b.drawn, int(b.Store.Size)+1)[:0]
	keep := func(id int64) {
		if b.slotOf(id) != ring.None {
			kept = append(kept, id)
		}
	}
	for id := b.oldest(); len(chosen) == 0 && id < b.Store.Added; id++ {
		keep(id)
	}
	for _, id := range chosen {
		keep(id)
	}
	if len(kept) == 0 {
		return append(kept, -1) // no step has this id
	}
	return kept
}

func (b *Buffer) auditMarks(a *region.Audit) {
	marks, found := b.marks(), tally{}
	for slot := range b.Store.Size {
		mark := uint32(0)
		if marks != nil {
			mark = marks[slot]
		}
		found.count(mark, b.spec.MaxDraws, 1)
		switch removed := b.link(slot).has(FlagRemoved); {
		case removed != (mark == removedMark) || !removed && mark > b.spec.MaxDraws:
			a.Fail("step %d has the mark %#x, which does not fit its flags or the limit on draws", b.Store.ID(slot), mark)
		case removed && b.Store.Priorities != nil && b.priority(slot) != 0:
			a.Fail("step %d is removed, and has a priority", b.Store.ID(slot))
		}
	}
	if removed, spent := b.Forgotten(); removed != found.removed || spent != found.spent {
		a.Fail("%d steps are removed and %d spent, but the counts are %d and %d", found.removed, found.spent, removed, spent)
	}
}
