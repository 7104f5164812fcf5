package frames

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

const paintedItems = widenedItems + 21

// paint gives each byte a bit pattern that no other scaling has, and that no scale fits.
func paint(picture []byte, scaling, itemSize int) (value []byte) {
	for _, k := range picture {
		bits := uint64(scaling+1)<<8 | uint64(k)
		value = append(value, binary.LittleEndian.AppendUint64(nil, bits*0x0001_0001_0001_0001|1<<63|1<<31)[:itemSize]...)
	}
	return value
}

// picture has exactly so many values, from a first one on.
func picture(random *rand.Rand, first, values int) []byte {
	pixels := make([]byte, paintedItems)
	for i := range pixels {
		pixels[i] = byte(first + i%values)
	}
	random.Shuffle(40, func(i, j int) { pixels[i], pixels[j] = pixels[j], pixels[i] })
	return pixels
}

func palettedFormat(itemSize int, compress bool) Format {
	return Format{Size: paintedItems * itemSize, FloatSize: itemSize &^ 2, Indexed: true, Compress: compress}
}

func TestTablesLearnScalingsAndThenFramesBringTheirOwn(t *testing.T) {
	for _, itemSize := range []int{2, 4, 8} {
		p, random := newPool(t, palettedFormat(itemSize, false), 8), rand.New(rand.NewPCG(1, 2))
		regiontest.Check(t, p.Serve(itemSize))
		expect := func(value []byte, encoding Encoding) {
			t.Helper()
			if ref := put(t, p, value, Zeros); ref.Encoding() != encoding || !reads(p, ref, value) {
				t.Errorf("items of %d bytes: stored as %d for %d, or read wrongly", itemSize, ref.Encoding(), encoding)
			}
		}
		for first := 0; first < 256; first += 16 {
			for table := range Tables {
				expect(paint(picture(random, first, 64), table, itemSize), FirstTable+Encoding(table))
			}
		}
		for values, own := range map[int]Encoding{1: 0, 32: 0, 33: 1, 128: 1, 129: 2, 256: 2} {
			expect(paint(picture(random, 0, values), Tables, itemSize), FirstOwn+own)
		}
		tooMany := paint(picture(random, 0, 256), 0, itemSize)
		copy(tooMany[len(tooMany)-itemSize:], paint([]byte{0}, 1, itemSize))
		expect(tooMany, Raw)
	}
}

func TestBytesGetNoPalette(t *testing.T) {
	p := newPool(t, palettedFormat(2, false), 8)
	regiontest.Check(t, p.Serve(1))
	if ref := put(t, p, make([]byte, p.Size), Zeros); ref.Encoding() != Raw {
		t.Errorf("bytes were stored as %d", ref.Encoding())
	}
}

// Files from before palettes have such frames.
func TestARawFrameIsFoundByAValueThatAPaletteWouldFit(t *testing.T) {
	p, value := newPool(t, palettedFormat(4, false), 8), paint(picture(rand.New(rand.NewPCG(1, 2)), 0, 9), 0, 4)
	run := Run{Pool: p, Count: 1}
	regiontest.Check(t, run.LoadUnpacked(bytes.NewReader(value)))
	if raw := p.Retain(run.At(0)); put(t, p, value, raw) != raw || put(t, p, value, Zeros) != raw {
		t.Error("the frame was stored again")
	}
}

func TestALoadedFrameIsFoundAndMayUseOnlyItsPalette(t *testing.T) {
	pixels := picture(rand.New(rand.NewPCG(1, 2)), 0, 9)
	values := paint([]byte{0, 1, 2, 3, 4, 5, 6, 7, 8}, 0, 4)
	for encoding, payload := range map[Encoding][]byte{
		FirstTable + 3: slices.Clone(pixels),
		FirstOwn:       slices.Concat(pixels, values, make([]byte, 4*(32-9))),
	} {
		p := newPool(t, palettedFormat(4, false), 8)
		regiontest.Check(t, p.LoadTable(3, values))
		run := Run{Pool: p, Kind: Kind{Encoding: encoding}, Count: 2}
		regiontest.Check(t, run.LoadUnpacked(bytes.NewReader(payload)))
		if payload[paintedItems-1] = byte(max(encoding.ownSize(), 9)); run.LoadUnpacked(bytes.NewReader(payload)) == nil {
			t.Errorf("encoding %d: a number beyond the palette was let in", encoding)
		}
		if put(t, p, paint(pixels, 0, 4), Zeros) != run.At(0) {
			t.Errorf("encoding %d: the frame was stored again", encoding)
		}
		if p.LoadTable(4, slices.Concat(values, values[:4])) == nil {
			t.Error("a table may have a value twice")
		}
	}
}

// Two views take turns, and some of their changes are undone, as when a process is killed.
func TestPalettesAgainstAModel(t *testing.T) {
	for at, itemSize := range []int{2, 4, 8, 4} {
		random, files := rand.New(rand.NewPCG(uint64(at), 2)), regiontest.Files(t, false)
		var views []*Pool
		for _, open := range []func(*region.Files) (*region.Region, error){region.Create, region.Join} {
			p, err := NewPool(regiontest.Shared(t, open, files), palettedFormat(itemSize, at%2 == 1), 16)
			regiontest.Check(t, err)
			regiontest.Check(t, p.Serve(itemSize))
			views = append(views, p)
		}
		refs, values, seen := []Ref{Zeros}, [][]byte{nil}, map[Encoding]bool{}
		for step := range 600 {
			p, other := views[random.IntN(2)], random.IntN(len(refs))
			regiontest.Check(t, p.region.Begin(func() {}))
			regiontest.Check(t, p.region.Reserve(p.WorstCase()+p.Slack()))
			p.region.Commit()
			value := paint(picture(random, random.IntN(256), 1+random.IntN(256)), random.IntN(1+step/30), itemSize)
			if other > 0 && random.IntN(2) == 0 {
				value = slices.Clone(values[other])
				value[len(value)-1-random.IntN(2)*1000] ^= byte(random.IntN(2))
			}
			p.Forget()
			before := slices.Clone(p.tables[:])
			ref := p.Put(value, refs[[]int{0, other}[random.IntN(2)]])
			if equal := slices.IndexFunc(values, func(old []byte) bool { return bytes.Equal(old, value) }); equal > 0 && ref != refs[equal] {
				t.Fatalf("step %d: equal values have two frames", step)
			}
			if random.IntN(4) == 0 {
				if regiontest.Check(t, p.region.Begin(func() {})); !slices.Equal(before, p.tables[:]) {
					t.Fatalf("step %d: a table kept what was undone", step)
				}
				continue
			}
			if refs, values, seen[ref.Encoding()] = append(refs, ref), append(values, value), true; len(refs) > 20 {
				p.Release(refs[1])
				refs, values = slices.Delete(refs, 1, 2), slices.Delete(values, 1, 2)
			}
			p.region.Commit()
			reader, err := p.Reader(p.region)
			regiontest.Check(t, err)
			for i := 1; i < len(refs); i++ {
				if !reads(reader, refs[i], values[i]) {
					t.Fatalf("step %d: a frame of the kind %v changed", step, refs[i].Kind())
				}
			}
		}
		if len(seen) <= Tables || !views[0].Compress && !seen[Encodings-1] {
			t.Errorf("only the encodings %v were used", seen)
		}
	}
}
