package replay

import (
	"bytes"
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/store"
)

// The fields of the part Agents, which a row has only if its flags come by agent. Each has a bool
// for each agent. One that has left the episode counts as terminated.
const (
	agentsTerminated = iota
	agentsTruncated
	agentsPresent // whether the agent acted in the step
	agentFields
)

func (s Spec) agentFields() []store.Field {
	if s.Agents == 0 {
		return nil
	}
	return slices.Repeat([]store.Field{{Size: s.Agents, ItemSize: 1}}, agentFields)
}

func (b *Buffer) agentFlags(row store.Row, which int) []bool {
	return region.SliceOf[bool](b.Store.Cell(row, b.field(Agents, which)))
}

// agentDropped reports whether a leaf of obs is the blank that stands for an agent who has left. A
// caller may drop its last observation from the next step's obs, and the others' episode goes on.
func (b *Buffer) agentDropped(leaf int, value []byte) bool {
	return b.spec.Agents > 0 && b.spec.ObsByAgent[leaf] && len(bytes.TrimLeft(value, "\x00")) == 0
}

// jointFlags are those of a whole step, whose episode ends when every agent's has.
func jointFlags(ends, cutShort []bool) (terminated, truncated bool) {
	for agent, ended := range ends {
		if !ended && !cutShort[agent] {
			return false, false
		}
		truncated = truncated || !ended
	}
	return !truncated, truncated
}

// agentsGoOn reports whether an n-step window that has reached one slot may take in the next. It
// may not if that would lose the last observation of an agent that was cut short, or would join
// two lives of one agent.
func (b *Buffer) agentsGoOn(slot, next int64) bool {
	row, nextRow := b.Store.Row(slot), b.Store.Row(next)
	truncated := b.agentFlags(row, agentsTruncated)
	stillEnded, acts := b.agentFlags(nextRow, agentsTerminated), b.agentFlags(nextRow, agentsPresent)
	for agent, terminated := range b.agentFlags(row, agentsTerminated) {
		staysOut := terminated && stillEnded[agent] && !acts[agent]
		if (terminated || truncated[agent]) && !staysOut {
			return false
		}
	}
	return true
}

// truncateAgents marks each agent of a stored step as cut short, unless it has terminated.
func (b *Buffer) truncateAgents(slot int64) {
	row := b.Store.Row(slot)
	truncated := b.agentFlags(row, agentsTruncated)
	b.region.NoteBytes(region.BytesOf(truncated))
	for agent, terminated := range b.agentFlags(row, agentsTerminated) {
		truncated[agent] = truncated[agent] || !terminated
	}
}
