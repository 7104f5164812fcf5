package replay

import (
	"cmp"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
)

// checkIssued allows overwritten and removed steps and the -1 of padding: an update skips those.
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
	all := region.Scratch(b.region, &b.priorities, len(ids))
	for i, id := range ids {
		if all[i] = errors[i]; id == -1 {
			all[i] = 0 // the error of padding may be anything
		}
	}
	if bad, err := b.Sampler.Prioritize(all); err != nil {
		return 0, fault.Value("errors[%d]: %v", bad, err)
	}
	slots, priorities := region.Scratch(b.region, &b.drawn, len(ids))[:0], all[:0]
	for i, id := range ids {
		if slot := b.slotOf(id); slot != ring.None {
			slots, priorities = append(slots, slot), append(priorities, all[i])
		}
	}
	if b.Store.Priorities == nil {
		return 0, nil
	}
	b.edits.add(slots...)
	return len(slots), b.Store.Priorities.Set(slots, priorities)
}

// priority is 1 for every step of a buffer that has none.
func (b *Buffer) priority(slot int64) float64 {
	if b.Store.Priorities == nil {
		return 1
	}
	return b.Store.Priorities.Of(slot)
}

// Priorities writes the priority of each step, or 0 for one that an update would skip.
func (b *Buffer) Priorities(ids []int64, into []float64) error {
	if err := b.checkIssued(ids); err != nil {
		return err
	}
	for i, id := range ids {
		if into[i] = 0; b.slotOf(id) != ring.None {
			into[i] = b.priority(b.Store.Slot(id))
		}
	}
	return nil
}

// In place of an agent's number, UpdateRewards takes these.
const (
	NotGiven = -2
	NoAgent  = -1
)

// UpdateRewards overwrites rewards, and returns how many steps it changed. For each number of a
// reward, owners has the agent that it belongs to. An agent's number stays in a step that the agent
// did not act in, or its n-step return would take in rewards from after it had left.
func (b *Buffer) UpdateRewards(ids, owners []int64, rewards []float32) (applied int, err error) {
	width := b.spec.Rewards
	if len(owners) != width || len(rewards) != len(ids)*width {
		return 0, fault.Value("the rewards are not those of %d steps of this buffer", len(ids))
	}
	if err := b.checkIssued(ids); err != nil {
		return 0, err
	}
	for i, id := range ids {
		if slot := b.slotOf(id); slot != ring.None {
			cell, values := b.Store.Cell(b.Store.Row(slot), b.first[Reward]), region.BytesOf(rewards[i*width:][:width])
			b.region.NoteBytes(cell)
			for j, owner := range owners {
				if owner == NoAgent || owner >= 0 && b.agentFlags(b.Store.Row(slot), agentsPresent)[owner] {
					copy(cell[4*j:], values[4*j:][:4])
				}
			}
			applied++
		}
	}
	return applied, nil
}

// UpdateExtras overwrites the leaves of the extras, from one column for each, and returns how many steps
// it changed. It leaves a leaf alone unless it is given.
func (b *Buffer) UpdateExtras(ids []int64, given []bool, columns [][]byte) (int, error) {
	varying, room, err := b.checkExtras(len(ids), given, columns)
	if err = cmp.Or(err, b.checkIssued(ids)); err != nil {
		return 0, err
	}
	if room > 0 {
		if err := b.reserve(0, 0, room); err != nil {
			return 0, err
		}
	}
	applied := 0
	// Nothing may be freed and filled again between two commits, so the old values go last.
	varyingLeaves := 0
	for leaf, described := range b.spec.Extras {
		if given[leaf] && described.Varying {
			varyingLeaves++
		}
	}
	replaced := region.Scratch(b.region, &b.replaced, len(ids)*varyingLeaves)[:0]
	var pool *frames.Pool
	for i, id := range ids {
		slot := b.slotOf(id)
		if slot != ring.None {
			applied++
		}
		for leaf, described := range b.spec.Extras {
			if !given[leaf] {
				continue
			}
			var value []byte
			if described.Varying {
				value = varying[leaf].Next()
			} else {
				value = columns[leaf][i*described.Size:]
			}
			if slot == ring.None {
				continue
			}
			row, field := b.Store.Row(slot), b.field(Extras, leaf)
			b.region.NoteBytes(b.Store.Cell(row, field))
			if described.Varying {
				pool, replaced = b.Store.Pool(field), append(replaced, b.Store.Refs(row, field)[0])
				pool.Forget()
			}
			b.Store.Put(row, field, value, nil)
		}
	}
	for _, ref := range replaced {
		pool.Release(ref) // all varying fields share one pool
	}
	b.region.Unreserve()
	return applied, nil
}

// Overwrite replaces one leaf of the observations or the action of stored steps. Episodes stay as
// they are. The leaf must have a fixed size, and the buffer must not build its own stacks.
func (b *Buffer) Overwrite(ids []int64, part Part, leaf int, column []byte) error {
	if part < NextObs || part > Action || leaf < 0 || b.field(part, leaf) >= b.first[part+1] || b.spec.History > 0 {
		return fault.Value("leaf %d of part %d cannot be overwritten", leaf, part)
	}
	field := b.field(part, leaf)
	size := b.Store.Field(field).Size
	if b.Store.Field(field).Varying || len(column) != len(ids)*size {
		return fault.Value("the column does not hold %d steps of this buffer", len(ids))
	}
	if err := b.checkStored(ids); err != nil {
		return err
	}
	replace, err := b.Store.Replace, b.Store.ReserveReplacements(field, len(ids))
	if b.Store.Field(field).Chained {
		replace, err = b.chain.overwrite, b.region.Reserve(len(ids)*b.spareRoom())
	}
	if err != nil {
		return err
	}
	for i, id := range ids {
		replace(b.Store.Slot(id), field, column[i*size:][:size])
		b.region.Commit() // the next step may reuse the frames that this one has freed
	}
	b.region.Unreserve()
	return nil
}

func (b *Buffer) checkStored(ids []int64) error {
	for _, id := range ids {
		if b.slotOf(id) == ring.None {
			return b.missing(id)
		}
	}
	return nil
}

// checkExtras splits the varying columns, and returns the room that they need.
func (b *Buffer) checkExtras(count int, given []bool, columns [][]byte) (varying []store.Values, room int, err error) {
	misfit := func() error { return fault.Value("the columns do not hold %d steps of this buffer", count) }
	if len(columns) != len(b.spec.Extras) || len(given) != len(columns) {
		return nil, 0, misfit()
	}
	varying = resized(&b.columns, len(columns))
	for leaf, field := range b.spec.Extras {
		switch {
		case !given[leaf]:
		case field.Varying:
			if varying[leaf], err = store.SplitValues(columns[leaf], count); err != nil {
				return nil, 0, err
			}
			room += varying[leaf].Room()
		case len(columns[leaf]) != count*field.Size:
			return nil, 0, misfit()
		}
	}
	return varying, room, nil
}
