package replay

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
)

// Pace limits how far sampling and adding may run ahead of each other. A call is held back only if
// its side is already too far ahead, so the two are never held back at once, whatever their sizes.
type Pace struct {
	SamplesPerInsert float64 `json:"samples_per_insert"`
	MinSize          int64   `json:"min_size"` // below it nothing is sampled, and adds earn nothing
	Slack            float64 `json:"slack"`    // in samples
}

func (b *Buffer) mayAdd() error {
	if pace := b.spec.Pace; pace != nil && b.Store.Size >= pace.MinSize && b.counts.Credit > pace.Slack {
		return fault.ErrWait
	}
	return nil
}

func (b *Buffer) maySample() error {
	if pace := b.spec.Pace; pace != nil && (b.Store.Size < pace.MinSize || b.counts.Credit < -pace.Slack) {
		return fault.ErrWait
	}
	return nil
}

// earn comes before a step is committed.
func (b *Buffer) earn() {
	if pace := b.spec.Pace; pace != nil && b.Store.Size >= pace.MinSize {
		region.Set(b.region, &b.counts.Credit, b.counts.Credit+pace.SamplesPerInsert)
	}
}

func (b *Buffer) spend(samples int) {
	region.Note(b.region, b.counts)
	b.counts.Sampled += int64(samples)
	if b.spec.Pace != nil {
		b.counts.Credit -= float64(samples)
	}
}
