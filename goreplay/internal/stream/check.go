package stream

import "goreplay/goreplay/internal/region"

// Audit verifies that Find reaches every stream, and the free list.
func (t *Table) Audit(a *region.Audit) {
	found := 0
	for i := 0; i < bucketCount && found < t.state.count; i++ { // one that this misses stays unclaimed
		for place := t.buckets[i]; place != 0; place = t.at(place).next {
			a.Claim("the streams", place, t.WorstCase())
			found++
		}
	}
	if found != t.state.count {
		a.Fail("the table counts %d streams, and has %d", t.state.count, found)
	}
	for s := range t.All() {
		if t.Find(s.Number) != s || t.at(s.place) != s {
			a.Fail("stream %d comes twice, or lies in the wrong place", s.Number)
		}
	}
	for place := t.state.free; place != 0; place = t.at(place).next {
		if a.Claim("the free list of streams", place, t.WorstCase()); t.Find(t.at(place).Number) == t.at(place) {
			a.Fail("stream %d is in use, and on the free list", t.at(place).Number)
		}
	}
}
