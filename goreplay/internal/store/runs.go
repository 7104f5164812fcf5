package store

import (
	"unsafe"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
)

// A run is some rows from Head on, short of the ring's end. It is written in place, one field at a
// time, between NoteRun and PushRun, and is committed or undone as a whole.

// MaxRun is the most rows that a run may have.
const MaxRun = 256

// A dropped frame has lost its last reference during a run. It is freed only when the run is
// pushed, since an undo could not bring back a frame that the run had filled again.
type dropped struct {
	pool *frames.Pool
	ref  frames.Ref
}

// FetchRows hints that so many rows will soon be written.
func (s *Store) FetchRows(slot int64, count int) {
	rest := s.Rows()[int(slot)*s.Width:]
	kernel.Prefetch(rest[:min(len(rest), count*s.Width)])
}

// NoteRun comes before any change to the next rows.
func (s *Store) NoteRun(count int) {
	s.region.NoteBytes(s.Rows()[int(s.Head)*s.Width:][:count*s.Width])
}

// EvictRun gives up the frames of the next rows, so that their references can be overwritten.
func (s *Store) EvictRun(count int) {
	s.dropped = s.dropped[:0] // only now, since a failing disk may have cut the last run short
	old := min(s.Head+int64(count), s.Written)
	for slot := s.Head; slot < old && len(s.pools) > 0; slot++ {
		s.Drop(s.Row(slot), len(s.columns))
	}
}

// Drop gives up the frames of a row's first fields, but leaves it to PushRun to free any.
func (s *Store) Drop(row Row, fields int) {
	for _, field := range s.framed {
		if pool := s.columns[field].pool; field < fields {
			for _, ref := range s.Refs(row, field) {
				if !pool.ReleaseUnlessLast(ref) {
					s.dropped = append(s.dropped, dropped{pool, ref})
				}
			}
		}
	}
}

// Cells is a field's column in some rows, which start so many bytes after their addresses.
func (s *Store) Cells(rows []unsafe.Pointer, shift, field int) *kernel.Cells {
	c := &s.columns[field]
	return &kernel.Cells{Rows: rows, Offset: shift + c.offset, Size: c.width}
}

// PushRun is Push for a run. Without priorities, each row gets the highest one stored, or 1.
func (s *Store) PushRun(count int, priorities []float64) {
	s.releaseDropped()
	s.Priorities.PutRun(s.Head, count, priorities)
	s.Advance(int64(count))
}

func (s *Store) releaseDropped() {
	for _, frame := range s.dropped {
		frame.pool.Release(frame.ref)
	}
}
