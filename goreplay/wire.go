package goreplay

import "goreplay/goreplay/internal/wire"

// EncodeLong is wire.Pairs.Encode. Spans: obs, next_obs, rows, the message (written).
func EncodeLong(args int64, rowSize, frameSize int) (_ int, err error) {
	defer recoverInto(&err)
	in := spans(args)
	return wire.Pairs{Obs: in[0], Next: in[1], RowSize: rowSize, FrameSize: frameSize}.Encode(ints(in[2]), in[3])
}

// DecodeLong is wire.Pairs.Decode. Spans: obs and next_obs (written), rows, the message.
func DecodeLong(args int64, rowSize, frameSize int) (_ int, err error) {
	defer recoverInto(&err)
	in := spans(args)
	return 0, wire.Pairs{Obs: in[0], Next: in[1], RowSize: rowSize, FrameSize: frameSize}.Decode(ints(in[2]), in[3])
}
