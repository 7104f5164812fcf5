package store

import (
	"slices"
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
	if len(s.pools) == 0 {
		return
	}
	for slot := s.Head; slot < old && count > 1; slot++ {
		for _, field := range s.framed {
			s.columns[field].pool.FetchCounts(s.Refs(s.Row(slot), field))
		}
	}
	for slot := s.Head; slot < old; slot++ {
		s.Drop(s.Row(slot), len(s.columns))
	}
	for i := 0; i < len(s.pools) && count > 1; i++ {
		s.foreseeDropped(s.pools[i])
	}
}

// foreseeDropped fetches what it takes to free the dropped frames of a pool.
func (s *Store) foreseeDropped(pool *frames.Pool) {
	going := make([]frames.Ref, 0, frames.MaxForeseen)
	for at := 0; at < len(s.dropped) && pool.CanForesee(); going = going[:0] {
		for ; at < len(s.dropped) && len(going) < cap(going); at++ {
			if s.dropped[at].pool == pool {
				going = append(going, s.dropped[at].ref)
			}
		}
		pool.Foresee(nil, going)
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
	// The last to be freed is the first to be filled again, so this keeps a stream's frames in their order.
	for _, frame := range slices.Backward(s.dropped) {
		frame.pool.Release(frame.ref)
	}
}
