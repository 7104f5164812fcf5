package store

import (
	"goreplay/goreplay/internal/kernel"
)

// placeChained gives each chained pair its array, and its successor a cell in the holders.
func (s *Store) placeChained(spec Spec) error {
	end := s.PrefixWidth(spec.HolderFields)
	for _, pair := range spec.Pairs {
		state, next := &s.columns[pair[0]], &s.columns[pair[1]]
		if !state.Chained {
			continue
		}
		states, err := s.Beside(state.Size)
		if err != nil {
			return err
		}
		state.states, state.successor = states, pair[1]
		next.states, next.offset, next.width, next.predecessor = states, end, next.Size, pair[0]
		end += next.Size
	}
	return nil
}

// Value returns the bytes of a stored row's field, unless that has frames.
func (s *Store) Value(slot int64, field int) []byte {
	c := &s.columns[field]
	if !c.Chained {
		return s.Cell(s.Row(slot), field)
	}
	if c.predecessor >= 0 {
		var holder Row
		if slot, holder = s.chain.Holder(slot); holder != nil {
			return s.Cell(holder, field)
		}
	}
	return c.states.Bytes[int(slot)*c.Size:][:c.Size]
}

// PutStates writes a chained field's values for the slots from one on.
func (s *Store) PutStates(slot int64, field int, values []byte) {
	c := &s.columns[field]
	states := c.states.Bytes[int(slot)*c.Size:][:len(values)]
	s.region.NoteBytes(states)
	kernel.CopyPastCache(states, values)
}

// Fetch hints that both ends of these slots' rows, and their short chained states, will soon be read.
// Longer states would push each other out of the cache. It fetches the states of so many slots from each on.
func (s *Store) Fetch(slots []int64, states int) {
	kernel.FetchItems(s.Rows(), s.Width, 1, 0, slots)
	for i := range s.columns {
		if c := &s.columns[i]; c.Chained && c.predecessor < 0 && c.Size <= kernel.ShortCell {
			kernel.FetchItems(c.states.Bytes, c.Size, states*c.Size, 0, slots)
		}
	}
}
