package frames

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

func newPool(t *testing.T, format Format, expected int) *Pool {
	t.Helper()
	p, err := NewPool(regiontest.New(t), format, expected)
	regiontest.Check(t, err)
	return p
}

func put(t *testing.T, p *Pool, value []byte, hint Ref) Ref {
	t.Helper()
	regiontest.Check(t, p.region.Reserve(p.WorstCase()+p.Slack()))
	return p.Put(value, hint)
}

func reads(p *Pool, ref Ref, want []byte) bool {
	got, scratch := bytes.Repeat([]byte{7}, p.Size), bytes.Repeat([]byte{7}, p.Size)
	p.Read(ref, got)
	return bytes.Equal(got, want) && bytes.Equal(p.View(ref, scratch), want)
}

// floatFrame has every byte once, from first on, as floats that only this encoding fits.
func floatFrame[F float32 | float64](encoding Encoding, first int) []byte {
	values := make([]F, 256)
	for i := range values {
		k := F(byte(first + i))
		values[i] = [...]F{Raw: k + 0.25, Whole: k, Divided: k / 255, Multiplied: k * (1.0 / 255)}[encoding]
	}
	return region.BytesOf(values)
}

func TestEveryEncodingKeepsEveryBit(t *testing.T) {
	for floatSize, frame := range map[int]func(Encoding, int) []byte{4: floatFrame[float32], 8: floatFrame[float64]} {
		p := newPool(t, Format{Size: 256 * floatSize, FloatSize: floatSize, Indexed: true}, 8)
		// The narrowed payloads are all equal, so neither the hint nor the hash tells them apart.
		hint := Zeros
		for encoding := Raw; encoding <= Multiplied; encoding++ {
			value := frame(encoding, 0)
			hint = put(t, p, value, hint)
			if hint.Encoding() != encoding || !reads(p, hint, value) || encoding != Raw && len(p.Stored(hint)) != 256 {
				t.Errorf("float%d, encoding %d: stored as %d, or read wrongly", 8*floatSize, encoding, hint.Encoding())
			}
		}
		if !reads(p, Zeros, make([]byte, p.Size)) {
			t.Error("padding is not zeros")
		}
	}
}

func TestFloatsThatAreAlmostBytesStayRaw(t *testing.T) {
	p := newPool(t, Format{Size: 1024, FloatSize: 4}, 0)
	for _, bits := range []uint32{1 << 31, 1, 0x7FC00001, 0x7F800001, math.Float32bits(256), math.Float32bits(255.5)} {
		value := floatFrame[float32](Whole, 0)
		binary.NativeEndian.PutUint32(value[400:], bits)
		if ref := put(t, p, value, Zeros); ref.Encoding() != Raw || !reads(p, ref, value) {
			t.Errorf("lost the float %#x", bits)
		}
	}
}

func TestFramesWithOneHashStayApart(t *testing.T) {
	p := newPool(t, Format{Size: 8, Indexed: true}, 16)
	// Put believes the hashes that have been foreseen, and these are all 0.
	p.foresight.values = []byte("frame 0.frame 1.frame 2.frame 3.frame 4.")
	values := slices.Collect(slices.Chunk(p.foresight.values, p.Size))
	var refs []Ref
	for _, value := range values {
		if refs = append(refs, put(t, p, value, Zeros)); p.entry(refs[len(refs)-1]).hash != 0 {
			t.Fatal("the frames do not have one hash")
		}
	}
	p.Release(refs[2])
	for _, i := range []int{0, 1, 3, 4} {
		if put(t, p, values[i], Zeros) != refs[i] || !reads(p, refs[i], values[i]) || p.Live() != 4 {
			t.Errorf("frame %d was lost or confused with another", i)
		}
	}
}

func TestAnUnindexedPoolSharesOnlyWithAnEqualHint(t *testing.T) {
	p := newPool(t, Format{Size: 3}, 0)
	first := put(t, p, []byte("abc"), Zeros)
	if put(t, p, []byte("abc"), first) != first || put(t, p, []byte("abd"), first) == first || p.Live() != 2 {
		t.Errorf("%d frames are live", p.Live())
	}
}

func TestAgainstAModel(t *testing.T) {
	type held struct {
		ref   Ref
		value string
	}
	for _, expected := range []int{1, 5, 1000} {
		p := newPool(t, Format{Size: 1024, FloatSize: 4, Indexed: true}, expected)
		random, counts, all := rand.New(rand.NewPCG(3, 4)), map[string]int{}, []held{{}}
		for step := range 4000 {
			at := random.IntN(len(all))
			other, filling := all[at], step/500%2 == 0
			switch choice := random.IntN(10); {
			case filling && choice < 7 || choice < 1:
				value := floatFrame[float32](Encoding(random.IntN(4)), random.IntN(40))
				all = append(all, held{put(t, p, value, other.ref), string(value)})
				counts[string(value)]++
			case at == 0:
				p.Release(p.Retain(Zeros))
			case choice == 9:
				all = append(all, held{p.Retain(other.ref), other.value})
				counts[other.value]++
			default:
				if !reads(p, other.ref, []byte(other.value)) {
					t.Fatalf("step %d: a frame changed while it was held", step)
				}
				p.Release(other.ref)
				all[at], all = all[len(all)-1], all[:len(all)-1]
				if counts[other.value]--; counts[other.value] == 0 {
					delete(counts, other.value)
				}
			}
			if step%1000 == 300 {
				var err error
				p, err = NewPool(region.Attach(p.region.Root()), p.Format, expected)
				regiontest.Check(t, err)
			}
			if p.Live() != len(counts) {
				t.Fatalf("step %d: %d frames hold %d values", step, p.Live(), len(counts))
			}
		}
	}
}

func TestFreedFramesAreUsedAgain(t *testing.T) {
	p := newPool(t, Format{Size: 1024, FloatSize: 4, Indexed: true}, 8)
	var used []int
	for round := range 10 {
		var refs []Ref
		for i := range 8 {
			refs = append(refs, put(t, p, floatFrame[float32](Encoding(i%4), 8*round+i), Zeros))
		}
		for _, ref := range refs {
			p.Release(ref)
		}
		if used = append(used, p.region.HeapUsed()); used[round] != used[0] || p.Live() != 0 {
			t.Fatalf("the heap went through %v, with %d frames live", used, p.Live())
		}
	}
}
