package frames

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

func noise(random *rand.Rand, size int) []byte {
	bytes := make([]byte, size)
	for i := range bytes {
		bytes[i] = byte(random.Uint32())
	}
	return bytes
}

func TestAPatchGivesBackEveryByte(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{8, 9, 39, 257, 65535 + 8, 200_001} {
		for range 40 {
			key := noise(random, size)
			payload := slices.Clone(key)
			for range random.IntN(5) {
				payload[[]int{0, size - 1, size - 8, random.IntN(size)}[random.IntN(4)]]++
			}
			patch, fits := Diff(nil, key, payload, 1000)
			if !fits || !ApplyPatch(key, patch) || !bytes.Equal(key, payload) {
				t.Fatalf("size %d: the patch %v is wrong", size, patch)
			}
		}
	}
	if ApplyPatch(make([]byte, 8), []byte{1, 0, 9: 0}) || ApplyPatch(make([]byte, 8), make([]byte, 9)) {
		t.Error("an edit past the end, or half an edit, was accepted")
	}
}

// play returns frames in which a sprite moves over a scene that is sometimes smooth, sometimes noise.
func play(random *rand.Rand, size int) func() []byte {
	scene := make([]byte, size)
	return func() []byte {
		switch random.IntN(60) {
		case 0:
			scene = noise(random, size)
		case 1, 2:
			scene = bytes.Repeat(noise(random, 32), size/32)
		}
		copy(scene[random.IntN(size):], noise(random, random.IntN(3)))
		frame := slices.Clone(scene)
		copy(frame[random.IntN(size):], noise(random, random.IntN(40)))
		return frame
	}
}

func TestCompressedFramesAgainstAModel(t *testing.T) {
	for _, floats := range []bool{false, true} {
		random, format := rand.New(rand.NewPCG(5, 6)), Format{Size: 2048, Indexed: true, Compress: true}
		if floats {
			format.Size, format.FloatSize = 4*2048, 4
		}
		// Two views take turns, as two processes do, so each must notice that a key is no longer one.
		files := regiontest.Files(t, false)
		var views []*Pool
		for _, open := range []func(*region.Files) (*region.Region, error){region.Create, region.Join} {
			p, err := NewPool(regiontest.Shared(t, open, files), format, 16)
			regiontest.Check(t, err)
			views = append(views, p)
		}
		next, refs, values, seen := play(random, 2048), []Ref{Zeros}, [][]byte{make([]byte, format.Size)}, map[Form]int{}
		for step := range 5000 {
			p, value := views[random.IntN(2)], next()
			regiontest.Check(t, p.region.Begin(func() {}))
			if floats {
				wide := make([]float32, len(value))
				for i, k := range value {
					wide[i] = float32(k) / 255
				}
				value = region.BytesOf(wide)
			}
			p.Forget()
			refs, values = append(refs, put(t, p, value, refs[len(refs)-1])), append(values, value)
			seen[refs[len(refs)-1].Form()]++
			if len(refs) > 4 {
				p.Release(refs[0])
				refs, values = refs[1:], values[1:]
			}
			if at := random.IntN(len(refs)); !reads(p, refs[at], values[at]) {
				t.Fatalf("step %d: a frame of the form %d changed", step, refs[at].Form())
			}
			p.region.Commit()
		}
		p := views[0]
		regiontest.Check(t, p.region.Begin(func() {}))
		if err := check(p, refs); err != nil || p.region.HeapUsed() > 40*2048 {
			t.Errorf("the heap has %d bytes; %v", p.region.HeapUsed(), err)
		}
		if seen[Unpacked] < 20 || seen[LZ4] < 20 || seen[Patch] < 3000 {
			t.Errorf("the forms were used %v times", seen)
		}
	}
}

func TestNoiseCostsWhatItDoesWithoutCompression(t *testing.T) {
	for _, size := range []int{100, 256, 7056} {
		var used []int
		for _, compress := range []bool{false, true} {
			p, random := newPool(t, Format{Size: size, Indexed: true, Compress: compress}, 8), rand.New(rand.NewPCG(7, 8))
			for last := Zeros; p.Live() < 50; p.Forget() {
				last = put(t, p, noise(random, size), last)
			}
			used = append(used, p.region.HeapUsed())
		}
		if used[0] != used[1] {
			t.Errorf("frames of %d bytes took %v", size, used)
		}
	}
}

func TestPackingRestsDuringNoiseAndResumesForAnyStream(t *testing.T) {
	const size, streams = 512, 16
	for plain := range streams {
		p, random := newPool(t, Format{Size: size, Indexed: true, Compress: true}, 8), rand.New(rand.NewPCG(9, 10))
		tried := 0
		for range 64 * streams {
			if put(t, p, noise(random, size), Zeros); !p.packer.rests() {
				tried++
			}
			p.Forget()
		}
		if tried < 256 || tried > 256+64 {
			t.Fatalf("%d of 1,024 frames of noise were tried", tried)
		}
		packed := 0
		for i := range 400 * streams {
			value := noise(random, size)
			if i%streams == plain {
				clear(value[8:])
			}
			ref := put(t, p, value, Zeros)
			if p.Forget(); !reads(p, ref, value) {
				t.Fatalf("frame %d came back changed", i)
			}
			if ref.Form() != Unpacked {
				packed++
			}
		}
		if packed < 250 {
			t.Errorf("stream %d had only %d of its 400 plain frames packed", plain, packed)
		}
	}
}
