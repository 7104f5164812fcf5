package arena

import (
	"slices"
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

func check(a *Arena, all []held) error {
	return a.region.Check(regiontest.Audit(func(audit *region.Audit) {
		inUse := 0
		for _, h := range all {
			inUse += a.AuditBlock(audit, h.place, len(h.value))
		}
		a.AuditFree(audit, inUse)
	}))
}

func TestFlawsAreFound(t *testing.T) {
	type gapped struct {
		*Arena
		all []held
		gap region.Ref // the free block between the first two
	}
	build := func(t *testing.T) *gapped {
		a, err := New(regiontest.New(t), 1000)
		regiontest.Check(t, err)
		all := []held{alloc(t, a, 100, 1), alloc(t, a, 200, 2), alloc(t, a, 300, 3), alloc(t, a, 400, 4)}
		gap := all[1]
		free(t, a, gap)
		return &gapped{a, slices.Delete(all, 1, 2), gap.place - region.Ref(headSize)}
	}
	regiontest.CheckFlaws(t, build, func(g *gapped) error { return check(g.Arena, g.all) }, regiontest.Flaws[*gapped]{
		"a leak: neither in use nor":            func(g *gapped) { g.all = g.all[1:] },
		"a lost free block: neither in use nor": func(g *gapped) { *g.listOf(208) = 0 },
		"a use after free: its head says":       func(g *gapped) { g.Free(g.all[0].place) },
		"a circle: wrong list":                  func(g *gapped) { g.links(g.gap).next = g.gap },
		"the wrong class: wrong list":           func(g *gapped) { g.free[0], *g.listOf(208) = g.gap, 0 },
		"a forgotten gap: with a neighbour":     func(g *gapped) { g.head(g.gap + 208).freeBefore = 0 },
		"an imagined gap: with a neighbour":     func(g *gapped) { g.head(g.all[2].place - region.Ref(headSize)).freeBefore = 32 },
		"a wrong count: unused bytes":           func(g *gapped) { *g.unused += 8 },
		"a wild link: out of bounds":            func(g *gapped) { g.links(g.gap).next = 1 << 55 },
	})
}
