package records

import (
	"testing"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

func TestFlawsAreFound(t *testing.T) {
	// Of four records, the first has gone, and nobody has taken its token.
	build := func(t *testing.T) List {
		table, err := New(regiontest.New(t), Spec{Frames: 8})
		regiontest.Check(t, err)
		regiontest.Check(t, table.Define(1, `{"has_token":true,"fields":[{"size":2,"item_size":1,"frames":2,"frame_size":1}]}`))
		number, err := table.NewList()
		regiontest.Check(t, err)
		l, _ := table.List(number)
		for k := range byte(4) {
			regiontest.Check(t, l.Insert(l.Len(), Values{Form: table.form(1), Token: 1, Columns: [][]byte{{k, k + 1}}}, 3))
		}
		return l
	}
	regiontest.CheckFlaws(t, build, func(l List) error { return l.table.region.Check(l.table) }, regiontest.Flaws[List]{
		"a lost record: counts 3 records":       func(l List) { l.table.set(l.entries, 0, 0) },
		"a record twice: more references":       func(l List) { l.table.set(l.entries, 0, region.Ref(l.At(1))) },
		"a freed record: unknown form 0":        func(l List) { l.table.free(l.At(0), l.table.form(1)) },
		"a stale newest: lack the newest":       func(l List) { l.table.state.newest = l.table.state.dead },
		"past the end: has one at index 2":      func(l List) { l.entries.length-- },
		"too long: has 2 pages":                 func(l List) { l.entries.length = 2 * pageEntries },
		"an unknown form: unknown form 7":       func(l List) { l.table.region.Bytes(region.Ref(l.At(0)), 1)[0] = 7 },
		"a lost token: neither in use nor":      func(l List) { l.table.state.dead = Blank },
		"a frame's count: above its references": func(l List) { f := l.table.form(1); f.pools[0].Retain(f.Fields[0].Refs(l.table.Body(l.At(0), f))[0]) },
		"the count of bytes: unused bytes":      func(l List) { l.table.state.unused -= 8 },
	})
}
