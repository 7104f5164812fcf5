package frames

import (
	"math/bits"

	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// Encoding says how a frame's payload gives its value. The numbers are part of stored formats.
type Encoding uint8

// The encodings. All but Raw keep one byte k for each item. The three scales could be tables, but
// arithmetic is faster than looking up.
const (
	Raw        Encoding = iota // the value's own bytes
	Whole                      // k
	Divided                    // k / 255
	Multiplied                 // k * (1 / 255)
	FirstTable                 // value k of one of the pool's Tables

	// FirstOwn and those after it have value k of the palette that ends the payload.
	FirstOwn = FirstTable + Tables

	// Encodings is their number.
	Encodings = FirstOwn + Encoding(len(ownSizes))
)

// Paletted reports whether the encoding has a table or a palette of its own.
func (e Encoding) Paletted() bool { return e >= FirstTable }

// ownSize is the number of values that a payload has room for.
func (e Encoding) ownSize() int {
	if e < FirstOwn {
		return 0
	}
	return ownSizes[e-FirstOwn]
}

// Shorter float frames are not worth narrowing.
const minNarrowedItems = 64

var scales = [...]kernel.Scale{
	Whole:      {Factor: 1},
	Divided:    {Factor: 255, Divide: true},
	Multiplied: {Factor: 1.0 / 255},
}

// Format describes the frames of one pool.
type Format struct {
	Size      int  // bytes of a frame's value
	FloatSize int  // 4 or 8 if the value is made of such floats, else 0
	Indexed   bool // whether a frame is looked for in an index, or only compared with a hint
	Compress  bool
	Varying   bool // see VaryingFormat
}

func (f Format) narrowable() bool { return f.FloatSize > 0 && f.Size >= minNarrowedItems*f.FloatSize }

// ItemSize is the number of bytes that one byte of a narrowed frame stands for.
func (f Format) ItemSize() int { return max(f.FloatSize, 2) }

// A shift, since dividing by a variable would show in the time for a small frame.
func (f Format) items() int { return f.Size >> bits.TrailingZeros(uint(f.ItemSize())) }

// Allows reports whether a frame of this format can have the encoding.
func (f Format) Allows(encoding Encoding) bool {
	if encoding.Paletted() {
		whole := !f.Varying && f.Size%f.ItemSize() == 0
		return whole && f.items() >= minPalettedItems && f.PayloadSize(encoding) <= f.Size*3/4
	}
	return encoding == Raw || f.narrowable()
}

// PayloadSize is the number of bytes kept for a frame.
func (f Format) PayloadSize(encoding Encoding) int {
	if encoding == Raw {
		return f.Size
	}
	return f.items() + encoding.ownSize()*f.ItemSize()
}

// scale always picks the first scale that fits, so that equal values get equal payloads.
func (f Format) scale(value, scratch []byte) (Encoding, []byte) {
	if !f.narrowable() {
		return Raw, value
	}
	for encoding := Whole; encoding <= Multiplied; encoding++ {
		if f.FloatSize == 4 && kernel.Narrow32(scratch, region.SliceOf[float32](value), scales[encoding]) ||
			f.FloatSize == 8 && kernel.Narrow64(scratch, region.SliceOf[float64](value), scales[encoding]) {
			return encoding, scratch[:f.items()]
		}
	}
	return Raw, value
}

func (p *Pool) decode(value, payload []byte, encoding Encoding) {
	switch {
	case encoding == Raw:
		kernel.Copy(value, payload)
	case encoding.Paletted():
		p.widen(value[:p.Size], payload, encoding, 0)
	case p.FloatSize == 4:
		kernel.Widen32(region.SliceOf[float32](value), payload, scales[encoding])
	default:
		kernel.Widen64(region.SliceOf[float64](value), payload, scales[encoding])
	}
}
