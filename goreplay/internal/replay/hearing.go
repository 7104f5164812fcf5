package replay

import (
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/wiring"
)

// Wiring turns on the checks of package wiring.
type Wiring struct {
	Linked bool `json:"linked"` // whether samples have stacks or n-step returns unless a read says otherwise
}

// Hearing says what Add does about the wiring. A caller that must add several calls' steps, or none,
// has them all heard first.
type Hearing int

// The hearings.
const (
	HearAndAdd Hearing = iota
	OnlyHear
	OnlyAdd
	AddAnyway // hears only for the sake of later reads
)

// unlinked is a bit of Counts.Mistakes. The first steps did not follow each other, which was harmless
// only as long as each is read by itself.
const unlinked = 1 << 8

func newJudge(spec Spec) *wiring.Judge {
	if spec.Wiring == nil {
		return nil
	}
	leaves := make([]wiring.Leaf, len(spec.Obs))
	for at, field := range spec.Obs {
		if !field.Varying {
			leaves[at] = wiring.Leaf{ItemSize: field.ItemSize, Float: field.Float}
		}
	}
	judge := wiring.NewJudge(leaves)
	judge.Linked = spec.Wiring.Linked
	return judge
}

func (s *Steps) way(rows int) wiring.Way {
	switch {
	case len(s.Streams) > 0 && s.StreamStride != 0:
		return wiring.Listed
	case s.StreamStride == 0 && rows > 1:
		return wiring.InRuns
	}
	return wiring.Stepwise
}

// hear shows checked steps to the judge, and returns the verdict that the caller must know of.
func (b *Buffer) hear(steps *Steps, rows int) wiring.Verdict {
	if b.judge.Calls == 1 {
		b.judge.Resumed = b.Store.Added >= wiring.LongRun/10 && b.Knows(steps.stream(0))
	}
	c := &b.heard
	c.buffer, c.steps, c.row = b, *steps, 0
	c.columns = append(c.columns[:0], b.columns[:len(b.varying)]...)
	verdict, late := b.judge.Hear(c, steps.way(rows), rows, b.counts.Sampled, b.lastID)
	c.steps = Steps{}
	if verdict == wiring.Breaks && !b.judge.Linked {
		if !late {
			region.Set(b.region, &b.counts.Mistakes, b.counts.Mistakes|unlinked)
		}
		return 0
	}
	if steps.Hearing == AddAnyway {
		return 0
	}
	if late {
		region.Set(b.region, &b.counts.Mistakes, b.counts.Mistakes|int64(verdict))
	}
	return verdict
}

func (b *Buffer) lastID(number int64) int64 {
	if s := b.streams.Find(number); s != nil {
		return s.Last
	}
	return -1
}

var errUnlinked = fault.Value("the stored steps do not follow each other: `obs` is not the `next_obs` of the step before, though no " +
	"episode ended. So n-step returns, sequences and hindsight would be cut short. Give each environment its own `stream` or row, " +
	"and normalise after sampling. Add unrelated steps with `independent=True`. If the steps are meant as they are, make the " +
	"buffer with check_wiring=False")

// isUnlinked stops being true once sound steps have far outnumbered the breaks.
func (b *Buffer) isUnlinked() bool {
	return b.counts.Mistakes&unlinked != 0 && 500*b.counts.Breaks >= b.Store.Added
}

// checkLinks comes before a read that takes steps together with their neighbours.
func (b *Buffer) checkLinks() error {
	if b.judge == nil {
		return nil
	}
	if b.isUnlinked() && b.counts.Sampled < wiring.LongRun {
		return errUnlinked
	}
	b.judge.Linked = true
	return nil
}

// takeOverLinks comes before the steps of another buffer are copied.
func (b *Buffer) takeOverLinks(from *Buffer) error {
	if b.judge == nil || !from.isUnlinked() || b.counts.Sampled >= wiring.LongRun {
		return nil
	}
	if b.judge.Linked {
		return errUnlinked
	}
	region.Set(b.region, &b.counts.Mistakes, b.counts.Mistakes|unlinked)
	region.Set(b.region, &b.counts.Breaks, b.counts.Breaks+from.counts.Breaks)
	return nil
}

// heardCall is the wiring.Call of some Steps.
type heardCall struct {
	buffer  *Buffer
	steps   Steps
	columns []store.Values // of the varying fields, from row on
	varying [][]byte       // their values in the row before
	row     int
	values  [][]byte
}

func (c *heardCall) Stream(row int) (int64, bool) { return c.steps.stream(row), c.steps.keeps(row) }

func (c *heardCall) Flags(row int) (terminated, truncated bool) {
	return c.buffer.flagsOf(&c.steps, row)
}

func (c *heardCall) value(field, row int) []byte {
	size := c.buffer.inputSizes[field]
	return c.steps.Values[field][row*size:][:size]
}

func (c *heardCall) Step(row int) wiring.Step {
	b := c.buffer
	values := resized(&c.values, b.first[Action])
	for field := range values {
		values[field] = c.value(field, row)
	}
	for ; c.row <= row && len(c.columns) > 0; c.row++ {
		for at := range c.columns {
			resized(&c.varying, len(c.columns))[at] = c.columns[at].Next()
		}
	}
	for at, field := range b.varying {
		if field < len(values) {
			values[field] = c.varying[at]
		}
	}
	obs := b.leavesOf(Obs, values)
	for leaf, value := range obs {
		if b.agentDropped(leaf, value) {
			obs[leaf] = nil
		}
	}
	rewards := region.SliceOf[float32](c.value(b.first[Reward], row))
	return wiring.Step{
		Obs: obs, Next: b.leavesOf(NextObs, values),
		Rewarded: slices.ContainsFunc(rewards, func(reward float32) bool { return reward != 0 }),
	}
}
