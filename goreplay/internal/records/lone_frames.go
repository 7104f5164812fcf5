package records

import (
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// A batch of vectors is many values that are each one small frame. Their time goes on the index and
// on cache misses, so Set takes them in blocks, whose misses overlap.

// Only so many lists are searched for the one whose frames a block repeats.
const mostSearchedLists = 8

// hasLoneFrames reports whether each record of a form, which may be nil, is just one small frame.
func (f *Form) hasLoneFrames() bool {
	if f == nil || len(f.Fields) != 1 {
		return false
	}
	field := &f.Fields[0]
	return field.Frames == 1 && field.framed() == field.Size && field.pool.CanForesee()
}

// frameAt returns where the entry at any index refers to its frame, or nil unless it has this form.
func (l List) frameAt(index int64, f *Form) *frames.Ref {
	if index >= -l.Len() && index < l.Len() {
		if record := l.At(index); l.table.FormOf(record) == f {
			return &f.Fields[0].Refs(l.table.Body(record, f))[0]
		}
	}
	return nil
}

// setLoneFrames is Set for such a form, with a checked row for each index.
func (l List) setLoneFrames(indices []int64, v Values) {
	f, pool := v.Form, v.Form.Fields[0].pool
	defer pool.Foresee(nil, nil)
	for start := 0; start < len(indices); start += frames.MaxForeseen {
		block := indices[start:min(start+frames.MaxForeseen, len(indices))]
		values := v.Columns[0][start*pool.Size:][:len(block)*pool.Size]
		for _, index := range block {
			if record := l.At(index); record != Blank {
				kernel.Fetch(region.At[byte](l.table.region, region.Ref(record)))
			}
		}
		first := pool.Put(values, frames.Zeros)
		source, back, repeats := l.table.findRepeated(first, f, block[0], int64(len(indices)))
		l.setFrame(block[0], f, first)

		going := make([]frames.Ref, 0, frames.MaxForeseen)
		for _, index := range block[1:] {
			if old := l.frameAt(index, f); old != nil {
				going = append(going, *old)
			}
		}
		if values = values[pool.Size:]; repeats {
			pool.Foresee(nil, going)
		} else {
			pool.Foresee(values, going)
		}
		for i, index := range block[1:] {
			hint := frames.Zeros
			if repeats {
				if repeated := source.frameAt(index-back, f); repeated != nil {
					hint = *repeated
				}
			}
			l.setFrame(index, f, pool.Put(values[i*pool.Size:], hint))
		}
	}
}

// findRepeated looks for a frame in the entries that a step at an index is likely to share it with:
// those one batch back, which have the same environment, and those next to it.
func (t *Table) findRepeated(ref frames.Ref, f *Form, index, batch int64) (source List, back int64, found bool) {
	if f.Fields[0].pool.References(ref) > 1 {
		for _, back := range [...]int64{batch, 1, -1} {
			for number := range min(t.Lists(), mostSearchedLists) {
				source, _ = t.List(number)
				if other := source.frameAt(index-back, f); other != nil && *other == ref {
					return source, back, true
				}
			}
		}
	}
	return List{}, 0, false
}

// setFrame takes over a counted reference. A record that has the form already is used again.
func (l List) setFrame(index int64, f *Form, ref frames.Ref) {
	t, field := l.table, &f.Fields[0]
	record := l.At(index)
	if t.FormOf(record) == f {
		field.pool.Release(field.Refs(t.Body(record, f))[0])
		t.renew(record, f)
	} else {
		record = t.Allocate(f)
		index, _ = l.Index(index)
		l.Adopt(index, record)
	}
	field.Refs(t.Body(record, f))[0] = ref
}
