package frames

import (
	"bytes"

	"goreplay/goreplay/internal/kernel"
)

// In a usual step the state is a stack that is already held, and its successor is that stack moved
// on by one frame. Such a step slides. Any other goes frame by frame through Put, with the same result.

// A Slide is what Compare has found. Its zero value says that the step does not slide.
type Slide struct {
	Slides bool
	hash   uint32 // of the successor's newest frame
}

// CanSlide reports whether the pool takes Compare and PutSlide.
func (p *Pool) CanSlide() bool { return p.Indexed && !p.Varying && p.packer == nil && p.recent == nil }

// Compare finds whether a step slides on from frames that are held verbatim. It changes nothing, so
// several threads can call it at once.
func (p *Pool) Compare(held []Ref, state, successor []byte) Slide {
	slide := Slide{true, hashOf(successor[(len(held)-1)*p.Size:][:p.Size])}
	if p.state != nil { // a Reader has no index
		p.FetchSlide(slide)
	}
	for i, ref := range held {
		switch {
		case ref == Zeros || !ref.verbatim(),
			i == 0 && !bytes.Equal(p.verbatimData(ref), state[:p.Size]),
			i > 0 && !kernel.EqualsBoth(p.verbatimData(ref), state[i*p.Size:], successor[(i-1)*p.Size:]):
			return Slide{}
		}
	}
	return slide
}

// FetchSlide hints that PutSlide will soon look for a step's newest frame in the index.
func (p *Pool) FetchSlide(slide Slide) { kernel.Fetch(p.bucket(slide.hash)) }

// PutSlide fills the references of a step that slides.
func (p *Pool) PutSlide(slide Slide, held []Ref, successor []byte, stateRefs, successorRefs []Ref) {
	for i, ref := range held {
		if stateRefs[i] = p.Retain(ref); i > 0 {
			successorRefs[i-1] = p.Retain(ref)
		}
	}
	last := len(held) - 1
	p.foresight.values, p.foresight.hashes[0] = successor[last*p.Size:][:p.Size], slide.hash
	defer func() { p.foresight.values = nil }()
	successorRefs[last] = p.Put(p.foresight.values, Zeros)
}
