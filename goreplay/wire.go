package goreplay

import "goreplay/goreplay/internal/frames"

// ChainLong is frames.Pairs.Chain. Spans: obs, next_obs, rows, the chain (written).
func ChainLong(args int64, rowSize, frameSize int) (_ int, err error) {
	defer recoverInto(&err)
	in := spans(args)
	return frames.Pairs{Obs: in[0], Next: in[1], RowSize: rowSize, FrameSize: frameSize}.Chain(ints(in[2]), in[3])
}

// UnchainLong is frames.Pairs.Unchain. Spans: obs and next_obs (written), rows, the chain.
func UnchainLong(args int64, rowSize, frameSize int) (_ int, err error) {
	defer recoverInto(&err)
	in := spans(args)
	return 0, frames.Pairs{Obs: in[0], Next: in[1], RowSize: rowSize, FrameSize: frameSize}.Unchain(ints(in[2]), in[3])
}
