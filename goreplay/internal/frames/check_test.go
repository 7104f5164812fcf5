package frames

import (
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

// check audits a pool that has its region to itself, given every reference.
func check(p *Pool, refs []Ref) error {
	return p.region.Check(regiontest.Audit(func(a *region.Audit) {
		census := p.Census(a)
		for _, ref := range refs {
			census.Count(ref)
		}
		census.End()
	}))
}

// A mixedPool has frames of each form, one that is free and one that is retired.
type mixedPool struct {
	*Pool
	refs                             []Ref
	plain, key, patch, freed, stayed Ref
}

func newMixedPool(t *testing.T) *mixedPool {
	m := &mixedPool{Pool: newPool(t, Format{Size: 512, Indexed: true, Compress: true}, 8)}
	readers, err := NewReaders(m.region)
	regiontest.Check(t, err)
	readers.Protect(m.Pool)
	random, scene := rand.New(rand.NewPCG(1, 2)), make([]byte, 512)
	m.key = put(t, m.Pool, scene, Zeros)
	scene[9] = 1
	m.patch = put(t, m.Pool, scene, Zeros)
	m.plain, m.freed, m.stayed = put(t, m.Pool, noise(random, 512), Zeros), put(t, m.Pool, noise(random, 512), Zeros), put(t, m.Pool, noise(random, 512), Zeros)
	m.Release(m.freed)
	readers.Take()
	m.Release(m.stayed)
	if m.refs = []Ref{m.plain, m.Retain(m.plain), Zeros, m.key, m.patch}; m.key.Form() != LZ4 || m.patch.Form() != Patch {
		t.Fatalf("the frames are %#x", m.refs)
	}
	return m
}

func TestFlawsAreFound(t *testing.T) {
	regiontest.CheckFlaws(t, newMixedPool, func(m *mixedPool) error { return check(m.Pool, m.refs) }, regiontest.Flaws[*mixedPool]{
		"a count too high: 1 above its references":         func(m *mixedPool) { m.Retain(m.plain) },
		"a count too low: more references":                 func(m *mixedPool) { m.Release(m.plain) },
		"an uncounted key: more references":                func(m *mixedPool) { m.Release(m.key) },
		"a leak: counts 3 frames, and 1 are":               func(m *mixedPool) { m.refs = m.refs[:2] },
		"a use after free: more frames are referred to":    func(m *mixedPool) { m.refs = append(m.refs, m.freed) },
		"a wrong tally: sizes differ":                      func(m *mixedPool) { m.state.tallies[Patch][Raw].Bytes++ },
		"an impossible kind: of a kind":                    func(m *mixedPool) { m.refs[0] |= Ref(Divided) << encodingShift },
		"a wild reference: out of bounds":                  func(m *mixedPool) { m.refs[2] = 1 << 55 },
		"changed bytes: no longer has the bytes":           func(m *mixedPool) { m.Stored(m.plain)[300]++ },
		"a changed patch: no longer has the bytes":         func(m *mixedPool) { m.Stored(m.patch)[2]++ },
		"a frame not indexed: has 2 of its 3":              func(m *mixedPool) { m.remove(m.plain) },
		"a free frame indexed: does not belong":            func(m *mixedPool) { m.remove(m.plain); m.addToBucket(m.freed) },
		"a circle in the index: does not belong":           func(m *mixedPool) { m.entry(m.plain).next = m.plain },
		"a live frame is free: in use, and on a free list": func(m *mixedPool) { m.state.free[Raw] = m.plain.place() },
		"a lost free list: neither in use nor":             func(m *mixedPool) { m.state.free[Raw] = 0 },
		"a double free: two owners":                        func(m *mixedPool) { m.free(m.freed) },
		"a lost retired frame: neither in use nor":         func(m *mixedPool) { m.state.retired.open = Zeros },
		"retired and free: two owners":                     func(m *mixedPool) { m.free(m.stayed) },
	})
}

func TestAFlawInTheLatestFramesOnDiskIsFound(t *testing.T) {
	var refs []Ref
	build := func(t *testing.T) *Pool {
		p := diskPool(t, Format{Size: 64, Indexed: true}, 5)
		refs = []Ref{put(t, p, seeded(64, 1), Zeros), put(t, p, seeded(64, 2), Zeros)}
		return p
	}
	regiontest.CheckFlaws(t, build, func(p *Pool) error { return check(p, refs) }, regiontest.Flaws[*Pool]{
		"swapped: does not belong": func(p *Pool) { slices.Reverse(p.recent[:2]) },
		"extra: has 2 of its 3":    func(p *Pool) { p.recent[2] = refs[0] },
	})
}
