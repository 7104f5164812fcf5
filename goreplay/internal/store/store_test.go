package store

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/ring"
)

var everyKind = []Field{
	{Size: 3, ItemSize: 1},
	{Size: 4 * 131, ItemSize: 1, Frames: 4},
	{Size: 4 * 131, ItemSize: 1, Frames: 4},
	{Size: 4, ItemSize: 4},
	{Size: 4 * 37, ItemSize: 1, Frames: 4, Interleaved: true},
	{Size: 8, ItemSize: 8},
	{Size: 2 * 70 * 4, ItemSize: 4, Float: true, Frames: 2, Interleaved: true},
	{Size: 20, ItemSize: 4, Float: true, Frames: 1},
	{Size: 0, ItemSize: 1},
}

func newStore(t *testing.T, spec Spec) *Store {
	t.Helper()
	s, err := New(regiontest.New(t), spec)
	regiontest.Check(t, err)
	t.Cleanup(func() {
		last, err := New(region.Attach(s.region.Root()), spec) // another view may have grown the region
		regiontest.Check(t, err)
		regiontest.Check(t, last.region.Check(last))
	})
	return s
}

// randomValue makes each frame from one of a few seeds, so that many are shared.
func randomValue(random *rand.Rand, f Field) []byte {
	if random.IntN(8) == 0 {
		return nil
	}
	count, items := max(f.Frames, 1), f.Size/f.ItemSize
	seeds, value := random.Perm(count+3), make([]byte, f.Size)
	for item := range items {
		seed, at := seeds[item/(items/count)], item%(items/count)
		if f.Interleaved {
			seed, at = seeds[item%count], item/count
		}
		if k := byte(seed*31 + at); f.Float {
			region.SliceOf[float32](value)[item] = float32(k) / []float32{1, 255, 7}[seed%3]
		} else {
			value[item*f.ItemSize], value[(item+1)*f.ItemSize-1] = k, k
		}
	}
	return value
}

func gather(t *testing.T, s *Store, slots []int64, convert *Conversion) []Output {
	t.Helper()
	var outputs []Output
	for field := range s.columns {
		if convert == nil || s.Field(field).ItemSize == 1 {
			into := bytes.Repeat([]byte{9}, len(slots)*s.ValueSize(field, convert))
			outputs = append(outputs, Output{Field: field, Slots: slots, Into: into, Convert: convert})
		}
	}
	regiontest.Check(t, s.Gather(outputs))
	return outputs
}

func converted(value []byte, c *Conversion) (out []byte) {
	if c == nil {
		return value
	}
	for _, k := range value {
		switch c.ItemSize {
		case 2:
			out = append(out, region.BytesOf([]uint16{c.Halves[k]})...)
		case 4:
			out = append(out, region.BytesOf([]float32{float32(k) / float32(c.Divisor)})...)
		default:
			out = append(out, region.BytesOf([]float64{float64(k) / c.Divisor})...)
		}
	}
	return out
}

func TestRowsAgainstAModel(t *testing.T) {
	var halves [256]uint16
	for k := range halves {
		halves[k] = uint16(k * 201)
	}
	conversions := []*Conversion{
		nil, nil, {ItemSize: 4, Divisor: 255}, {ItemSize: 4, Divisor: 1}, {ItemSize: 8, Divisor: 3}, {ItemSize: 2, Halves: &halves},
	}
	for _, capacity := range []int64{1, 2, 13} {
		spec := Spec{Capacity: capacity, Fields: everyKind, Pairs: [][2]int{{1, 2}}}
		s, random := newStore(t, spec), rand.New(rand.NewPCG(uint64(capacity), 9))
		model, head := map[int64][][]byte{}, int64(0)
		for step := range int64(400) {
			switch random.IntN(40) {
			case 0:
				s.Clear()
				model, head = map[int64][][]byte{}, 0
			case 1:
				s.Rewind()
				head = 0
			case 2:
				var err error
				s, err = New(region.Attach(s.region.Root()), spec)
				regiontest.Check(t, err)
			}
			var row [][]byte
			for _, field := range everyKind {
				row = append(row, randomValue(random, field))
			}
			if id, err := s.Append(row, 0); id != step || err != nil {
				t.Fatalf("row %d got id %d, %v", step, id, err)
			}
			model[head], head = row, (head+1)%capacity

			regiontest.Check(t, s.region.Check(s))
			slots := make([]int64, random.IntN(9))
			for i := range slots {
				slots[i] = random.Int64N(capacity+1) + ring.None
			}
			for _, o := range gather(t, s, slots, conversions[step%6]) {
				var want []byte
				for _, slot := range slots {
					value := make([]byte, everyKind[o.Field].Size)
					if model[slot] != nil {
						copy(value, model[slot][o.Field])
					}
					want = append(want, converted(value, o.Convert)...)
				}
				if !bytes.Equal(o.Into, want) {
					t.Fatalf("capacity %d, step %d: field %d of slots %v is wrong", capacity, step, o.Field, slots)
				}
			}
		}
	}
}

func TestOverlappingStacksStoreEachFrameOnce(t *testing.T) {
	stack := Field{Size: 4, ItemSize: 1, Frames: 4}
	s := newStore(t, Spec{Capacity: 10, Fields: []Field{stack, stack}, Pairs: [][2]int{{0, 1}}})
	for k := range byte(100) {
		_, err := s.Append([][]byte{{k, k + 1, k + 2, k + 3}, {k + 1, k + 2, k + 3, k + 4}}, 0)
		if want := min(int(k)+1, 10) + 4; err != nil || s.Usage().Frames != want {
			t.Fatalf("row %d: %d frames, not %d; %v", k, s.Usage().Frames, want, err)
		}
	}
}

func TestMassStartsAtTheRotation(t *testing.T) {
	s := newStore(t, Spec{Capacity: 5, Fields: everyKind[:1], Prioritized: true, Rotation: 3})
	for _, priority := range []float64{1, 9, 2, 4} {
		_, err := s.Append([][]byte{nil}, priority)
		regiontest.Check(t, err)
	}
	regiontest.Check(t, s.Priorities.Set([]int64{1, 1}, []float64{5, 0}))
	masses, slots := []float64{0, 3.9, 4, 5, 99}, make([]int64, 5)
	regiontest.Check(t, s.Priorities.Find(masses, slots))
	if !slices.Equal(slots, []int64{3, 3, 0, 2, 2}) || !slices.Equal(masses, []float64{4, 4, 1, 2, 2}) ||
		s.Priorities.MassBefore(2) != 5 || s.Priorities.HighestOr(7) != 4 {
		t.Errorf("found slots %v with priorities %v", slots, masses)
	}
	if s.Clear(); s.Priorities.HighestOr(7) != 7 || s.Priorities.CheckMass() == nil {
		t.Error("priorities outlived their rows")
	}
}

func TestARefusedCallChangesNothing(t *testing.T) {
	s := newStore(t, Spec{Capacity: 2, Fields: []Field{{Size: 2, ItemSize: 1, Frames: 2}, {Size: 1, ItemSize: 1}}, Prioritized: true})
	add := func(priority float64, values ...[]byte) error {
		_, err := s.Append(values, priority)
		return err
	}
	regiontest.Check(t, add(3, []byte{1, 2}, []byte{3}))
	cursor, usage := *s.Cursor, s.Usage()
	for i, err := range []error{
		add(1, []byte{4, 5}),
		add(1, []byte{4, 5}, []byte{6, 7}),
		add(math.NaN(), []byte{4, 5}, []byte{6}),
		s.Priorities.Set([]int64{0, 1}, []float64{1, 1}),
		s.Priorities.Set([]int64{0, 0}, []float64{1, -1}),
		s.Priorities.Set([]int64{0}, nil),
		s.Priorities.Find([]float64{math.NaN()}, []int64{0}),
		s.CheckSlots([]int64{2}),
		s.CheckSlots([]int64{-2}),
		s.Gather([]Output{{Slots: []int64{0}, Into: make([]byte, 1)}}),
	} {
		if !errors.Is(err, fault.ErrValue) && !errors.Is(err, fault.ErrIndex) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
	if *s.Cursor != cursor || s.Usage() != usage || s.Priorities.Of(0) != 3 {
		t.Errorf("the store is now %+v, %+v", *s.Cursor, s.Usage())
	}
}
