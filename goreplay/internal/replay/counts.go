package replay

import (
	"bytes"
	"slices"

	"goreplay/goreplay/internal/region"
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

// countEpisode records the first step of an episode. open says that the one before had not ended,
// and continues that the obs is the next_obs of a stored step of that one.
func (b *Buffer) countEpisode(open, continues bool, values [][]byte) {
	c := b.counts
	region.Note(b.region, c)
	c.Episodes++
	switch {
	case open:
		c.Breaks++
	// An observation that never changes, as in a bandit, does not count.
	case continues && !slices.EqualFunc(b.leavesOf(NextObs, values), b.leavesOf(Obs, values), bytes.Equal):
		c.FinalStarts++
	}
}
