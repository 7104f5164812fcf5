package store

import (
	"slices"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/parallel"
)

const (
	shareBytes = 128 << 10 // of a gather, that a worker takes at a time
	// Go ends the process when its heap cannot grow, so little is asked of it.
	maxHelperScratch = 16 << 20
)

// gatherTogether fills the large outputs, in shares of so many rows.
func (s *Store) gatherTogether(workers, rows, share int) {
	for len(s.helpers) < workers-1 {
		s.helpers = append(s.helpers, s.reader())
	}
	parallel.Run(workers, (rows+share-1)/share, func(worker, item int) {
		view := s
		if worker > 0 {
			view = s.helpers[worker-1]
		}
		view.gatherRows(s.large, item*share, min((item+1)*share, rows))
	})
}

// reader returns a view with scratch of its own, which can read while this one does.
func (s *Store) reader() *Store {
	view := &Store{Ring: s.Ring, columns: slices.Clone(s.columns), scratch: make([]byte, len(s.scratch))}
	readers := map[*frames.Pool]*frames.Pool{}
	for _, pool := range s.pools {
		readers[pool] = pool.Reader()
	}
	for i := range view.columns {
		view.columns[i].pool = readers[view.columns[i].pool]
	}
	return view
}
