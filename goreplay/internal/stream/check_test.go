package stream

import (
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
)

func TestFlawsAreFound(t *testing.T) {
	build := func(t *testing.T) *Table {
		table, err := New(regiontest.New(t), 5)
		regiontest.Check(t, err)
		regiontest.Check(t, table.region.Reserve(4*table.WorstCase()))
		for _, number := range []int64{0, 1<<16 + 1, 2, 3} { // the first two share a bucket
			table.Insert(number)
		}
		table.Remove(table.Find(3))
		return table
	}
	regiontest.CheckFlaws(t, build, func(table *Table) error { return table.region.Check(table) }, regiontest.Flaws[*Table]{
		"a lost stream: counts 3 streams, and has 2": func(table *Table) { *table.bucket(2) = 0 },
		"the wrong bucket: wrong place":              func(table *Table) { table.Find(2).Number = 9 },
		"a number twice: comes twice":                func(table *Table) { table.Find(1<<16 + 1).Number = 0 },
		"a circle: two owners":                       func(table *Table) { table.Find(2).next = table.Find(2).place },
		"a lost free list: neither in use nor":       func(table *Table) { table.state.free = 0 },
		"in use and free: on the free list":          func(table *Table) { table.state.free = table.Find(2).place },
	})
}
