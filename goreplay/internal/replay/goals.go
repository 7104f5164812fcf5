package replay

import (
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/store"
)

// A goalWriter fills one output of desired goals, which has a value for each of some slots.
type goalWriter struct {
	store       *store.Store
	convert     *store.Conversion
	field       int
	stack       int // frames in a value, or 0 unless the buffer stacks them
	slots       []int64
	goals, into []byte // goals has each entry's new one
	// The bytes of a value as it is stored and as it is read.
	stored, size int
}

func (b *Buffer) goalWriter(field int, slots []int64, goals, into []byte) goalWriter {
	w := goalWriter{store: b.Store, convert: b.conversion(field), field: field, slots: slots, goals: goals, into: into}
	if leaf, _ := b.observedLeaf(field); b.stacks(leaf) {
		w.stack = b.spec.History
	}
	w.stored, w.size = b.Store.Field(field).Size, b.Store.ValueSize(field, w.convert)
	return w
}

// write gives a row the goal of an entry, as if its episode had been played with that goal. So
// every frame of a stack gets it, apart from the zeros that pad an episode's start.
func (w *goalWriter) write(row, entry int) {
	goal, into := w.goals[entry*w.stored:][:w.stored], w.into[row*w.size:][:w.size]
	if w.stack == 0 {
		w.convert.Write(into, goal)
		return
	}
	newest, size := goal[len(goal)-len(goal)/w.stack:], w.size/w.stack
	for i, ref := range w.store.Refs(w.store.Row(w.slots[row]), w.field) {
		if frame := into[i*size:][:size]; ref == frames.Zeros {
			clear(frame)
		} else {
			w.convert.Write(frame, newest)
		}
	}
}

// keepOld fills the rows that are not in the ledger.
func (w *goalWriter) keepOld(ledger Ledger) {
	rows := ledger.rows()
	for row, slot := range w.slots {
		if len(rows) > 0 && rows[0] == int64(row) {
			rows = rows[1:]
		} else {
			w.store.ReadSlot(slot, w.field, w.into[row*w.size:][:w.size], w.convert)
		}
	}
}

// writeNew fills those that are. It uses none of the store's scratch, so two may run at once.
func (w *goalWriter) writeNew(ledger Ledger) {
	lengths, entry := ledger.lengths(), 0
	for i, row := range ledger.rows() {
		w.write(int(row), entry)
		entry += int(lengths[i])
	}
}

// writeInner is writeNew for Hindsight.Inner.
func (w *goalWriter) writeInner(ledger Ledger) {
	row := 0
	for i, length := range ledger.lengths() {
		for range length - 1 {
			w.write(row, row+i)
			row++
		}
	}
}
