package arena

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

type held struct {
	place region.Ref
	value []byte
}

func alloc(t *testing.T, a *Arena, size int, fill byte) held {
	t.Helper()
	regiontest.Check(t, a.region.Reserve(a.Piece()))
	h := held{a.Alloc(size), bytes.Repeat([]byte{fill}, size)}
	copy(a.region.Bytes(h.place, size), h.value)
	return h
}

func free(t *testing.T, a *Arena, h held) {
	t.Helper()
	if !bytes.Equal(a.region.Bytes(h.place, len(h.value)), h.value) {
		t.Fatalf("a block of %d bytes was written over", len(h.value))
	}
	a.Free(h.place)
}

func TestBlocksKeepTheirBytesThroughUndos(t *testing.T) {
	r, random := regiontest.Shared(t, region.Create, regiontest.Files(t, false)), rand.New(rand.NewPCG(1, 2))
	a, err := New(r, 1000)
	regiontest.Check(t, err)
	var all []held
	for step := range 20_000 {
		after := slices.Clone(all)
		if at := random.IntN(120); at < len(all) {
			free(t, a, all[at])
			after = slices.Delete(after, at, at+1)
		} else {
			after = append(after, alloc(t, a, random.IntN(1001), byte(step)))
		}
		if random.IntN(3) > 0 {
			r.Commit()
			all = after
		}
		regiontest.Check(t, r.Begin(func() {}))
	}
	regiontest.Check(t, check(a, all))
	for _, h := range all {
		free(t, a, h)
	}
	if err := check(a, nil); err != nil || r.HeapUsed() > 120*1000 {
		t.Errorf("the heap has %d bytes; %v", r.HeapUsed(), err)
	}
}

func TestMemoryFollowsSizesThatKeepGrowing(t *testing.T) {
	const ring, laps, largest = 1000, 60, 4000
	a, err := New(regiontest.New(t), largest)
	regiontest.Check(t, err)
	var all []held
	for step := range ring * laps {
		if all = append(all, alloc(t, a, 50+(largest-50)*step/(ring*laps), byte(step))); len(all) > ring {
			free(t, a, all[0])
			all = all[1:]
		}
	}
	if used := a.region.HeapUsed(); used > 1.25*ring*largest {
		t.Errorf("a ring of %d bytes takes %d", ring*largest, used)
	}
}

func TestTheLargestBlockHasAClass(t *testing.T) {
	a, err := New(regiontest.New(t), MaxBlock)
	regiontest.Check(t, err)
	free(t, a, alloc(t, a, MaxBlock, 1))
}
