package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"goreplay/goreplay/internal/checkpoint"
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/records"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/safetensors"
	"goreplay/goreplay/internal/store"
)

// These are forms 1 and up.
var recordForms = []string{
	`{"fields":[{"size":603,"item_size":1,"frames":2,"frame_size":300}]}`,
	`{"has_token":true,"fields":[{"size":1200,"item_size":4,"float":true,"frames":1,"frame_size":1200}]}`,
	`{"has_token":true}`,
	`{"fields":[{"size":8,"item_size":8}]}`,
	`{"fields":[{"size":16,"item_size":8}]}`,
}

type lists struct{ checkpoint.Subject }

func newLists(t *testing.T, compress bool) lists {
	t.Helper()
	r := regiontest.New(t)
	table, err := records.New(r, records.Spec{Compress: compress, Frames: 8})
	regiontest.Check(t, err)
	for i, text := range recordForms {
		regiontest.Check(t, table.Define(int64(i+1), text))
	}
	return lists{checkpoint.Subject{Region: r, Records: table}}
}

// listsAfter returns three lists that have taken so many items, though the second stays empty.
func listsAfter(t *testing.T, compress bool, items int) lists {
	t.Helper()
	l := newLists(t, compress)
	for range 3 {
		_, err := l.Records.NewList()
		regiontest.Check(t, err)
	}
	l.play(t, 0, items)
	return l
}

// play appends items of each form in turn, blanks included. A list keeps its last 20.
func (l lists) play(t *testing.T, from, to int) {
	t.Helper()
	for time := from; time < to; time++ {
		list, listErr := l.Records.List(int64(time % 2 * 2))
		f, formErr := l.Records.Form(int64((time/2 + 1) % (len(recordForms) + 1)))
		regiontest.Check(t, errors.Join(listErr, formErr))
		v := records.Values{Form: f, Token: int64(time)}
		if f != nil && f.Size > 0 {
			field := f.Fields[0]
			frame := store.Field{Size: field.FrameSize, ItemSize: field.ItemSize, Float: field.Float}
			var data []byte
			for i := range field.Frames {
				data = append(data, value(frame, frame.Size, time/12+time%2+i)...)
			}
			v.Columns = [][]byte{append(data, value(plain, field.Size-len(data), time)...)}
		}
		regiontest.Check(t, list.Insert(list.Len(), v, 20))
		l.Records.TakeTokens(make([]int64, 1))
	}
}

func (l lists) read() (seen []string) {
	for number := range l.Records.Lists() {
		list, _ := l.Records.List(number)
		seen = append(seen, fmt.Sprint(list.Len()))
		for index, record := range list.Records(0, list.Len()) {
			f, token := l.Records.FormOf(record), int64(0)
			if f.HasToken {
				token = l.Records.Token(record)
			}
			var columns [][]byte
			for _, field := range f.Fields {
				columns = append(columns, make([]byte, field.Size))
			}
			l.Records.Read(record, f, columns)
			seen = append(seen, fmt.Sprint(index, f.Number, token, columns))
		}
	}
	return seen
}

func (l lists) save(t *testing.T) []byte {
	t.Helper()
	var saved file
	job, err := checkpoint.Save(&saved, l.Subject, checkpoint.Plan{})
	regiontest.Check(t, err)
	saved = make(file, job.Size())
	regiontest.Check(t, complete(job))
	return saved
}

func (l lists) load(saved []byte) error {
	reader, err := safetensors.NewReader(bytes.NewReader(saved), int64(len(saved)))
	if err != nil {
		return err
	}
	job, err := checkpoint.Load(reader, l.Subject)
	if err != nil {
		return err
	}
	return complete(job)
}

func TestRecordsRoundTrip(t *testing.T) {
	for _, compress := range []bool{false, true} {
		for _, items := range []int{0, 1, 12, 150} {
			t.Run(fmt.Sprint(compress, "/", items), func(t *testing.T) {
				original, loaded := listsAfter(t, compress, items), newLists(t, compress)
				saved := original.save(t)
				regiontest.Check(t, loaded.load(saved))
				if !slices.Equal(loaded.read(), original.read()) || !bytes.Equal(loaded.save(t), saved) {
					t.Error("what was loaded reads or saves other bytes")
				}
				original.play(t, items, items+30)
				if loaded.play(t, items, items+30); !slices.Equal(loaded.read(), original.read()) {
					t.Error("what was loaded goes on differently")
				}
				regiontest.Check(t, loaded.Region.Check(loaded.Records))
			})
		}
	}
}

func TestOnlyAFileWithListsIsOfFormat2(t *testing.T) {
	for version, saved := range map[string][]byte{"1": newLists(t, false).save(t), "2": listsAfter(t, false, 0).save(t)} {
		if header, _ := split(saved); !bytes.Contains(header, []byte(`"version":"`+version+`"`)) {
			t.Errorf("%s is not of format %s", header, version)
		}
	}
}

func TestForgedRecordsAreRefused(t *testing.T) {
	saved := listsAfter(t, false, 12).save(t) // twice the forms 1 to 5 and a blank
	for _, f := range []forgery{
		{old: "'length':6", new: "'length':-6", cause: "cannot replace"},
		{old: "'length':6", new: "'length':999999999999", cause: "can have"},
		{old: "'length':6", new: "'length':4", cause: "at index 4"},
		{old: "'records':5", new: "'records':6", cause: "more records"},
		{old: "'records':5", new: "'records':-5", cause: "more records"},
		{old: "'lists'", new: "'other'", cause: "has no place"},
		{old: `"records.form"`, new: `"records.other"`, cause: "no tensor"},
		{old: `"records.frames.300.0.raw"`, new: `"records.frames.300.0.whole"`, cause: "do not allow the frames"},
		{tensor: "records.index", words: []int64{-1}, cause: "at index -1"},
		{tensor: "records.index", words: []int64{6}, cause: "at index 6"},
		{tensor: "records.index", words: []int64{1, 1}, cause: "at index 1"},
		{tensor: "records.form", words: []int64{0}, cause: "of form 0"},
		{tensor: "records.form", words: []int64{6}, cause: "of form 6"},
		{tensor: "records.form", words: []int64{-1}, cause: "of form -1"},
		{tensor: "records.form", words: []int64{1, 2, 3, 4, 5, 1, 2, 3, 5, 5}, cause: "longer than their bodies"},
		{tensor: "records.body", words: []int64{999}, cause: "refers to frame 999"},
		{tensor: "records.body", words: []int64{math.MinInt64}, cause: "refers to frame -"},
		{tensor: "records.body", words: []int64{0}, cause: "no step uses"},
	} {
		err := newLists(t, false).load(f.of(t, saved))
		if !errors.Is(err, fault.ErrValue) || !strings.Contains(err.Error(), "damaged") || !strings.Contains(err.Error(), f.cause) {
			t.Errorf("%+v gave %v", f, err)
		}
	}
	for _, l := range []lists{listsAfter(t, false, 0), {checkpoint.Subject{Region: regiontest.New(t)}}} {
		if err := l.load(saved); !errors.Is(err, fault.ErrValue) {
			t.Errorf("loading over lists, or with no table, gave %v", err)
		}
	}
}

// A changed value is just another value. But whatever loads must be whole, and hold all of the file.
func TestAnyChangedByteOfTheRecordsIsRefusedOrKept(t *testing.T) {
	regiontest.Long(t)
	header, data := split(listsAfter(t, true, 24).save(t))
	tensors, _ := spansOf(header, data)
	for name, tensor := range tensors {
		for i := 0; i < min(len(tensor), 160) && name != "checksums"; i += 4 {
			t.Run(fmt.Sprint(name, "/", i), func(t *testing.T) {
				tensor[i] ^= 1
				l, forged := newLists(t, true), seal(header, data)
				tensor[i] ^= 1
				if err := l.load(forged); err != nil {
					if !errors.Is(err, fault.ErrValue) {
						t.Error(err)
					}
					return
				}
				saved, again := l.save(t), newLists(t, true)
				regiontest.Check(t, again.load(saved))
				if len(saved) != len(forged) || !slices.Equal(again.read(), l.read()) {
					t.Error("what was loaded lacks a part of the file")
				}
				regiontest.Check(t, l.Region.Check(l.Records))
			})
		}
	}
}

func TestRecordsThatNoListTakesAreRefused(t *testing.T) {
	saved := listsAfter(t, false, 12).save(t)
	for _, f := range []forgery{
		{old: "'records':5}]", new: "'records':4}]", cause: "fewer records"},
		{tensor: "records.form", words: []int64{1, 2, 3, 4, 5, 1, 2, 3, 4, 4}, cause: "shorter than their bodies"},
	} {
		if err := newLists(t, false).load(f.of(t, saved)); !errors.Is(err, fault.ErrValue) || !strings.Contains(err.Error(), f.cause) {
			t.Errorf("%+v gave %v", f, err)
		}
	}
}

func TestPaddingHoldsNothingOfEarlierRecords(t *testing.T) {
	l := listsAfter(t, false, 0)
	list, _ := l.Records.List(0)
	tokenOnly, _ := l.Records.Form(3)
	wide, _ := l.Records.Form(5)
	ones := records.Values{Form: wide, Columns: [][]byte{bytes.Repeat([]byte{0xFF}, 16)}}
	for _, v := range []records.Values{ones, ones, ones, {Form: tokenOnly, Token: 7}} {
		regiontest.Check(t, list.Insert(0, v, 1))
	}
	if tensors, _ := spansOf(split(l.save(t))); !bytes.Equal(tensors["records.body"], region.BytesOf([]int64{7, 0})) {
		t.Errorf("the body is %v", tensors["records.body"])
	}
}
