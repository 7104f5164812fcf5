package checkpoint_test

import (
	"errors"
	"strings"
	"testing"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/store"
)

func TestForgedPalettesAndGroupsAreRefused(t *testing.T) {
	k := kind{store: store.Spec{Fields: []store.Field{
		{Size: 4 * 400, ItemSize: 4, Float: true, Frames: 1},
		{Size: 4 * 6, ItemSize: 1, Frames: 4, Interleaved: true, Groups: 2},
	}}}
	s, floats := k.in(t, regiontest.New(t)), make([]float32, 400)
	floats[1], floats[2] = -1, -2
	_, err := s.store.Append([][]byte{region.BytesOf(floats), make([]byte, 24)}, 0)
	regiontest.Check(t, err)
	saved := s.save(t)
	regiontest.Check(t, k.in(t, regiontest.New(t)).load(saved))
	for _, f := range []forgery{
		{tensor: "frames.0.table0", words: []int64{3}, cause: "its palette lacks"},
		{tensor: "frames.0.table0.values", words: []int64{0}, cause: "a value twice"},
		{old: "frames.0.table0.values", new: "frames.0.table1.values", cause: "its palette lacks"},
		{old: "frames.0.table0.values", new: "frames.1.table0.values", cause: "do not allow the table"},
		{old: `"shape":[3,4]`, new: `"shape":[6,2]`, cause: "no tensor"},
		{old: "'groups':2", new: "'groups':1", cause: "another shape"},
	} {
		err := k.in(t, regiontest.New(t)).load(f.of(t, saved))
		if !errors.Is(err, fault.ErrValue) || !strings.Contains(err.Error(), "damaged") || !strings.Contains(err.Error(), f.cause) {
			t.Errorf("%+v gave %v", f, err)
		}
	}
}
