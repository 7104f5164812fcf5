package replay_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

// An operation has parts that take effect one by one. run does some, and describes the result.
type operation struct {
	name  string
	parts int
	run   func(b *replay.Buffer, from, to int) string
}

func whole(name string, run func(*replay.Buffer) []any) operation {
	return operation{name, 1, func(b *replay.Buffer, _, _ int) string { return fmt.Sprint(run(b)...) }}
}

var clearing = whole("clear", func(b *replay.Buffer) []any { b.Clear(); return nil })

// operations makes random ones for a buffer in the state of twin.
type operations struct {
	spec      replay.Spec
	random    *rand.Rand
	twin      *replay.Buffer
	screens   map[int64][]int // by stream, the numbers of its last frames
	strangers int64
}

func (o *operations) next() operation {
	stream := o.random.Int64N(3)
	switch pick := o.random.IntN(26); {
	case pick >= 24:
		part, leaf := replay.Part(pick-24), len(o.spec.Obs)-1
		ids, value := o.ids()[:1], o.observation(o.screen(stream))[leaf]
		return whole("overwrite", func(b *replay.Buffer) []any { return []any{b.Overwrite(ids, part, leaf, value)} })
	case pick < 3:
		return o.add("add", stream, 0, 1)
	case pick < 4:
		return o.addUnpaired(stream, 5)
	case pick < 5:
		return o.add("extend", stream, 0, 4)
	case pick < 6:
		return o.add("add to each stream", 0, 1, 3)
	case pick < 12:
		// These share a bucket with each other and with stream 1.
		o.strangers += 2
		return o.add("add to new streams", 1+o.strangers*(1<<16+1<<32), 1<<16+1<<32, 2)
	case pick < 14:
		return whole("end of episode", func(b *replay.Buffer) []any { b.EndEpisode(stream); return nil })
	case pick < 15:
		obs := o.observation(o.screen(stream))
		return whole("history", func(b *replay.Buffer) []any {
			into := zeros(o.spec.Obs, 1)
			return []any{b.History([]int64{stream}, replay.Own{}, obs, into), into}
		})
	case pick < 17:
		ids, errors := o.ids(), o.errors(3)
		return whole("priority update", func(b *replay.Buffer) []any {
			applied, err := b.UpdatePriorities(ids, errors)
			return []any{applied, err}
		})
	case pick < 18:
		ids, columns := o.ids(), [][]byte{nil, column(o.spec.Extras[1], o.extra(1), o.extra(1), o.extra(1))}
		return whole("extras update", func(b *replay.Buffer) []any {
			applied, err := b.UpdateExtras(ids, []bool{false, true}, columns)
			return []any{applied, err}
		})
	case pick < 19:
		ids, rewards := o.ids(), []float32{-1, -2, -3}
		return whole("reward update", func(b *replay.Buffer) []any {
			applied, err := b.UpdateRewards(ids, []int64{replay.NoAgent}, rewards)
			return []any{applied, err}
		})
	case pick < 20:
		return whole("draw of episodes", func(b *replay.Buffer) []any {
			ids := make([]int64, 2)
			longest, err := b.DrawEpisodes(3, 0, ids)
			return []any{ids, longest, err}
		})
	case pick < 21:
		ids, ends := o.ids(), []bool{true, false, o.random.IntN(2) == 0}
		streams := make([]int64, len(ids)) // it matters only for a stream's last step
		for s := range o.twin.Streams() {
			for i, id := range ids {
				if id == s.Last {
					streams[i] = s.Number
				}
			}
		}
		return whole("change of flags", func(b *replay.Buffer) []any {
			return []any{b.SetEnds(ids, streams, ends, make([]bool, len(ids)), []bool{true, true, false})}
		})
	case pick < 22:
		ids := o.ids()[:2]
		return whole("removal", func(b *replay.Buffer) []any {
			removed, err := b.Remove(ids)
			return []any{removed, err}
		})
	}
	newest := int64(o.random.IntN(3) * 4)
	return whole("draw", func(b *replay.Buffer) []any {
		batch := emptyBatch(4)
		batch.Leaves = zeros(slices.Concat(o.spec.Obs, o.spec.Obs, o.spec.Extras), 4)
		return []any{b.Read(&replay.Query{Draw: true, Beta: 1, Gamma: 0.5, NStep: nStep, Newest: newest}, batch), *batch}
	})
}

func (o *operations) add(name string, first, stride int64, count int) operation {
	rows, errors := make([][][]byte, count), o.errors(count)
	terminated, hasErrors := make([]bool, count), o.random.IntN(2) == 0
	for i := range rows {
		stream := first + int64(i)*stride
		before := o.screen(stream)
		after := append(slices.Clone(before[1:]), o.random.IntN(60))
		o.screens[stream], terminated[i] = after, (o.random.IntN(8) == 0) != (stream > 2)
		rows[i] = o.row(before, after)
	}
	return operation{name, count, func(b *replay.Buffer, from, to int) string {
		steps := &replay.Steps{
			Values: columnsOf(b, rows[from:to]), Terminated: terminated[from:to], Truncated: make([]bool, to-from),
			Stream: first + int64(from)*stride, StreamStride: stride,
		}
		if hasErrors {
			steps.Errors = errors[from:to]
		}
		ids := make([]int64, to-from)
		return fmt.Sprint(b.Add(steps, ids), ids)
	}}
}

// addUnpaired has a part for each step. A call cannot stop short of the last one without leaving a
// step out, so the twin takes a single part as an ordinary step.
func (o *operations) addUnpaired(stream int64, count int) operation {
	rows, terminated, truncated := make([][][]byte, count), make([]bool, count), make([]bool, count)
	screen, leaves := o.screen(stream), len(o.spec.Obs)
	for i := range rows {
		terminated[i], truncated[i] = o.random.IntN(5) == 0, o.random.IntN(5) == 0
		rows[i] = o.row(screen, screen)
		if i > 0 && !terminated[i-1] {
			copy(rows[i-1][:leaves], rows[i])
		}
		screen = append(slices.Clone(screen[1:]), o.random.IntN(60))
	}
	return operation{"extend without next_obs", count, func(b *replay.Buffer, from, to int) string {
		steps := replay.Steps{Values: columnsOf(b, rows[from:to]), Terminated: terminated[from:to], Truncated: truncated[from:to], Stream: stream}
		ids := make([]int64, to-from)
		if to == count {
			steps.Values = steps.Values[leaves:]
			return fmt.Sprint(b.AddUnpaired(steps, ids), ids)
		}
		if truncated[from] && !terminated[from] {
			b.EndEpisode(stream)
			return ""
		}
		return fmt.Sprint(b.Add(&steps, ids))
	}}
}

// row has the values of a step between two screens.
func (o *operations) row(before, after []int) [][]byte {
	row := slices.Concat(o.observation(after), o.observation(before))
	for leaf := range o.spec.Extras {
		row = append(row, o.extra(leaf))
	}
	return append(row, region.BytesOf([]float32{float32(o.random.IntN(9))}))
}

func columnsOf(b *replay.Buffer, rows [][][]byte) (columns [][]byte) {
	for field := range rows[0] {
		var values [][]byte
		for _, row := range rows {
			values = append(values, row[field])
		}
		columns = append(columns, column(b.Store.Field(field), values...))
	}
	return columns
}

func column(field store.Field, values ...[]byte) []byte {
	var lengths []int64
	for i := 0; field.Varying && i < len(values)-1; i++ {
		lengths = append(lengths, int64(len(values[i])))
	}
	return slices.Concat(region.BytesOf(lengths), slices.Concat(values...))
}

// varyingValue is empty, short, or long enough for two pieces, of which the first is often shared.
func varyingValue(number int) []byte {
	if number%10 == 9 {
		return append(make([]byte, 17000), byte(number))
	}
	return slices.Repeat([]byte{byte(number)}, number%10*7)
}

func (o *operations) extra(leaf int) []byte {
	if field := o.spec.Extras[leaf]; !field.Varying {
		return o.noise(field.Size)
	}
	return varyingValue(o.random.IntN(60))
}

// screen is where a stream left off, except that at times it has been reset unannounced.
func (o *operations) screen(stream int64) []int {
	if o.screens[stream] == nil || o.random.IntN(8) == 0 {
		return slices.Repeat([]int{o.random.IntN(60)}, 8)
	}
	return o.screens[stream]
}

func (o *operations) observation(screen []int) (leaves [][]byte) {
	for _, field := range o.spec.Obs {
		if field.Varying {
			leaves = append(leaves, varyingValue(screen[len(screen)-1]))
			continue
		}
		count, size := max(field.Frames, 1), field.Size/max(field.Frames, 1)
		if o.spec.History > 0 {
			count = 1
		}
		leaf := make([]byte, count*size)
		for f, number := range screen[len(screen)-count:] {
			items := size / field.ItemSize
			for i := range items {
				at := f*items + i
				if field.Interleaved {
					at = i*count + f
				}
				copy(leaf[at*field.ItemSize:][:field.ItemSize], item(field, number, i))
			}
		}
		leaves = append(leaves, leaf)
	}
	return leaves
}

// item makes frames that differ in how much they vary, and in whether their floats are whole.
func item(field store.Field, number, i int) []byte {
	value := byte(number + i*i%(1+number))
	if field.Size/max(field.Frames, 1) >= 256*field.ItemSize && i >= 40 {
		value = byte(number / 20 * i % 7) // a still scene, for patches
	}
	if field.Float {
		return region.BytesOf([]float32{float32(value) + float32(number%2)/3})
	}
	return []byte{value}
}

// ids are stored, overwritten, repeated or -1.
func (o *operations) ids() (ids []int64) {
	for range 3 {
		ids = append(ids, max(o.twin.Store.Added-1-o.random.Int64N(o.spec.Capacity+1), -1))
	}
	return ids
}

func (o *operations) errors(count int) (errors []float64) {
	for range count {
		errors = append(errors, float64(o.random.IntN(3))*o.random.Float64())
	}
	return errors
}

func (o *operations) noise(size int) (data []byte) {
	for range size {
		data = append(data, byte(o.random.Uint32()))
	}
	return data
}

func zeros(fields []store.Field, count int) (leaves [][]byte) {
	for _, field := range fields {
		size := field.Size
		if field.Varying {
			size += 5000 // room for most values, but not for all
		}
		leaves = append(leaves, make([]byte, count*size))
	}
	return leaves
}
