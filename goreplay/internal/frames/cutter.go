package frames

import "goreplay/goreplay/internal/kernel"

// Order is how the frames of a value lie: end to end, or else as kernel.Interleave merges them.
type Order struct {
	Interleaved      bool
	ItemSize, Groups int
}

// A Cutter cuts values into frames, and joins them again. Several threads can Read with one, unless
// the value is interleaved.
type Cutter struct {
	Scratch []byte // as long as any interleaved value
	planes  [][]byte
}

// Put fills refs with the frames at the start of a value. Frame i is compared first with hints[i],
// if there is one.
func (c *Cutter) Put(p *Pool, how Order, refs []Ref, value []byte, hints []Ref) {
	if how.Interleaved {
		kernel.Deinterleave(c.cutScratch(len(refs), p.Size), value, how.ItemSize, how.Groups)
		value = c.Scratch
	}
	for i := range refs {
		hint := Zeros
		if i < len(hints) {
			hint = hints[i]
		}
		refs[i] = p.Put(value[i*p.Size:], hint)
	}
}

// Read is the reverse of Put.
func (c *Cutter) Read(p *Pool, how Order, refs []Ref, into []byte) {
	if !how.Interleaved {
		for i, ref := range refs {
			p.Read(ref, into[i*p.Size:])
		}
		return
	}
	planes := c.cutScratch(len(refs), p.Size)
	for i, ref := range refs {
		planes[i] = p.View(ref, planes[i])
	}
	kernel.Interleave(into, planes, how.ItemSize, how.Groups)
}

func (c *Cutter) cutScratch(count, size int) [][]byte {
	c.planes = c.planes[:0]
	for i := range count {
		c.planes = append(c.planes, c.Scratch[i*size:][:size])
	}
	return c.planes
}
