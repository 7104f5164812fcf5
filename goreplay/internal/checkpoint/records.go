package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/records"
	"goreplay/goreplay/internal/safetensors"
)

// The records of all lists follow each other in these tensors, blanks left out. Their bodies have
// frame numbers in place of references. The forms are in the caller's description.
const (
	indicesName = "records.index"
	formsName   = "records.form"
	bodiesName  = "records.body"
)

type listContent struct {
	Length  int64 `json:"length"`
	Records int64 `json:"records"`
}

func recordsGroup(pool *frames.Pool) string {
	return fmt.Sprintf("records.frames.%d.%d", pool.Size, pool.FloatSize)
}

func everyList(table *records.Table) iter.Seq[records.List] {
	return func(yield func(records.List) bool) {
		for number := range table.Lists() {
			if list, _ := table.List(number); !yield(list) {
				return
			}
		}
	}
}

// eachRef replaces every frame in a record's body by what change makes of it.
func eachRef(f *records.Form, body []byte, change func(*frames.Pool, frames.Ref) frames.Ref) {
	for i := range f.Fields {
		refs := f.Fields[i].Refs(body)
		for frame, ref := range refs {
			refs[frame] = change(f.Fields[i].Pool(), ref)
		}
	}
}

type recordSaver struct {
	table   *records.Table
	lists   []listContent
	bytes   int64
	groups  map[*frames.Pool]*frameWriter
	grouped bool // whether a value is interleaved in groups
}

func newRecordSaver(table *records.Table) *recordSaver {
	v := &recordSaver{table: table, lists: []listContent{}, groups: map[*frames.Pool]*frameWriter{}}
	for list := range everyList(table) {
		described := listContent{Length: list.Len()}
		for _, record := range list.Records(0, list.Len()) {
			described.Records++
			f := table.FormOf(record)
			v.bytes += int64(f.BodySize())
			for i := range f.Fields {
				v.grouped = v.grouped || f.Fields[i].Groups > 1
			}
		}
		v.lists = append(v.lists, described)
	}
	for _, pool := range table.Pools() {
		v.groups[pool] = &frameWriter{pool: pool, name: recordsGroup(pool)}
	}
	return v
}

// version is the oldest format that can hold the records, of which there are none if v is nil.
func (v *recordSaver) version() int {
	if v == nil {
		return 1
	}
	if v.grouped || slices.ContainsFunc(v.table.Pools(), func(pool *frames.Pool) bool { return v.groups[pool].hasPalettes() }) {
		return 5
	}
	return 2
}

func (v *recordSaver) tensors() []safetensors.Tensor {
	tensors := []safetensors.Tensor{
		{Name: indicesName, DType: "I64", Shape: []int64{v.table.Live()}},
		{Name: formsName, DType: "I64", Shape: []int64{v.table.Live()}},
		{Name: bodiesName, DType: "U8", Shape: []int64{v.bytes}},
	}
	for _, pool := range v.table.Pools() {
		tensors = append(tensors, v.groups[pool].tensors()...)
	}
	return tensors
}

func (v *recordSaver) plan(job *Job, w *safetensors.Writer) {
	for _, pool := range v.table.Pools() {
		v.groups[pool].open(job, w)
	}
	indices, forms, bodies := w.Tensor(indicesName), w.Tensor(formsName), w.Tensor(bodiesName)
	var body []byte
	for number, described := range v.lists {
		list, _ := v.table.List(int64(number))
		next := int64(0)
		job.then(described.Records, func(int64) error {
			for index, record := range list.Records(next, list.Len()) {
				f := v.table.FormOf(record)
				body, next = append(body[:0], v.table.Body(record, f)...), index+1
				eachRef(f, body, func(pool *frames.Pool, ref frames.Ref) frames.Ref {
					return frames.Ref(v.groups[pool].number(ref))
				})
				writeWord(indices, uint64(index))
				writeWord(forms, uint64(f.Number))
				write(bodies, body)
				break
			}
			return w.Err()
		})
	}
}

// loadRecords fills a table that has its forms, and no lists yet.
func (l *loader) loadRecords() error {
	if l.Lists == nil {
		return nil
	}
	if l.Records == nil || l.Records.Lists() > 0 {
		return safetensors.Damaged("it has records, and its settings have none")
	}
	groups := map[*frames.Pool]*frameReader{}
	for _, pool := range l.Records.Pools() {
		groups[pool] = &frameReader{pool: pool}
		l.groups[recordsGroup(pool)] = groups[pool]
		if err := groups[pool].plan(l, recordsGroup(pool)); err != nil {
			return err
		}
	}
	count := l.reader.Rows(indicesName)
	readIndex, indexErr := scalarReader[int64](l, indicesName, count)
	readForm, formErr := scalarReader[int64](l, formsName, count)
	bodies, bodiesErr := l.reader.Open(bodiesName, l.reader.Rows(bodiesName), 1)
	for _, described := range l.Lists {
		if count -= described.Records; described.Records < 0 || count < 0 {
			return safetensors.Damaged("its lists have more records than it has")
		}
		var list records.List
		l.thenOnce(func() error {
			number, err := l.Records.NewList()
			if err == nil {
				list, _ = l.Records.List(number)
				err = list.Splice(0, 0, described.Length, 0)
			}
			return asDamage(err)
		})
		l.then(described.Records, func(int64) error {
			index, indexErr := readIndex()
			number, numberErr := readForm()
			if err := errors.Join(indexErr, numberErr); err != nil {
				return err
			}
			f, err := l.Records.Form(number)
			if err != nil || f == nil || index < 0 || index >= list.Len() || list.At(index) != records.Blank {
				return safetensors.Damaged("it has a record of form %d at index %d", number, index)
			}
			return l.loadRecord(list, index, f, bodies, groups)
		})
	}
	// The reader's own check misses a remainder that it has buffered.
	l.thenOnce(func() error {
		if count > 0 {
			return safetensors.Damaged("its lists have fewer records than it has")
		}
		if bodies.Buffered() > 0 {
			return safetensors.Damaged("its records are shorter than their bodies")
		}
		return nil
	})
	return errors.Join(indexErr, formErr, bodiesErr)
}

func (l *loader) loadRecord(list records.List, index int64, f *records.Form, bodies io.Reader, groups map[*frames.Pool]*frameReader) error {
	if err := l.Region.Reserve(list.Room(f, 1)); err != nil {
		return err
	}
	record := l.Records.Allocate(f)
	body := l.Records.Body(record, f)
	_, err := io.ReadFull(bodies, body)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return safetensors.Damaged("its records are longer than their bodies")
	}
	eachRef(f, body, func(pool *frames.Pool, number frames.Ref) (ref frames.Ref) {
		if err == nil {
			ref, err = groups[pool].take(int64(number))
		}
		return ref
	})
	list.Adopt(index, record)
	return err
}
