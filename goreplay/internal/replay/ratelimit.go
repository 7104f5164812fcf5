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

// earn comes before a step is committed.
func (b *Buffer) earn() {
	if limit := b.spec.RateLimit; limit != nil && b.Store.Size >= limit.MinSize {
		region.Set(b.region, &b.counts.Credit, b.counts.Credit+limit.SamplesPerInsert)
	}
}

func (b *Buffer) spend(samples int) {
	region.Note(b.region, b.counts)
	b.counts.Sampled += int64(samples)
	if b.spec.RateLimit != nil {
		b.counts.Credit -= float64(samples)
	}
}
