// Package wire makes a batch's observations small enough to cross a network. It sends their frames
// in order, each as its difference from the one before:
//
//	| length (4) | the frame if that is its size, or else a patch |
//
// Nothing stores this format, so it is free to change.
package wire

import (
	"encoding/binary"
	"iter"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
)

// LengthSize is the most that a frame can grow by.
const LengthSize = 4

// Pairs are the obs and next_obs of a batch. Both have rows of RowSize bytes, made of whole frames.
// Next is empty if only one of the two is wanted.
type Pairs struct {
	Obs, Next          []byte
	RowSize, FrameSize int
}

func (p Pairs) check(rows []int64) error {
	if p.FrameSize < frames.MinPatched || p.RowSize < p.FrameSize || p.RowSize%p.FrameSize != 0 || len(p.Next) > 0 && len(p.Next) != len(p.Obs) {
		return fault.Value("the arrays do not hold rows of %d bytes in frames of %d", p.RowSize, p.FrameSize)
	}
	for _, row := range rows {
		if row < 0 || row >= int64(len(p.Obs)/p.RowSize) {
			return fault.Index("the arrays have no row %d", row)
		}
	}
	return nil
}

func (p Pairs) each(rows []int64) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, row := range rows {
			for _, side := range [2][]byte{p.Obs, p.Next} {
				for at := 0; at < p.RowSize && len(side) > 0; at += p.FrameSize {
					if !yield(side[int(row)*p.RowSize+at:][:p.FrameSize]) {
						return
					}
				}
			}
		}
	}
}

// Encode writes these rows to into, and returns the length. Each frame needs room for LengthSize more bytes.
func (p Pairs) Encode(rows []int64, into []byte) (int, error) {
	if err := p.check(rows); err != nil {
		return 0, err
	}
	var before []byte
	at := 0
	for frame := range p.each(rows) {
		start, end := at+LengthSize, at+LengthSize+len(frame)
		if end > len(into) {
			return 0, fault.Value("%d bytes are too few for the message", len(into))
		}
		body, fits := into[start:start:end], false
		if before != nil {
			body, fits = frames.Diff(body, before, frame, len(frame)/2)
		}
		if !fits {
			body = into[start:end]
			copy(body, frame)
		}
		binary.LittleEndian.PutUint32(into[at:], uint32(len(body)))
		at, before = start+len(body), frame
	}
	return at, nil
}

// Decode fills these rows, which must differ, from what Encode wrote for as many.
func (p Pairs) Decode(rows []int64, message []byte) error {
	if err := p.check(rows); err != nil {
		return err
	}
	var before []byte
	for frame := range p.each(rows) {
		if len(message) < LengthSize || int(binary.LittleEndian.Uint32(message)) > len(message)-LengthSize {
			return fault.Value("the message ends too soon")
		}
		body := message[LengthSize:][:binary.LittleEndian.Uint32(message)]
		if len(body) == len(frame) {
			kernel.Copy(frame, body)
		} else if kernel.Copy(frame, before); before == nil || !frames.ApplyPatch(frame, body) {
			return fault.Value("the message has a bad patch")
		}
		message, before = message[LengthSize+len(body):], frame
	}
	if len(message) > 0 {
		return fault.Value("the message is too long")
	}
	return nil
}
