package replay

import (
	"bytes"
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/stream"
)

// Counts tallies draws, and how episodes began, to catch two mistakes that would otherwise be silent.
type Counts struct {
	Episodes int64 `json:"episodes"`
	// Breaks are steps whose obs is not their stream's last next_obs, with no end announced.
	Breaks int64 `json:"breaks"`
	// Restarts are steps that follow an announced end. FinalStarts are those among them that
	// move on from the final observation of the episode before.
	Restarts    int64 `json:"restarts"`
	FinalStarts int64 `json:"final_starts"`
	// Mistakes has a bit for each mistake that has become the rule. A bit is never cleared.
	Mistakes int64 `json:"patterns"`

	// A mistake can begin after many good steps, so recent ones are judged by themselves too.
	RecentStart  int64 `json:"recent_start"` // an id
	RecentBreaks int64 `json:"recent_breaks"`
	FinalStreak  int64 `json:"final_streak"` // restarts in a row that were FinalStarts

	Sampled int64   `json:"sampled"` // draws, of a step or of a sequence
	Credit  float64 `json:"credit"`  // under a RateLimit, the samples that adds have earned and nobody has drawn
}

// The bits of Counts.Mistakes.
const (
	MistakeBreaks = 1 << iota
	MistakeFinalStarts
)

// Mistakes returns Counts.Mistakes.
func (b *Buffer) Mistakes() int64 { return b.counts.Mistakes }

// countEpisode records the first step of an episode, before the step changes its stream.
func (b *Buffer) countEpisode(s *stream.Stream, matchesTail bool, values [][]byte) {
	c := b.counts
	region.Note(b.region, c)
	c.Episodes++
	switch {
	case s.Open:
		c.Breaks++
		if b.countRecentBreak() || c.Breaks >= 8 && 10*c.Breaks >= b.Store.Added {
			c.Mistakes |= MistakeBreaks
		}
	case b.Store.Slot(s.Last) != ring.None:
		c.Restarts++
		// An observation that never changes, as in a bandit, is no sign of a mistake.
		if matchesTail && !slices.EqualFunc(b.leavesOf(NextObs, values), b.leavesOf(Obs, values), bytes.Equal) {
			c.FinalStarts++
			c.FinalStreak++
		} else {
			c.FinalStreak = 0
		}
		// The mistake shows at every restart. Chance, in a small state space, shows at some.
		if c.FinalStreak >= 32 || c.FinalStarts >= 4 && 10*c.FinalStarts >= 9*c.Restarts {
			c.Mistakes |= MistakeFinalStarts
		}
	}
}

// countRecentBreak reports whether a stretch of steps has ended in which a tenth were breaks. The
// stretch is long enough that one unannounced reset of every stream is no pattern.
func (b *Buffer) countRecentBreak() bool {
	c := b.counts
	c.RecentBreaks++
	steps := b.Store.Added - c.RecentStart
	if steps < max(1000, 20*int64(b.streams.Len())) {
		return false
	}
	frequent := 10*c.RecentBreaks >= steps
	c.RecentStart, c.RecentBreaks = b.Store.Added, 0
	return frequent
}
