package replay

import (
	"bytes"
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/stream"
)

// Counts tallies draws, and how episodes began.
type Counts struct {
	Episodes int64 `json:"episodes"`
	// Breaks are steps whose obs is not their stream's last next_obs, with no end announced.
	Breaks int64 `json:"breaks"`
	// FinalStarts follow an announced end, and move on from its next_obs.
	FinalStarts int64 `json:"final_starts"`
	// Mistakes has the bits of the wiring.Verdicts that came too late to refuse their steps, and unlinked.
	Mistakes int64 `json:"patterns"`

	Sampled int64   `json:"sampled"` // draws, of a step or of a sequence
	Credit  float64 `json:"credit"`  // under a RateLimit, the samples that adds have earned and nobody has drawn
}

// countEpisode records the first step of an episode, before the step changes its stream.
func (b *Buffer) countEpisode(s *stream.Stream, matchesTail bool, values [][]byte) {
	c := b.counts
	region.Note(b.region, c)
	c.Episodes++
	switch {
	case s.Open:
		c.Breaks++
	// An observation that never changes, as in a bandit, does not count.
	case matchesTail && b.Store.Slot(s.Last) != ring.None && !slices.EqualFunc(b.leavesOf(NextObs, values), b.leavesOf(Obs, values), bytes.Equal):
		c.FinalStarts++
	}
}
