package replay

import "goreplay/goreplay/internal/selector"

// Among says which steps can be drawn. With a Length of 0 all can, and otherwise those that have a
// full sequence around them or, with Episodes, that start a whole episode no longer than Length.
type Among struct {
	BurnIn, Length  int
	Cross, Episodes bool
}

// Locate lets a caller with its own random numbers draw from several buffers as if they were one.
//
// It lays the steps end to end, each as long as its priority, or 1 if it has none or stands for an
// episode. It returns the total and the least length above 0. Unless that total is 0, it also writes
// the id at each fraction of it, and replaces the fraction by that step's length, or its episode's.
func (b *Buffer) Locate(a Among, fractions []float64, ids []int64) (total, least float64, err error) {
	from, locate := b.Store.Population(), b.Sampler.Locate
	if a.Length > 0 && b.Store.Size > 0 {
		c, err := b.candidatesFor(demand{burnIn: a.BurnIn, length: a.Length, cross: a.Cross, episodes: a.Episodes})
		if err != nil {
			return 0, 0, err
		}
		from, locate = b.among(c), selector.LocateAmong
	}
	if total, least = float64(b.Store.Size), 1; from.Priorities != nil {
		total, least = from.Priorities.Total(), from.Priorities.Min()
	}
	if total == 0 {
		return 0, 0, nil
	}
	if err := locate(from, fractions, ids); err != nil {
		return 0, 0, err
	}
	for i, slot := range ids {
		if ids[i] = b.Store.ID(slot); a.Episodes {
			fractions[i] = float64(b.stepsFrom(slot))
		}
	}
	return total, least, nil
}
