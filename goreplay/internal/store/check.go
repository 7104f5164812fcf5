package store

import (
	"iter"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
)

// Audit verifies the cursor, the priorities and the frames, if nothing but the rows refers to those.
func (s *Store) Audit(a *region.Audit) { s.AuditWith(a, func(func(Row) bool) {}, 0) }

// AuditWith is Audit for a caller who has Retained the first fields of some rows of its own.
func (s *Store) AuditWith(a *region.Audit, retained iter.Seq[Row], fields int) {
	if !s.Cursor.Fits(s.Capacity) {
		a.Fail("%s does not fit a capacity of %d", s.InWords(), s.Capacity)
	}
	if s.Priorities != nil {
		s.Priorities.Audit(a)
	}
	retired := 0
	for _, pool := range s.pools {
		census := pool.Census(a)
		for slot := range s.Written {
			s.count(census, pool, s.Row(slot), len(s.columns))
		}
		for row := range retained {
			s.count(census, pool, row, fields)
		}
		retired += census.End()
	}
	if retired != s.readers.Retired() {
		a.Fail("%d bytes of frames are retired, and are counted as %d", retired, s.readers.Retired())
	}
}

func (s *Store) count(census *frames.Census, pool *frames.Pool, row Row, fields int) {
	for field := range fields {
		if s.columns[field].pool == pool {
			for _, ref := range s.Refs(row, field) {
				census.Count(ref)
			}
		}
	}
}
