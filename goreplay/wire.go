package goreplay

import "goreplay/goreplay/internal/frames"

// EncodeLong is frames.Pairs.Encode. Spans: obs, next_obs, rows, the chain (written).
func EncodeLong(args int64, rowSize, frameSize int) (_ int, err error) {
	defer recoverInto(&err)
	in := spans(args)
	return frames.Pairs{Obs: in[0], Next: in[1], RowSize: rowSize, FrameSize: frameSize}.Encode(ints(in[2]), in[3])
}

// DecodeLong is frames.Pairs.Decode. Spans: obs and next_obs (written), rows, the chain.
func DecodeLong(args int64, rowSize, frameSize int) (_ int, err error) {
	defer recoverInto(&err)
	in := spans(args)
	return 0, frames.Pairs{Obs: in[0], Next: in[1], RowSize: rowSize, FrameSize: frameSize}.Decode(ints(in[2]), in[3])
}
