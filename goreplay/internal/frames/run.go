package frames

import (
	"io"

	"goreplay/goreplay/internal/region"
)

// A Run loads saved frames of one encoding into a pool that has never freed one. They lie end to
// end, so finding one by its place in the run takes no table. They start with no reference.
type Run struct {
	Pool     *Pool
	Encoding Encoding
	Count    int64
	first    Ref
}

func (r *Run) stride() int64 {
	return int64(region.Aligned(r.Pool.headerSize + r.Pool.PayloadSize(r.Encoding)))
}

// Reserve makes room. Nothing else may allocate until Count calls of Load have followed.
func (r *Run) Reserve() error {
	if p := r.Pool; p.Indexed && p.state.live == 0 {
		// An index that starts at its full size has no buckets to split.
		region.Set(p.region, &p.state.buckets, min(int(r.Count), len(p.buckets)))
	}
	return r.Pool.region.Reserve(int(r.Count * r.stride()))
}

// Load reads the next frame's payload.
func (r *Run) Load(from io.Reader) error {
	p := r.Pool
	ref := p.allocate(r.Encoding)
	*p.count(ref) = 0
	if r.first == Zeros {
		r.first = ref
	}
	_, err := io.ReadFull(from, p.Payload(ref))
	if p.Indexed {
		p.insert(ref, hashOf(p.Payload(ref)))
	}
	return err
}

// At returns a frame that has been loaded.
func (r *Run) At(index int64) Ref { return r.first + Ref(index*r.stride()) }
