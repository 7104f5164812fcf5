package replay

import (
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
)

// AddUnpaired is Add for consecutive steps of one stream whose Values lack the columns of NextObs, as
// in D4RL's data sets. Each step gets the obs of the following one, and a terminated step gets its own.
// A truncated step, or an unfinished last one, has none. So it is left out, and the step before it is truncated.
func (b *Buffer) AddUnpaired(steps Steps, ids []int64) error {
	if steps.Stream == NoStream || steps.StreamStride != 0 || len(steps.Where) > 0 || len(steps.Values) < b.leaves {
		return fault.Value("steps without next_obs must follow each other in one stream")
	}
	steps.Values, steps.unpaired = slices.Concat(steps.Values[:b.leaves], steps.Values), true
	if _, err := b.checkSteps(&steps, len(ids)); err != nil {
		return err
	}
	steps.Where = region.Scratch(b.region, new([]bool), len(ids))
	for i := range ids {
		terminated, truncated := b.flagsOf(&steps, i)
		steps.Where[i] = terminated || !truncated && i < len(ids)-1
	}
	return b.Add(&steps, ids)
}

// storeUnpaired stores each episode as two calls of ordinary steps: the last one, and those before it.
// Their columns are slices of the caller's, so a large data set is not copied.
func (b *Buffer) storeUnpaired(steps *Steps, priorities []float64, ids []int64) {
	piece := Steps{Stream: steps.Stream, Values: make([][]byte, len(steps.Values))}
	// The next_obs of these steps is the obs that lies so many rows ahead.
	storeRows := func(from, to, ahead int) {
		for field, size := range b.inputSizes {
			start := from
			if field < b.leaves {
				start += ahead
			}
			piece.Values[field] = steps.Values[field][start*size:][:(to-from)*size]
		}
		// Varying values are read in order from b.columns, where each next_obs now starts from its obs.
		for at, field := range b.varying {
			if field < b.leaves {
				if b.columns[at] = b.columns[slices.Index(b.varying, b.field(Obs, field))]; ahead > 0 {
					b.columns[at].Next()
				}
			}
		}
		piece.Terminated, piece.Truncated, piece.Where = steps.Terminated[from:to], rowsOf(steps.Truncated, from, to), steps.Where[from:to]
		b.storeSteps(&piece, rowsOf(priorities, from, to), ids[from:to])
	}
	first := 0
	for i := range ids {
		if terminated, _ := b.flagsOf(steps, i); terminated || !steps.keeps(i) {
			storeRows(first, i, 1)
			storeRows(i, i+1, 0)
			b.EndEpisode(steps.Stream)
			b.region.Commit()
			first = i + 1
		}
	}
}

// rowsOf cuts a column that may be empty.
func rowsOf[T any](column []T, from, to int) []T {
	return column[min(from, len(column)):min(to, len(column))]
}
