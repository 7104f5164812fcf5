package goreplay

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/records"
	"goreplay/goreplay/internal/region"
)

// onList is with, for a function that uses one list and one form. The form may be 0, for none.
func onList[T any](root, list, form int64, run func(*engine, records.List, *records.Form) (T, error)) (T, error) {
	return with(root, recordTable, func(e *engine) (result T, _ error) {
		l, err := e.records.List(list)
		if err != nil {
			return result, err
		}
		f, err := e.records.Form(form)
		if err != nil {
			return result, err
		}
		return run(e, l, f)
	})
}

// changeList is onList, for a function that changes the list. It returns records.Table.Made.
func changeList(root, list, form int64, run func(records.List, *records.Form) error) (int64, error) {
	return onList(root, list, form, func(e *engine, l records.List, f *records.Form) (int64, error) {
		e.revision++
		err := run(l, f)
		return e.records.Made(), err
	})
}

// DefineForm is records.Table.Define.
func DefineForm(root, number int64, form string) (int64, error) {
	return change(root, recordTable, func(e *engine) (int64, error) { return 0, e.records.Define(number, form) })
}

// NewList is records.Table.NewList.
func NewList(root int64) (int64, error) {
	return change(root, recordTable, func(e *engine) (int64, error) { return e.records.NewList() })
}

// TakeTokens is records.Table.TakeTokens, into its one span.
func TakeTokens(args, root int64) (int, error) {
	return with(root, recordTable, func(e *engine) (int, error) { return e.records.TakeTokens(ints(spans(args)[0])), nil })
}

// ListLen is records.List.Len.
func ListLen(root, list int64) (int64, error) {
	return onList(root, list, 0, func(_ *engine, l records.List, _ *records.Form) (int64, error) { return l.Len(), nil })
}

// ListInsert is records.List.Insert. Spans: a value for each field.
func ListInsert(args, root, list, form, token, index, limit int64) (int64, error) {
	return changeList(root, list, form, func(l records.List, f *records.Form) error {
		return l.Insert(index, records.Values{Form: f, Token: token, Columns: spans(args)}, limit)
	})
}

// ListSet is records.List.Set. Spans: indices, then a column for each field.
func ListSet(args, root, list, form, token int64) (int64, error) {
	return changeList(root, list, form, func(l records.List, f *records.Form) error {
		in := spans(args)
		return l.Set(ints(in[0]), records.Values{Form: f, Token: token, Columns: in[1:]})
	})
}

// ListSplice is records.List.Splice. Its one span has the form of each record that is to be Set
// next, and it reserves the room for those.
func ListSplice(args, root, list, start, stop, blanks int64) (int64, error) {
	return onList(root, list, 0, func(e *engine, l records.List, _ *records.Form) (int64, error) {
		counts, room := map[int64]int{}, 0
		for _, form := range ints(spans(args)[0]) {
			counts[form]++
		}
		for form, count := range counts {
			f, err := e.records.Form(form)
			if err != nil {
				return 0, err
			}
			room += e.records.Room(f, count) + count*records.PageSize
		}
		e.revision++
		return e.records.Made(), l.Splice(start, stop, blanks, room)
	})
}

// ListRotate is records.List.Rotate.
func ListRotate(root, list, count int64) (int64, error) {
	return changeList(root, list, 0, func(l records.List, _ *records.Form) error { return l.Rotate(count) })
}

// ListSelect is records.List.Select, of a list that must still have this length, unless that is
// negative. Spans: indices.
func ListSelect(args, root, list, length int64) (int64, error) {
	return changeList(root, list, 0, func(l records.List, _ *records.Form) error {
		if length >= 0 && l.Len() != length {
			return fault.Value("the container was changed while it was being reordered")
		}
		return l.Select(ints(spans(args)[0]))
	})
}

// readCall is the first span of ListRead. Its numbers cross faster in memory than as arguments.
type readCall struct {
	list, index, remove int64
	form                int64 // the expected one, and afterwards the record's
	token, key          int64 // written
}

// ListRead reads one record and can take it out of its list. It does neither, and returns false, if
// the record has another form than the expected one and is no blank.
// Spans: a readCall, a checksum for each field (written if it is large), then a value for each field (written).
func ListRead(args, root int64) (bool, error) {
	in := spans(args)
	call := region.As[readCall](in[0])
	return onList(root, call.list, call.form, func(e *engine, l records.List, expected *records.Form) (bool, error) {
		index, err := l.Index(call.index)
		if err != nil {
			return false, err
		}
		record := l.At(index)
		call.form, call.token, call.key = 0, 0, int64(record)
		if f := e.records.FormOf(record); f != nil {
			if call.form = f.Number; f != expected {
				return false, nil
			}
			if f.HasToken {
				call.token = e.records.Token(record)
			}
			e.records.Read(record, f, in[2:])
			if call.remove == 0 {
				e.records.Checksums(record, f, in[2:], region.SliceOf[uint64](in[1]))
			}
		}
		if call.remove != 0 {
			e.revision++
			err = l.Splice(index, index+1, 0, 0)
		}
		return true, err
	})
}

// ListKeys replaces each index in its span by a number that no other stored record has. A blank, or
// an index that is out of range, gets 0.
func ListKeys(args, root, list int64) (int64, error) {
	return onList(root, list, 0, func(_ *engine, l records.List, _ *records.Form) (int64, error) {
		numbers := ints(spans(args)[0])
		for i, index := range numbers {
			numbers[i] = keyAt(l, index)
		}
		return 0, nil
	})
}

// ListGoing returns the key, as ListKeys gives it, of the entry that a write at an index would remove.
// The write is a ListSet if it replaces, and otherwise a ListInsert with this limit.
func ListGoing(root, list, index, limit int64, replaces bool) (int64, error) {
	return onList(root, list, 0, func(_ *engine, l records.List, _ *records.Form) (int64, error) {
		switch {
		case replaces:
			return keyAt(l, index), nil
		case l.Len() < limit:
			return 0, nil
		case index == 0:
			return keyAt(l, -1), nil
		}
		return keyAt(l, 0), nil
	})
}

func keyAt(l records.List, index int64) int64 {
	if index < -l.Len() || index >= l.Len() {
		return 0
	}
	return int64(l.At(index))
}

// Emptied returns the root of a new table that has the forms of this one and as many lists, if this
// one is empty and holds memory that is worth giving back. Otherwise it returns 0.
func Emptied(root int64) (int64, error) {
	const worthwhile = 1 << 20 // less is refilled sooner than a new table is made
	return with(root, recordTable, func(e *engine) (_ int64, err error) {
		if e.store != nil || e.region.HeapUsed() < worthwhile || !e.records.IsEmpty() {
			return 0, nil
		}
		fresh := &engine{}
		if fresh.region, err = region.Create(nil); err != nil {
			return 0, err
		}
		if fresh.records, err = e.records.Like(fresh.region); err != nil {
			fresh.region.Close()
			return 0, err
		}
		return register(fresh), nil
	})
}

// Checksums writes to its first span the records.Checksum of each of the others.
func Checksums(args int64) (int64, error) {
	in := spans(args)
	sums, values, bytes := region.SliceOf[uint64](in[0]), in[1:], 0
	for _, value := range values {
		bytes += len(value)
	}
	if workers := parallel.Workers(bytes); workers > 1 {
		parallel.Run(workers, len(values), func(_, i int) { sums[i] = records.Checksum(values[i]) })
		return 0, nil
	}
	for i, value := range values {
		sums[i] = records.Checksum(value)
	}
	return 0, nil
}

// ListSurvey is records.List.Survey. Its one span has the entries.
func ListSurvey(args, root, list int64) (int64, error) {
	return onList(root, list, 0, func(_ *engine, l records.List, _ *records.Form) (int64, error) {
		return 0, l.Survey(region.SliceOf[records.Entry](spans(args)[0]))
	})
}

// ListDeal is records.List.Deal. Spans: entries, routes, each lane, then each lane's checksums.
func ListDeal(args, root, list int64) (int64, error) {
	return onList(root, list, 0, func(_ *engine, l records.List, _ *records.Form) (int64, error) {
		in := spans(args)
		middle := 1 + len(in)/2
		return 0, l.Deal(region.SliceOf[records.Entry](in[0]), ints(in[1]), in[2:middle], in[middle:])
	})
}

// ListGather is records.List.Gather. Spans: indices, then a column for each field.
func ListGather(args, root, list, form int64, blanksAsZeros bool) (bool, error) {
	return onList(root, list, form, func(_ *engine, l records.List, f *records.Form) (bool, error) {
		in := spans(args)
		return l.Gather(ints(in[0]), f, in[1:], blanksAsZeros)
	})
}

// AppendWithRecord is Append, and puts a record at the row's slot in list 0, which it makes if need be.
// Spans: a value for each field of the row, then of the record.
func AppendWithRecord(args, root int64, priority float64, highest bool, form int64) (int64, error) {
	return change(root, anyStore, func(e *engine) (int64, error) {
		f, err := e.records.Form(form)
		if err != nil {
			return 0, err
		}
		list, err := e.listBesideStore()
		if err == nil {
			err = e.store.Reserve(1, list.Room(f, 1))
		}
		if err != nil {
			return 0, err
		}
		in, slot := spans(args), e.store.Head
		id, err := e.append(in[:e.store.Fields()], priority, highest)
		if err != nil {
			return 0, err
		}
		return id, list.Set([]int64{slot}, records.Values{Form: f, Columns: in[e.store.Fields():]})
	})
}

// ListBesideStore returns the number of the list that AppendWithRecord writes to.
func ListBesideStore(root int64) (int64, error) {
	return change(root, anyStore, func(e *engine) (int64, error) {
		_, err := e.listBesideStore()
		return 0, err
	})
}

// listBesideStore has an entry for each slot of the store.
func (e *engine) listBesideStore() (list records.List, err error) {
	if e.records.Lists() == 0 {
		if _, err = e.records.NewList(); err != nil {
			return list, err
		}
	}
	if list, err = e.records.List(0); err == nil && list.Len() != e.store.Capacity {
		err = list.Splice(0, list.Len(), e.store.Capacity, 0)
	}
	return list, err
}
