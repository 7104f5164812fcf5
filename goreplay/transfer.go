package goreplay

import (
	"encoding/json"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/store"
)

type state struct {
	Cursor ring.Cursor   `json:"cursor"`
	Usage  store.Usage   `json:"usage"`
	Replay *replay.State `json:"replay,omitempty"`
}

// State returns the buffer's cursor, usage, counts and generator, as JSON.
func State(root int64) (string, error) {
	return with(root, anyStore, func(e *engine) (string, error) {
		now := state{Cursor: *e.store.Cursor, Usage: e.store.Usage()}
		if e.buffer != nil {
			replayState, err := e.buffer.State()
			if err != nil {
				return "", err
			}
			now.Replay = &replayState
		}
		text, err := json.Marshal(now)
		return string(text), err
	})
}

// Restore gives a State to a buffer that has the same rows.
func Restore(root int64, text string) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		var saved state
		if err := json.Unmarshal([]byte(text), &saved); err != nil {
			return 0, fault.Value("cannot read the buffer's state: %v", err)
		}
		if e.buffer != nil && saved.Replay != nil {
			if err := e.buffer.Restore(*saved.Replay); err != nil {
				return 0, err
			}
		}
		return 0, e.store.Seek(saved.Cursor)
	})
}

// ExportCellsLong is store.ExportCells, into its one span.
func ExportCellsLong(args, root int64, field int) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		return 0, e.store.ExportCells(field, spans(args)[0])
	})
}

// ExportFramesLong is store.ExportFrames. Spans: references, payloads.
func ExportFramesLong(args, root int64, field int) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		in := spans(args)
		e.store.ExportFrames(field, region.SliceOf[frames.Ref](in[0]), in[1])
		return 0, nil
	})
}

// ImportFramesLong is store.ImportFrames. Spans: payloads, references.
func ImportFramesLong(args, root int64, field int, encoding uint8) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		in := spans(args)
		return 0, e.store.ImportFrames(field, frames.Encoding(encoding), in[0], region.SliceOf[frames.Ref](in[1]))
	})
}

// ReleaseFramesLong gives up the references in its one span, which ImportFramesLong wrote.
func ReleaseFramesLong(args, root int64, field int) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		for _, ref := range region.SliceOf[frames.Ref](spans(args)[0]) {
			e.store.Pool(field).Release(ref)
		}
		return 0, nil
	})
}

// ImportRowsLong is store.ImportRows. Spans: the cells of each field.
func ImportRowsLong(args, root int64, count int) (int64, error) {
	return with(root, anyStore, func(e *engine) (int64, error) {
		return 0, e.store.ImportRows(count, spans(args))
	})
}

func streamColumns(args int64) *replay.Streams {
	in := spans(args)
	return &replay.Streams{Keys: ints(in[0]), Lasts: ints(in[1]), Open: bools(in[2]), Tails: in[3:]}
}

// ExportStreams is replay.Buffer.ExportStreams. Spans: the fields of replay.Streams in order.
func ExportStreams(args, root int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		return 0, e.buffer.ExportStreams(streamColumns(args))
	})
}

// ImportStreams is the reverse of ExportStreams.
func ImportStreams(args, root int64) (int64, error) {
	return with(root, replayBuffer, func(e *engine) (int64, error) {
		return 0, e.buffer.ImportStreams(streamColumns(args))
	})
}
