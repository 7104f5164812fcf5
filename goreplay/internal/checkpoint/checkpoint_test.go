package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"goreplay/goreplay/internal/checkpoint"
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/ring"
)

var regions = map[string]func(testing.TB) *region.Region{
	"private": regiontest.New,
	"shared": func(tb testing.TB) *region.Region {
		return regiontest.Shared(tb, region.Create, regiontest.Files(tb, false))
	},
	"on disk": func(tb testing.TB) *region.Region {
		return regiontest.Shared(tb, region.Create, regiontest.Files(tb, true))
	},
}

func (s *subject) clear() {
	if s.buffer != nil {
		s.buffer.Clear()
	} else {
		s.store.Clear()
	}
}

func (s *subject) check() error {
	if s.buffer != nil {
		return s.buffer.Check()
	}
	return s.region.Check(s.store)
}

// checkRoundTrip loads what a subject saves at some time, and plays on with both.
func checkRoundTrip(t *testing.T, original *subject, r *region.Region, time int) {
	t.Helper()
	saved, loaded := original.save(t), original.in(t, r)
	if loaded.buffer != nil && r.Shared() {
		regiontest.Check(t, loaded.buffer.Begin())
	}
	regiontest.Check(t, loaded.load(saved))
	regiontest.Check(t, loaded.check())
	if !bytes.Equal(loaded.save(t), saved) {
		t.Error("what was loaded saves other bytes")
	}
	if !slices.Equal(loaded.play(t, time, 60), original.play(t, time, 60)) {
		t.Error("what was loaded goes on differently")
	}
	if !bytes.Equal(loaded.save(t), original.save(t)) {
		t.Error("the two save other bytes in the end")
	}
	regiontest.Check(t, loaded.check())
}

func TestRoundTrip(t *testing.T) {
	regiontest.Long(t)
	for _, k := range kinds {
		for where, newRegion := range regions {
			for _, steps := range []int{0, 1, capacity - 1, capacity, capacity + 2, 27} {
				if k.replay.Obs != nil || where == "private" {
					t.Run(fmt.Sprint(k.name, "/", where, "/", steps), func(t *testing.T) {
						checkRoundTrip(t, k.after(t, steps), newRegion(t), steps)
					})
				}
			}
		}
	}
}

func TestRoundTripAfterAClearOrARewind(t *testing.T) {
	for _, since := range []int{0, 2, capacity + 1} {
		for _, k := range kinds {
			s := k.after(t, 9)
			s.clear()
			s.play(t, 9, 9+since)
			checkRoundTrip(t, s, regiontest.New(t), 9+since)
		}
		s := kinds[0].after(t, 9)
		s.store.Rewind()
		s.play(t, 9, 9+since)
		checkRoundTrip(t, s, regiontest.New(t), 9+since)
	}
}

func TestEachFrameIsSavedOnceInItsEncoding(t *testing.T) {
	s := kinds[0].after(t, 27)
	tensors, _ := spansOf(split(s.save(t)))
	count := 0
	for encoding, size := range map[string]int{"raw": 256, "whole": 64, "divided": 64, "multiplied": 64} {
		if len(tensors["frames.0."+encoding]) == 0 {
			t.Errorf("no frame is %s", encoding)
		}
		count += len(tensors["frames.0."+encoding]) / size
	}
	if count != s.store.Usage().Frames {
		t.Errorf("%d frames were saved as %d", s.store.Usage().Frames, count)
	}
}

func TestColumnsMustCoverTheFields(t *testing.T) {
	s := kinds[1].after(t, 3)
	wide, swapped := s.plan().Columns, s.plan().Columns
	wide[0].DType = "U16"
	slices.Reverse(swapped)
	for _, columns := range [][]checkpoint.Column{nil, s.plan().Columns[:2], append(s.plan().Columns, wide[0]), wide, swapped} {
		if _, err := checkpoint.Save(&file{}, checkpoint.Subject{Store: s.store}, checkpoint.Plan{Columns: columns}); !errors.Is(err, fault.ErrValue) {
			t.Errorf("%+v gave %v", columns, err)
		}
	}
	if err := s.load(s.save(t)); err == nil || !strings.Contains(err.Error(), "only a new buffer") {
		t.Errorf("loading over steps gave %v", err)
	}
}

// A forgery replaces some text of the header, or the first words of a tensor.
type forgery struct {
	old, new string
	tensor   string
	words    []int64
	cause    string
}

func (f forgery) of(t *testing.T, saved []byte) []byte {
	t.Helper()
	header, data := split(saved)
	old := []byte(strings.ReplaceAll(f.old, "'", `\"`))
	tensors, _ := spansOf(header, data)
	if !bytes.Contains(header, old) || len(tensors[f.tensor]) < 8*len(f.words) {
		t.Fatalf("%+v does not apply to %s", f, header)
	}
	copy(tensors[f.tensor], region.BytesOf(f.words))
	return seal(bytes.Replace(header, old, []byte(strings.ReplaceAll(f.new, "'", `\"`)), 1), data)
}

func TestForgeriesWithGoodChecksumsAreRefused(t *testing.T) {
	k := kinds[3]
	saved := k.after(t, 27).save(t)
	for _, f := range []forgery{
		{old: "'cursor':{", new: "'cursor':[", cause: "cannot be read"},
		{old: "'size':6", new: "'size':7", cause: "cursor"},
		{old: "'size':6,'head':3", new: "'size':3,'head':3", cause: "cursor"},
		{old: "'head':3", new: "'head':-1", cause: "cursor"},
		{old: "'added':27", new: "'added':5", cause: "cursor"},
		{old: "'replay'", new: "'other'", cause: "columns do not fit"},
		{old: "'field':1", new: "'field':2", cause: "columns do not fit"},
		{old: "'name':'c1'", new: "'name':'c5'", cause: "no tensor"},
		{old: "'frames':'frames.2'", new: "'frames':'frames.0'", cause: "another shape"},
		{old: ",'interleaved':true", cause: "another shape"},
		{old: `"frames.0.raw"`, new: `"frames.0.whole"`, cause: "do not allow the frames"},
		{old: "'streams':3", new: "'streams':2", cause: "no tensor"},
		{old: "'generator':'", new: "'generator':'AAAA", cause: "generator"},
		{tensor: "c0", words: []int64{999}, cause: "refers to frame 999"},
		{tensor: "c0", words: []int64{math.MinInt64}, cause: "refers to frame -"},
		{tensor: "streams.c0", words: make([]int64, 6), cause: "no step uses"},
		{tensor: "priorities", words: []int64{int64(math.Float64bits(math.NaN()))}, cause: "priority"},
		{tensor: "streams.key", words: []int64{4, 4}, cause: "comes twice"},
		{tensor: "streams.last", words: []int64{27}, cause: "never added"},
	} {
		err := k.in(t, regiontest.New(t)).load(f.of(t, saved))
		if !errors.Is(err, fault.ErrValue) || !strings.Contains(err.Error(), "damaged") || !strings.Contains(err.Error(), f.cause) {
			t.Errorf("%+v gave %v", f, err)
		}
	}
}

func TestCountsBeyondTheFileAllocateNothing(t *testing.T) {
	k := kinds[3]
	k.replay.Capacity = ring.MaxCapacity / 16
	saved := k.after(t, 3).save(t)
	for _, f := range []forgery{
		{old: "'added':3,'size':3,'head':3,'written':3", new: "'added':99999999,'size':99999999,'head':99999999,'written':99999999"},
		{old: "'streams':3", new: "'streams':999999999999"},
		{old: "'streams':3", new: "'streams':-3"},
		{old: `"frames.1.raw"`, new: `"frames.1.raw":{"dtype":"U8","shape":[999999999,0],"data_offsets":[0,0]},"other"`},
	} {
		var before, after runtime.MemStats
		s, forged := k.in(t, regiontest.New(t)), f.of(t, saved)
		runtime.ReadMemStats(&before)
		err := s.load(forged)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, fault.ErrValue) || used > 1<<20 || s.store.Usage().Bytes > 0 {
			t.Errorf("%+v gave %v, after %d bytes and %+v", f, err, used, s.store.Usage())
		}
	}
}

func FuzzLoad(f *testing.F) {
	for number, k := range kinds {
		for _, steps := range []int{2, 9} {
			header, data := split(k.after(f, steps).save(f))
			f.Add(uint8(number), header, data)
		}
	}
	f.Fuzz(func(t *testing.T, number uint8, header, data []byte) {
		k, forged := kinds[int(number)%len(kinds)], seal(header, data)
		// As they came, the bytes try the checksums. Sealed, they try everything behind them.
		if err := k.in(t, regiontest.New(t)).load(slices.Concat(forged[:8], header, data)); err != nil && !errors.Is(err, fault.ErrValue) {
			t.Fatal(err)
		}
		s := k.in(t, regiontest.New(t))
		if err := s.load(forged); err != nil {
			if !errors.Is(err, fault.ErrValue) {
				t.Fatal(err)
			}
			return
		}
		if heap := s.region.HeapUsed(); heap > 32*len(forged) {
			t.Fatalf("%d bytes took %d", len(forged), heap)
		}
		saved, again := s.save(t), k.in(t, regiontest.New(t))
		regiontest.Check(t, again.load(saved))
		if !bytes.Equal(again.save(t), saved) {
			t.Fatal("a second round trip changed the bytes")
		}
		s.play(t, 36, 36+capacity+1)
		s.save(t)
		s.clear() // forged links may load, and would fail the check
		regiontest.Check(t, s.check())
	})
}
