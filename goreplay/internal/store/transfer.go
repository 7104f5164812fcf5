package store

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
)

// These methods move a store's content out and back in without decoding any frame. References
// mean nothing outside their store: the caller numbers them on the way out, and on the way in
// passes only those that ImportFrames gave it for the same pool.

// ExportCells copies one field's cells from every written slot.
func (s *Store) ExportCells(field int, into []byte) error {
	width := s.columns[field].width
	if len(into) != int(s.Written)*width {
		return fault.Value("%d cells of %d bytes do not fill %d", s.Written, width, len(into))
	}
	for slot := range s.Written {
		copy(into[int(slot)*width:], s.Cell(s.Row(slot), field))
	}
	return nil
}

// ExportFrames copies the payloads of frames of one field, end to end.
func (s *Store) ExportFrames(field int, refs []frames.Ref, into []byte) {
	for _, ref := range refs {
		payload := s.columns[field].pool.Payload(ref)
		into = into[copy(into[:len(payload)], payload):]
	}
}

// ImportFrames stores payloads of one encoding, and writes a counted reference for each.
func (s *Store) ImportFrames(field int, encoding frames.Encoding, payloads []byte, refs []frames.Ref) error {
	pool := s.columns[field].pool
	if pool == nil || !pool.Allows(encoding) || len(payloads) != len(refs)*pool.PayloadSize(encoding) {
		return fault.Value("%d bytes are not %d frames of field %d in encoding %d",
			len(payloads), len(refs), field, encoding)
	}
	if err := s.region.Reserve(len(refs) * pool.WorstCase()); err != nil {
		return err
	}
	size := pool.PayloadSize(encoding)
	for i := range refs {
		refs[i] = pool.PutEncoded(encoding, payloads[i*size:][:size])
	}
	return nil
}

// ImportRows appends count rows, at priority 0, from one column of cells for each field.
func (s *Store) ImportRows(count int, cells [][]byte) error {
	if len(cells) != len(s.columns) || count < 0 || int64(count) > s.Capacity {
		return fault.Value("%d rows of %d fields do not fit this store", count, len(cells))
	}
	for field, c := range s.columns {
		if len(cells[field]) != count*c.width {
			return fault.Value("%d bytes are not %d cells of field %d", len(cells[field]), count, field)
		}
	}
	for i := range count {
		draft := s.Draft()
		for field, c := range s.columns {
			copy(s.Cell(draft, field), cells[field][i*c.width:])
		}
		s.Retain(draft, len(s.columns))
		s.Commit(0)
	}
	return nil
}
