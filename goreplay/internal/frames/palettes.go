package frames

import (
	"bytes"
	"slices"

	"github.com/zeebo/xxh3"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// A frame that has few values is kept as their numbers in a palette. That is one of the pool's
// tables, which learn their values from the frames, or else one at the end of its own payload.
//
// A table only grows, so whoever reads a frame needs no lock for it. Which palette a value gets
// depends on the frames before it. So such a frame is hashed and compared by its value, as a Raw one is.

// Tables is how many palettes the frames of a pool can share.
const Tables = 8

// The room for values in each Own encoding. With several, a frame pays little for room that it
// does not use, and freed frames still fit those to come.
var ownSizes = [...]int{32, 128, kernel.PaletteSize}

const (
	// A shorter frame is rarely a picture, and adding it would be slowed by the count of its values.
	minPalettedItems = 400
	// Values are few if each comes up so many times on average. Noise shows itself soon.
	minRepeats = 4

	widenedItems = 1024 // at a time, to stay in the nearest cache
)

// Serve tells the pool of a field that it holds. One whose items have two bytes, as those of float16
// and bfloat16 do, makes it look for palettes. Stored files have such frames in the same pool as
// bytes, so this cannot be a part of the Format.
func (p *Pool) Serve(itemSize int) (err error) {
	if itemSize != p.ItemSize() || p.tables == nil || p.found != nil {
		return nil
	}
	if p.narrowed, err = p.region.Workspace(p.items() + len(kernel.Values{})); err == nil {
		p.found = new(kernel.Palette)
	}
	return err
}

// storeByPalette stores a Raw value, with a palette where that is smaller.
//
// Under compression it may not be. Patches need their key's numbers, and where each frame has few
// values but a game has many, as after a bilinear resize, the palette changes every few frames.
func (p *Pool) storeByPalette(value []byte) Ref {
	if p.packs(Raw) {
		if ref := p.asPatch(Raw, value); ref != Zeros {
			return ref
		}
	}
	encoding, payload := p.applyPalette(value)
	if encoding == Raw {
		return p.storeKey(Raw, value)
	}
	if encoding >= FirstOwn && p.packs(Raw) {
		if ref := p.asLZ4(Raw, value, len(payload)); ref != Zeros {
			return ref
		}
	}
	return p.store(encoding, payload)
}

// applyPalette narrows a Raw value if it has few enough values.
func (p *Pool) applyPalette(value []byte) (Encoding, []byte) {
	size, numbers := p.ItemSize(), p.narrowed[:p.items()]
	limit := min(p.items()/minRepeats, kernel.PaletteSize)
	if kernel.PlainlyExceeds(value, size, limit) {
		return Raw, value
	}
	if p.found.Reset(); !p.found.Narrow(numbers, value, size, limit) {
		return Raw, value
	}
	values := p.found.Values[:p.found.Count*size]
	if at, grows := p.tableFor(values); at >= 0 {
		if grows {
			region.Note(p.region, &p.tables[at])
		}
		var renumbered [kernel.PaletteSize]byte
		p.tables[at].Narrow(renumbered[:], values, size, kernel.PaletteSize)
		kernel.Lookup(numbers, numbers, &renumbered)
		return FirstTable + Encoding(at), numbers
	}
	own := FirstOwn + Encoding(slices.IndexFunc(ownSizes[:], func(room int) bool { return room >= p.found.Count }))
	if !p.Format.Allows(own) {
		return Raw, value
	}
	payload := p.narrowed[:p.PayloadSize(own)]
	clear(payload[len(numbers)+copy(payload[len(numbers):], values):])
	return own, payload
}

// tableFor picks the table that lacks the fewest of some values and has room for those, or returns -1.
// Values that are mostly new to it are likely of another scaling, so they get an empty one if they can.
func (p *Pool) tableFor(values []byte) (best int, grows bool) {
	count := len(values) / p.ItemSize()
	best, fewest := -1, count
	for at := 0; at < Tables && fewest > 0; at++ {
		table := &p.tables[at]
		if table.Count == 0 && 2*fewest > count {
			return at, true
		}
		if lacks := table.Lacks(values, p.ItemSize()); lacks < fewest && table.Count+lacks <= kernel.PaletteSize {
			best, fewest = at, lacks
		}
	}
	return best, fewest > 0
}

// widen writes the value of a paletted payload's items, from a first one on, until into is full.
func (p *Pool) widen(into, payload []byte, encoding Encoding, first int) {
	numbers := payload[first:][:len(into)/p.ItemSize()]
	if encoding < FirstOwn {
		p.tables[encoding-FirstTable].Values.Widen(into, numbers, p.ItemSize())
		return
	}
	var own kernel.Values
	copy(own[:], payload[p.items():])
	own.Widen(into, numbers, p.ItemSize())
}

// eachPart shows the value of a paletted payload to visit, part by part, for as long as that returns true.
func (p *Pool) eachPart(payload []byte, encoding Encoding, visit func(at int, part []byte) bool) bool {
	size := p.ItemSize()
	p.widened = slices.Grow(p.widened[:0], widenedItems*size)
	for first := 0; first < p.items(); first += widenedItems {
		part := p.widened[:min(p.items()-first, widenedItems)*size]
		if p.widen(part, payload, encoding, first); !visit(first*size, part) {
			return false
		}
	}
	return true
}

func (p *Pool) widensTo(ref Ref, value []byte) bool {
	return p.eachPart(p.payload(ref), ref.Encoding(), func(at int, part []byte) bool { return bytes.HasPrefix(value[at:], part) })
}

// hashOfWidened is hashOf the value of a paletted payload.
func (p *Pool) hashOfWidened(payload []byte, encoding Encoding) uint32 {
	var hash xxh3.Hasher
	p.eachPart(payload, encoding, func(_ int, part []byte) bool {
		_, _ = hash.Write(part)
		return true
	})
	return uint32(hash.Sum64())
}

// inPalette reports whether each number of a paletted payload stands for a value.
func (p *Pool) inPalette(payload []byte, encoding Encoding) bool {
	count := encoding.ownSize()
	if encoding < FirstOwn {
		count = p.tables[encoding-FirstTable].Count
	}
	return count == kernel.PaletteSize || !slices.ContainsFunc(payload[:p.items()], func(k byte) bool { return int(k) >= count })
}

// Table returns the values of a table, end to end.
func (p *Pool) Table(at int) []byte {
	if p.tables == nil {
		return nil
	}
	return p.tables[at].Values[:p.tables[at].Count*p.ItemSize()]
}

// LoadTable gives an empty table what Table has returned. The pool must allow the table's encoding.
func (p *Pool) LoadTable(at int, values []byte) error {
	table := &p.tables[at]
	region.Note(p.region, table)
	table.Narrow(make([]byte, len(values)), values, p.ItemSize(), kernel.PaletteSize)
	if !bytes.Equal(p.Table(at), values) {
		return fault.Value("a table of frames has a value twice")
	}
	return nil
}
