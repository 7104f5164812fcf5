package soak

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

// A screen is the numbers of an environment's last frames. There are few, so frames come again.
type screen [3]int

const frameNumbers = 40

// A kind is one leaf of an observation, as it is added.
type kind struct {
	field  store.Field
	frames [frameNumbers][]byte
}

var kinds = []*kind{
	kindOf(store.Field{Size: 5, ItemSize: 1}),
	kindOf(store.Field{ItemSize: 1}),
	kindOf(store.Field{Size: 36, ItemSize: 1, Frames: 1}),
	kindOf(store.Field{Size: 28, ItemSize: 1, Chained: true}),
	kindOf(store.Field{Size: 68, ItemSize: 4, Float: true, Chained: true}),
	kindOf(store.Field{Size: 300, ItemSize: 1, Chained: true}),
	kindOf(store.Field{Size: 260, ItemSize: 1, Frames: 1}),
	kindOf(store.Field{Size: 3 * 16, ItemSize: 1, Frames: 3}),
	kindOf(store.Field{Size: 2 * 256, ItemSize: 1, Frames: 2}),
	kindOf(store.Field{Size: 3 * 20, ItemSize: 1, Frames: 3, Interleaved: true}),
	kindOf(store.Field{Size: 2 * 256, ItemSize: 4, Float: true, Frames: 2}),
	varying,
}

var varying = kindOf(store.Field{Size: 8, ItemSize: 8, Frames: 1, Varying: true})

// kindOf makes frames of a few scenes, flat or noisy, that differ within a scene by a byte or two.
func kindOf(field store.Field) *kind {
	k, items := &kind{field: field}, field.Size/max(field.Frames, 1)/field.ItemSize
	for number := 1; number < frameNumbers; number++ {
		if field.Varying {
			items = []int{0, 3, 40, 41}[number%4]
			if number == frameNumbers-1 {
				items = 17_000 // two pieces
			}
		}
		frame := bytes.Repeat([]byte{byte(number / 8)}, items)
		if number/8%2 == 1 {
			_, _ = rand.NewChaCha8([32]byte{byte(number / 8)}).Read(frame)
		}
		if k.frames[number] = frame; items > 0 {
			frame[(items-1)*(number%2)] = byte(number)
		}
		if field.Float {
			floats := make([]float32, items)
			for i, item := range frame {
				floats[i] = float32(item) / []float32{1, 255, 7}[number%3]
			}
			k.frames[number] = region.BytesOf(floats)
		}
	}
	if !field.Varying {
		k.frames[0] = make([]byte, len(k.frames[1]))
	}
	return k
}

func (k *kind) input(s screen) []byte {
	count := max(k.field.Frames, 1)
	if count == 1 {
		return k.frames[s[2]]
	}
	input := make([]byte, k.field.Size)
	for f, number := range s[len(s)-count:] {
		if !k.field.Interleaved {
			copy(input[f*len(input)/count:], k.frames[number])
			continue
		}
		for i, item := range k.frames[number] {
			input[i*count+f] = item
		}
	}
	return input
}

func choose[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomSpec also returns the kind of each leaf of the observations.
func randomSpec(random *rand.Rand) (spec replay.Spec, leaves []*kind) {
	spec = replay.Spec{
		Capacity: choose[int64](random, 1, 2, 5, 17, 70, 200), Rewards: 1, History: choose(random, 0, 0, 0, 1, 3),
		RepeatPadding: choose(random, false, true), Compress: choose(random, false, false, true),
		MaxDraws: choose[uint32](random, 0, 0, 0, 0, 1, 3),
		Extras:   []store.Field{{Size: choose(random, 3, 8, 20), ItemSize: 1}},
		Sampler: choose(random,
			selector.Spec{Replace: true}, selector.Spec{},
			selector.Spec{Prioritized: true, Alpha: 0.6, Eps: 1e-6, Stratified: true},
			selector.Spec{Prioritized: true, Alpha: 1, WeighByBuffer: true},
			selector.Spec{Prioritized: true, Alpha: 0.4, Eps: 0.1, Floor: 1}),
	}
	if random.IntN(6) == 0 {
		spec.Extras = append(spec.Extras, varying.field)
	}
	if random.IntN(10) == 0 {
		spec.RateLimit = &replay.RateLimit{SamplesPerInsert: 1, MinSize: 1, Slack: 1e18}
	}
	for range choose(random, 1, 1, 2, 3) {
		k := choose(random, kinds...)
		field := k.field
		if spec.History > 0 && field.Size > 0 {
			field.Size, field.Frames, field.Interleaved, field.Chained = spec.History*field.Size, spec.History, false, false
		}
		var convert *store.Conversion
		if field.ItemSize == 1 && random.IntN(6) == 0 {
			convert = &store.Conversion{ItemSize: 4, Divisor: 255}
		}
		leaves, spec.Obs, spec.Conversions = append(leaves, k), append(spec.Obs, field), append(spec.Conversions, convert)
	}
	return spec, leaves
}

// column lays values out as Add and UpdateExtras take them.
func column(field store.Field, values [][]byte) []byte {
	var lengths []int64
	for i := 0; field.Varying && i < len(values)-1; i++ {
		lengths = append(lengths, int64(len(values[i])))
	}
	return slices.Concat(append([][]byte{region.BytesOf(lengths)}, values...)...)
}
