package replay

import (
	"goreplay/goreplay/internal/region"
)

// RateLimit limits how far sampling and adding may run ahead of each other. A call is held back only
// if its side is already too far ahead, so the two are never held back at once, whatever their sizes.
type RateLimit struct {
	SamplesPerInsert float64 `json:"samples_per_insert"`
	MinSize          int64   `json:"min_size"` // below it nothing is sampled, and adds earn nothing
	Slack            float64 `json:"slack"`    // in samples
}

// Credit is Counts.Credit, for a buffer that has never been cleared.
func (l *RateLimit) Credit(added, sampled int64) float64 {
	return float64(float64(added-l.MinSize)*l.SamplesPerInsert) - float64(sampled)
}

// HoldsAdding reports whether adding must wait. A nil limit holds nothing.
func (l *RateLimit) HoldsAdding(size int64, credit float64) bool {
	return l != nil && size >= l.MinSize && credit > l.Slack
}

// HoldsSampling reports whether sampling must wait.
func (l *RateLimit) HoldsSampling(size int64, credit float64) bool {
	return l != nil && (size < l.MinSize || credit < -l.Slack)
}

func (b *Buffer) holdsAdding() bool {
	return b.spec.RateLimit != nil && b.spec.RateLimit.HoldsAdding(b.Len(), b.counts.Credit)
}

func (b *Buffer) holdsSampling() bool {
	return b.spec.RateLimit != nil && b.spec.RateLimit.HoldsSampling(b.Len(), b.counts.Credit)
}

// earn comes before so many steps are pushed.
func (b *Buffer) earn(steps int) {
	limit := b.spec.RateLimit
	if limit == nil {
		return
	}
	// They earn one by one, so that the sum is rounded alike however they are cut into calls.
	credit := b.counts.Credit
	for size := max(b.Store.Size, limit.MinSize); size < b.Store.Size+int64(steps) && limit.MinSize <= b.Store.Capacity; size++ {
		credit += limit.SamplesPerInsert
	}
	region.Set(b.region, &b.counts.Credit, credit)
}

func (b *Buffer) spend(samples int) {
	region.Note(b.region, b.counts)
	b.counts.Sampled += int64(samples)
	if b.spec.RateLimit != nil {
		b.counts.Credit -= float64(samples)
	}
}
