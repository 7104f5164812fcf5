package records

import (
	"encoding/binary"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// A batch of vectors is many values that are each one small frame. Their time goes on the index and
// on cache misses, so Set takes them in blocks, whose misses overlap.

const (
	// Only so many lists are searched for the one whose frames a block repeats.
	mostSearchedLists = 8
	// Measurements of many environments only ever repeat the batch before. Once so many have, and the
	// index has found no other, their pool is Sparing until it does.
	chainedEnough = 4096
)

// An echo is where the frames of a list were last seen to come from.
type echo struct {
	list, back int64 // back is 0 until there is one
	holds      bool  // for most of the last block
}

// hasLoneFrames reports whether each record of a form, which may be nil, is just one small frame.
func (f *Form) hasLoneFrames() bool {
	if f == nil || len(f.Fields) != 1 {
		return false
	}
	field := &f.Fields[0]
	// A pool that compresses would need Forget between two values.
	return field.Frames == 1 && field.framed() == field.Size && field.pool.CanForesee() && !field.pool.Packs()
}

// frameOf returns where a record refers to its frame, or nil unless it has this form.
func (t *Table) frameOf(record Record, f *Form) *frames.Ref {
	if record == Blank || int64(binary.LittleEndian.Uint32(t.region.Bytes(region.Ref(record), formSize))) != f.Number {
		return nil
	}
	return region.At[frames.Ref](t.region, region.Ref(record)+region.Ref(formSize+f.Fields[0].refs))
}

// frameAt returns the frame of the entry at any index, or Zeros unless it has this form.
func (l List) frameAt(index int64, f *Form) frames.Ref {
	if index >= -l.Len() && index < l.Len() {
		if ref := l.table.frameOf(l.At(index), f); ref != nil {
			return *ref
		}
	}
	return frames.Zeros
}

// setLoneFrames is Set for such a form, with a checked row for each index.
func (l List) setLoneFrames(indices []int64, v Values) {
	t, f, pool, batch := l.table, v.Form, v.Form.Fields[0].pool, int64(len(indices))
	if t.echoes[l.entries] == nil {
		t.echoes[l.entries] = &echo{}
	}
	from, chained := t.echoes[l.entries], t.chained[pool]
	defer func() {
		pool.Foresee(nil, nil)
		pool.Sparing, t.chained[pool] = false, chained
	}()
	for start := 0; start < len(indices); start += frames.MaxForeseen {
		block := indices[start:min(start+frames.MaxForeseen, len(indices))]
		values := v.Columns[0][start*pool.Size:][:len(block)*pool.Size]
		if pool.Sparing = chained >= chainedEnough && pool.FloatSize > 0; pool.Sparing || from.holds {
			l.foresee(block, f, nil)
		} else {
			l.foresee(block, f, values)
		}
		source, _ := t.List(from.list)
		hits, searched := 0, false
		var likely [frames.MaxForeseen + 1]frames.Ref // only to be fetched, since they may be freed meanwhile
		for i := 0; from.holds && i < len(block); i++ {
			likely[i] = source.frameAt(block[i]-from.back, f)
		}
		for i, index := range block {
			if likely[i+1] != frames.Zeros {
				kernel.Prefetch(pool.Stored(likely[i+1]))
			}
			// A wrong hint costs cache misses, so an echo that has stopped is tried only once a block.
			hint := frames.Zeros
			if from.back != 0 && (pool.Sparing || from.holds || i == 0 || hits > 0 || searched) {
				hint = source.frameAt(index-from.back, f)
			}
			ref := pool.Put(values[i*pool.Size:], hint)
			if ref == hint {
				hits++
			} else if pool.References(ref) > 1 {
				if chained, pool.Sparing = 0, false; !searched {
					t.findEcho(from, ref, f, index, batch)
					source, _ = t.List(from.list)
					searched = true
				}
			}
			l.setFrame(index, f, ref)
		}
		if from.holds = 2*hits > len(block); from.back == batch && source != l && !searched {
			chained = min(chained+hits, chainedEnough)
		}
	}
}

// foresee fetches what it takes to replace the entries of a block, and to look for any values.
func (l List) foresee(block []int64, f *Form, values []byte) {
	var records [frames.MaxForeseen]Record
	for i, index := range block {
		if records[i] = l.At(index); records[i] != Blank {
			kernel.Fetch(region.At[byte](l.table.region, region.Ref(records[i])))
		}
	}
	going := make([]frames.Ref, 0, frames.MaxForeseen)
	for _, record := range records[:len(block)] {
		if old := l.table.frameOf(record, f); old != nil {
			going = append(going, *old)
		}
	}
	f.Fields[0].pool.Foresee(values, going)
}

// findEcho looks for a frame in the entries that a step at an index is likely to share it with:
// those one batch back, which have the same environment, and those next to it.
func (t *Table) findEcho(into *echo, ref frames.Ref, f *Form, index, batch int64) {
	for _, back := range [...]int64{batch, 1, -1} {
		for number := range min(t.Lists(), mostSearchedLists) {
			if source, _ := t.List(number); source.frameAt(index-back, f) == ref {
				into.list, into.back = number, back
				return
			}
		}
	}
}

// setFrame takes over a counted reference. A record that has the form already is used again.
func (l List) setFrame(index int64, f *Form, ref frames.Ref) {
	t, record := l.table, l.At(index)
	if old := t.frameOf(record, f); old != nil {
		pool := f.Fields[0].pool
		if *old != frames.Zeros && pool.References(*old) == 1 {
			kernel.Prefetch(pool.Stored(*old)) // a new frame will soon take its place
		}
		pool.Release(*old)
		t.renew(record, f)
	} else {
		record = t.Allocate(f)
		index, _ = l.Index(index)
		l.Adopt(index, record)
	}
	*t.frameOf(record, f) = ref
}
