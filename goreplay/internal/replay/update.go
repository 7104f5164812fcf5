package replay

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/ring"
)

// checkIssued allows overwritten steps and the -1 of padding: an update skips those.
func (b *Buffer) checkIssued(ids []int64) error {
	for _, id := range ids {
		if id < -1 || id >= b.Store.Added {
			return b.missing(id)
		}
	}
	return nil
}

// UpdatePriorities sets priorities from a learner's errors, and returns how many it applied.
func (b *Buffer) UpdatePriorities(ids []int64, errors []float64) (int, error) {
	if len(ids) != len(errors) {
		return 0, fault.Value("%d ids came with %d errors", len(ids), len(errors))
	}
	if err := b.checkIssued(ids); err != nil {
		return 0, err
	}
	slots, priorities := resized(&b.drawn, len(ids))[:0], resized(&b.priorities, len(ids))[:0]
	for i, id := range ids {
		if id == -1 {
			continue // the error of padding may be anything
		}
		priority, err := b.Sampler.Priority(errors[i])
		if err != nil {
			return 0, fault.Value("errors[%d]: %v", i, err)
		}
		if slot := b.Store.Slot(id); slot != ring.None {
			slots, priorities = append(slots, slot), append(priorities, priority)
		}
	}
	if b.Store.Priorities == nil {
		return 0, nil
	}
	return len(slots), b.Store.Priorities.Set(slots, priorities)
}

// UpdateExtras overwrites the leaves of the extras, from one column for each, and returns how many steps
// it changed. An empty column leaves its leaf alone.
func (b *Buffer) UpdateExtras(ids []int64, columns [][]byte) (int, error) {
	fits := len(columns) == len(b.spec.Extras)
	for leaf, field := range b.spec.Extras {
		fits = fits && (len(columns[leaf]) == 0 || len(columns[leaf]) == len(ids)*field.Size)
	}
	if !fits {
		return 0, fault.Value("the columns do not hold %d steps of this buffer", len(ids))
	}
	if err := b.checkIssued(ids); err != nil {
		return 0, err
	}
	applied := 0
	for i, id := range ids {
		slot := b.Store.Slot(id)
		if slot == ring.None {
			continue
		}
		applied++
		for leaf, column := range columns {
			if len(column) > 0 {
				cell := b.Store.Cell(b.Store.Row(slot), b.field(Extras, leaf))
				b.region.NoteBytes(cell)
				copy(cell, column[i*b.spec.Extras[leaf].Size:])
			}
		}
	}
	return applied, nil
}
