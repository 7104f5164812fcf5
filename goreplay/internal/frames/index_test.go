package frames

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

func diskPool(t *testing.T, format Format, expected int) *Pool {
	t.Helper()
	p, err := NewPool(regiontest.Shared(t, region.Create, regiontest.Files(t, true)), format, expected)
	regiontest.Check(t, err)
	return p
}

func seeded(size, seed int) []byte { return noise(rand.New(rand.NewPCG(uint64(seed), 0)), size) }

// Each write to an old frame costs a page's way to the disk, which can be 2 MB.
func TestOnDiskOnlyTheEndsOfTheRingAreWritten(t *testing.T) {
	const size, live, moved = 128 << 10, 700, 100
	p := diskPool(t, Format{Size: size, Indexed: true}, 2*live)
	var refs []Ref
	add := func(seed int) {
		p.Forget()
		refs = append(refs, put(t, p, seeded(size, seed), Zeros))
		p.region.Commit()
	}
	for seed := range live {
		add(seed)
	}
	middle := refs[moved : 4*moved]
	headers := func() (all []byte) {
		for _, ref := range middle {
			all = append(all, p.region.Bytes(ref.place(), p.headerSize)...)
		}
		return all
	}
	before := headers()
	for i := range moved {
		p.Release(refs[i])
		p.region.Commit()
		add([]int{live + i, moved + i}[i%2]) // a new frame, or one that the middle has
	}
	if !bytes.Equal(headers(), before) {
		t.Error("frames in the middle were written to")
	}
}

func TestOnDiskExactlyTheLatestFramesAreFound(t *testing.T) {
	const size, window = 64, 7
	type held struct {
		ref          Ref
		seed, serial int
	}
	p := diskPool(t, Format{Size: size, Indexed: true}, 5)
	p.recent = p.recent[:window]
	random, stored := rand.New(rand.NewPCG(9, 10)), 0
	var all []held
	for step := range 5000 {
		p.region.Commit()
		p.Forget()
		// First, a change that a kill cuts off from its commit.
		if at := random.IntN(30); at < len(all) {
			p.Release(all[at].ref)
		} else {
			put(t, p, seeded(size, random.IntN(20)), Zeros)
		}
		regiontest.Check(t, p.region.Begin(func() {}))
		p.Forget()

		if at := random.IntN(30); at < len(all) {
			if !reads(p, all[at].ref, seeded(size, all[at].seed)) {
				t.Fatalf("step %d: a frame changed while it was held", step)
			}
			p.Release(all[at].ref)
			all[at], all = all[len(all)-1], all[:len(all)-1]
			continue
		}
		want, live := held{seed: random.IntN(20), serial: stored}, p.Live()
		for _, other := range all {
			if other.seed == want.seed && other.serial >= stored-window {
				want = other
			}
		}
		ref := put(t, p, seeded(size, want.seed), Zeros)
		if want.ref == Zeros {
			want.ref, stored, live = ref, stored+1, live+1
		}
		if all = append(all, want); ref != want.ref || p.Live() != live {
			t.Fatalf("step %d: got frame %d of %d, want %d of %d", step, ref, p.Live(), want.ref, live)
		}
	}
}

func TestTheIndexOutgrowsWhatWasExpected(t *testing.T) {
	const count = 400_000
	p, err := NewPool(regiontest.New(t), Format{Size: 8, Indexed: true}, 10)
	regiontest.Check(t, err)
	value := func(i int) []byte { return region.BytesOf([]int64{int64(i)}) }
	var refs []Ref
	for i := range count {
		if refs = append(refs, put(t, p, value(i), Zeros)); p.state.buckets < i {
			t.Fatalf("%d frames have %d buckets", i, p.state.buckets)
		}
	}
	p, err = NewPool(region.Attach(p.region.Root()), p.Format, 10)
	regiontest.Check(t, err)
	for i, ref := range refs {
		if put(t, p, value(i), Zeros) != ref {
			t.Fatalf("frame %d was not found again", i)
		}
	}
}
