package checkpoint

import (
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/safetensors"
)

// The counts of draws have a tensor of their own, and a removed step has a flag in its link.

const drawsName = "draws"

func countsDraws(b *replay.Buffer) bool { return b != nil && b.MaxDraws() > 0 }

// forgettingVersion is the oldest format that can hold a buffer's removed steps and counts of draws.
func (v *saver) forgettingVersion() int {
	if v.buffer != nil {
		if removed, _ := v.buffer.Forgotten(); removed > 0 || countsDraws(v.buffer) {
			return 6
		}
	}
	return 1
}

func (v *saver) drawsTensors() []safetensors.Tensor {
	if !countsDraws(v.buffer) {
		return nil
	}
	return []safetensors.Tensor{{Name: drawsName, DType: "U32", Shape: []int64{v.store.Size}}}
}

func (v *saver) saveDraws(job *Job) {
	if !countsDraws(v.buffer) {
		return
	}
	s, tensor, draws := v.store, v.writer.Tensor(drawsName), make([]uint32, 1)
	job.then(s.Size, func(i int64) error {
		draws[0] = v.buffer.Draws((s.Oldest() + i) % s.Capacity)
		write(tensor, region.BytesOf(draws))
		return v.writer.Err()
	})
}

func (l *loader) loadMarks() (err error) {
	readDraws := func() (uint32, error) { return 0, nil }
	if countsDraws(l.Buffer) {
		readDraws, err = scalarReader[uint32](l, drawsName, l.Cursor.Size)
	} else if l.Buffer == nil || l.Replay.Removed == 0 {
		return nil
	}
	l.then(l.Cursor.Size, func(i int64) error {
		draws, err := readDraws()
		if err != nil {
			return err
		}
		defer l.Region.Commit()
		return l.Buffer.RestoreMark((l.Store.Oldest()+i)%l.Store.Capacity, draws)
	})
	return err
}
