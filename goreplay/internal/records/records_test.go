package records_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/records"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

// The numbers of the forms. 0 is that of blanks.
const (
	plain = iota + 1
	stacked
	interleaved
	floats
	large
	tokenOnly
	framesAndToken
	formCount
)

var forms = [formCount]records.Form{
	plain:          {Fields: []records.Field{{Size: 3, ItemSize: 1}, {ItemSize: 1}, {Size: 8, ItemSize: 8}}},
	stacked:        {Fields: []records.Field{{Size: 3*300 + 5, ItemSize: 1, Frames: 3, FrameSize: 300}, {Size: 300, ItemSize: 1, Frames: 1, FrameSize: 300}}},
	interleaved:    {Fields: []records.Field{{Size: 2 * 300, ItemSize: 2, Frames: 2, FrameSize: 300, Interleaved: true}}},
	floats:         {Fields: []records.Field{{Size: 4 * 300, ItemSize: 4, Float: true, Frames: 1, FrameSize: 4 * 300}}},
	large:          {Fields: []records.Field{{Size: 3000, ItemSize: 1}}},
	tokenOnly:      {HasToken: true},
	framesAndToken: {HasToken: true, Fields: []records.Field{{Size: 2*300 + 1, ItemSize: 1, Frames: 2, FrameSize: 300}}},
}

// An item stands for a record, whose values follow from its seed. The zero item is a blank.
type item struct {
	form, token int64
	seed        int
}

// value has the frames seed, seed + 1 and so on, which are alike enough to be patches of each other.
func value(field records.Field, seed int) []byte {
	data := make([]byte, field.Size)
	if field.Float {
		for i, numbers := 0, region.SliceOf[float32](data); i < len(numbers); i++ {
			k := float32((i + seed) % 256)
			numbers[i] = []float32{k + 0.3, k, k / 255}[seed%3]
		}
		return data
	}
	for i := range data {
		if data[i] = byte(i % 300 * (i % 300) % 251); i%300 < 2 {
			data[i] = byte(seed + i/300)
		}
	}
	return data
}

// A model has two lists of one table, and beside each a slice that should hold the same.
type model struct {
	t      *testing.T
	random *rand.Rand
	region *region.Region
	table  *records.Table
	lists  [2]records.List
	items  [2][]item
	tokens map[int64]bool // every one so far, and whether the table has yet to report it
}

func newModel(t *testing.T, seed uint64, compress bool) *model {
	t.Helper()
	r := regiontest.New(t)
	table, err := records.New(r, records.Spec{Compress: compress, Frames: 8})
	regiontest.Check(t, err)
	m := &model{t: t, random: rand.New(rand.NewPCG(seed, 1)), region: r, table: table, tokens: map[int64]bool{}}
	t.Cleanup(func() { regiontest.Check(t, r.Check(table)) })
	for number := int64(formCount - 1); number > 0; number-- {
		text, err := json.Marshal(forms[number])
		regiontest.Check(t, errors.Join(err, table.Define(number, string(text))))
	}
	for i := range m.lists {
		number, err := table.NewList()
		regiontest.Check(t, err)
		m.lists[i], err = table.List(number)
		regiontest.Check(t, err)
	}
	return m
}

func (m *model) newItem(form int64) item {
	if form == 0 {
		return item{}
	}
	it := item{form: form, seed: m.random.IntN(40)}
	if forms[form].HasToken {
		it.token = int64(len(m.tokens) + 1)
		m.tokens[it.token] = true
	}
	return it
}

// values takes items of the first one's form, and blanks, which give zeros.
func (m *model) values(items ...item) records.Values {
	f, err := m.table.Form(items[0].form)
	regiontest.Check(m.t, err)
	v := records.Values{Form: f, Token: items[0].token}
	for i, field := range forms[items[0].form].Fields {
		var column []byte
		for _, it := range items {
			if it.form == 0 {
				column = append(column, make([]byte, field.Size)...)
			} else {
				column = append(column, value(field, it.seed+i)...)
			}
		}
		v.Columns = append(v.Columns, column)
	}
	return v
}

// eitherWay returns an index from the start or from the end.
func (m *model) eitherWay(index, length int) int64 { return int64(index - m.random.IntN(2)*length) }

func (m *model) insert(list records.List, items []item) []item {
	n, it := len(items), m.newItem(m.random.Int64N(formCount))
	index := []int{0, n, m.random.IntN(2*n+5) - n - 2}[m.random.IntN(3)]
	limit := []int64{records.NoLimit, int64(n)}[m.random.IntN(2)]
	regiontest.Check(m.t, list.Insert(int64(index), m.values(it), limit))
	at := min(index, n)
	if index < 0 {
		at = max(index+n, 0)
	}
	if items = slices.Insert(items, at, it); limit == records.NoLimit {
		return items
	} else if index == 0 {
		return items[:n]
	}
	return items[1:]
}

func (m *model) set(list records.List, items []item) []item {
	if len(items) == 0 {
		return items
	}
	form := m.random.Int64N(formCount)
	rows, count := []item{m.newItem(form)}, 1+m.random.IntN(40)
	if forms[form].HasToken {
		count = 1
	}
	for each := m.random.IntN(2) == 0; each && len(rows) < count; {
		rows = append(rows, m.newItem(form))
	}
	indices := make([]int64, count)
	for i := range indices {
		at := m.random.IntN(len(items))
		indices[i], items[at] = m.eitherWay(at, len(items)), rows[i%len(rows)]
	}
	regiontest.Check(m.t, list.Set(indices, m.values(rows...)))
	return items
}

// splice adds runs of blanks that are longer than a page, so that the directory grows.
func (m *model) splice(list records.List, items []item) []item {
	start := m.random.IntN(len(items) + 1)
	stop, blanks := start+m.random.IntN(len(items)-start+1), m.random.IntN([]int{3, 400}[m.random.IntN(2)])
	regiontest.Check(m.t, list.Splice(int64(start), int64(stop), int64(blanks), 0))
	return slices.Replace(items, start, stop, make([]item, blanks)...)
}

// take removes one entry, as a pop does once it has read it.
func (m *model) take(list records.List, items []item) []item {
	if len(items) == 0 {
		return items
	}
	at := []int{0, len(items) - 1, m.random.IntN(len(items))}[m.random.IntN(3)]
	index, err := list.Index(m.eitherWay(at, len(items)))
	regiontest.Check(m.t, err)
	m.checkRecord(list.At(index), items[at])
	regiontest.Check(m.t, list.Splice(index, index+1, 0, 0))
	return slices.Delete(items, at, at+1)
}

func (m *model) rotate(list records.List, items []item) []item {
	n := max(len(items), 1)
	count := m.random.IntN(6*n) - 3*n
	regiontest.Check(m.t, list.Rotate(int64(count)))
	rotated := make([]item, len(items))
	for i, it := range items {
		rotated[(i+count+3*n)%n] = it
	}
	return rotated
}

func (m *model) choose(list records.List, items []item) (kept []item) {
	var indices []int64
	for _, at := range m.random.Perm(len(items))[m.random.IntN(len(items)/4+1):] {
		indices, kept = append(indices, m.eitherWay(at, len(items))), append(kept, items[at])
	}
	regiontest.Check(m.t, list.Select(indices))
	return kept
}

// gather asks for records of one form, and sometimes for blanks or another form among them.
func (m *model) gather(list records.List, items []item) []item {
	first := slices.IndexFunc(items, func(it item) bool { return it.form != 0 })
	if first < 0 {
		return items
	}
	indices, chosen, form := []int64{int64(first)}, items[first:first+1:first+1], items[first].form
	asZeros, strictness, possible := m.random.IntN(2) == 0, m.random.IntN(3), true
	for range 150 {
		at := m.random.IntN(len(items))
		if it := items[at]; it.form == form || it.form == 0 && strictness < 2 || strictness == 0 {
			indices, chosen = append(indices, m.eitherWay(at, len(items))), append(chosen, it)
			possible = possible && (it.form == form || it.form == 0 && asZeros)
		}
	}
	want := m.values(chosen...)
	var columns [][]byte
	for _, column := range want.Columns {
		columns = append(columns, bytes.Repeat([]byte{0xAA}, len(column)))
	}
	done, err := list.Gather(indices, want.Form, columns, asZeros)
	if err != nil || done != possible || done && !slices.EqualFunc(columns, want.Columns, bytes.Equal) {
		m.t.Fatalf("gathering %v gave %t, %v, or other bytes", chosen, done, err)
	}
	return items
}

// deal reads records of any forms, with a lane for each field of each form.
func (m *model) deal(list records.List, items []item) []item {
	const fieldsAtMost = 3
	var want, wantSums [formCount * fieldsAtMost][]byte
	var routes []int64
	for lane := range want {
		routes = append(routes, int64(lane))
	}
	entries := make([]records.Entry, min(len(items), 70))
	for i := range entries {
		at := m.random.IntN(len(items))
		entries[i] = records.Entry{Index: m.eitherWay(at, len(items)), Route: items[at].form * fieldsAtMost}
		for field, column := range m.values(items[at]).Columns {
			lane := int(entries[i].Route) + field
			if want[lane] = append(want[lane], column...); len(column) > records.LargestUnsummed {
				wantSums[lane] = binary.LittleEndian.AppendUint64(wantSums[lane], records.Checksum(column))
			}
		}
	}
	var lanes, sums [][]byte
	for lane := range want {
		lanes, sums = append(lanes, make([]byte, len(want[lane]))), append(sums, make([]byte, len(wantSums[lane])))
	}
	regiontest.Check(m.t, list.Survey(entries))
	regiontest.Check(m.t, list.Deal(entries, routes, slices.Clone(lanes), slices.Clone(sums)))
	if !slices.EqualFunc(lanes, want[:], bytes.Equal) || !slices.EqualFunc(sums, wantSums[:], bytes.Equal) {
		m.t.Fatalf("dealing %v gave other bytes or checksums", entries)
	}
	return items
}

func (m *model) checkRecord(record records.Record, it item) {
	want := m.values(it)
	if f := m.table.FormOf(record); f != want.Form {
		m.t.Fatalf("%+v has the form %+v", it, f)
	} else if f != nil {
		var columns [][]byte
		for _, field := range f.Fields {
			columns = append(columns, make([]byte, field.Size))
		}
		m.table.Read(record, f, columns)
		if !slices.EqualFunc(columns, want.Columns, bytes.Equal) || f.HasToken && m.table.Token(record) != it.token {
			m.t.Fatalf("%+v has other bytes or another token", it)
		}
	}
}

// check compares the lists with their slices, and the tokens that are still out with those in them.
func (m *model) check() {
	regiontest.Check(m.t, m.region.Check(m.table))
	held := map[int64]bool{}
	for i, list := range m.lists {
		if list.Len() != int64(len(m.items[i])) {
			m.t.Fatalf("a list of %d has %d entries", len(m.items[i]), list.Len())
		}
		var got, want []int64
		for index, it := range m.items[i] {
			if m.checkRecord(list.At(m.eitherWay(index, len(m.items[i]))), it); it.form != 0 {
				want, held[it.token] = append(want, int64(index)), true
			}
		}
		for index := range list.Records(0, list.Len()) {
			got = append(got, index)
		}
		if !slices.Equal(got, want) {
			m.t.Fatalf("the records are at %v, not %v", got, want)
		}
	}
	var gone [3]int64
	for count := len(gone); count == len(gone); {
		count = m.table.TakeTokens(gone[:])
		for _, token := range gone[:count] {
			if !m.tokens[token] {
				m.t.Fatalf("token %d is unknown, or came twice", token)
			}
			m.tokens[token] = false
		}
	}
	for token, out := range m.tokens {
		if out != held[token] {
			m.t.Fatalf("token %d: reported %t, in a list %t", token, !out, held[token])
		}
	}
}

func (m *model) frames() (count int) {
	for _, pool := range m.table.Pools() {
		count += pool.Live()
	}
	return count
}

func TestListsActAsSlicesAndReleaseEverything(t *testing.T) {
	regiontest.Long(t)
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := newModel(t, seed, seed%2 == 1)
			operations := []func(records.List, []item) []item{m.insert, m.insert, m.set, m.set, m.splice, m.take, m.rotate, m.choose, m.gather, m.deal}
			for range 500 {
				i := m.random.IntN(len(m.lists))
				if m.items[i] = operations[m.random.IntN(len(operations))](m.lists[i], m.items[i]); m.random.IntN(4) == 0 {
					m.check()
				}
			}
			for i, list := range m.lists {
				m.check()
				regiontest.Check(t, list.Splice(0, list.Len(), 0, 0))
				m.items[i] = nil
			}
			m.check()
		})
	}
}

func TestListsShareFramesAndReuseMemory(t *testing.T) {
	m := newModel(t, 0, false)
	var used []int
	for range 3 {
		for seed := range 300 {
			for _, list := range m.lists {
				regiontest.Check(t, list.Insert(list.Len(), m.values(item{form: stacked, seed: seed % 100}), 10))
			}
		}
		used = append(used, m.table.Bytes())
	}
	if m.frames() != 10+2 || used[1] != used[2] {
		t.Errorf("%d frames took %v bytes", m.frames(), used)
	}
}

func TestBatchesOfVectorsThatPartlyRepeatTheOneBeforeAreStoredAsGiven(t *testing.T) {
	const envs, batches = 70, 3
	m := newModel(t, 0, false)
	seeds := func(step int) (items []item) {
		for env := range envs {
			items = append(items, item{form: floats, seed: 3 * (env + step*envs/2)})
		}
		return items
	}
	for _, list := range m.lists[:2] {
		regiontest.Check(t, list.Splice(0, 0, envs*batches, 0))
	}
	for step := range 3 * batches {
		indices := make([]int64, envs)
		for env := range indices {
			indices[env] = int64(step%batches*envs + env)
		}
		obs, next := seeds(step), seeds(step+1)
		for env := step % 7; env < envs; env += 7 {
			obs[env].seed++ // an episode starts
		}
		for at, items := range [][]item{obs, next} {
			regiontest.Check(t, m.lists[at].Set(indices, m.values(items...)))
			for env, it := range items {
				m.checkRecord(m.lists[at].At(indices[env]), it)
			}
		}
	}
}

func TestARefusedCallChangesNothing(t *testing.T) {
	m := newModel(t, 0, false)
	list := m.lists[0]
	for _, form := range []int64{stacked, framesAndToken, plain} {
		m.items[0] = append(m.items[0], m.newItem(form))
		regiontest.Check(t, list.Insert(3, m.values(m.items[0][list.Len()]), records.NoLimit))
	}
	it := item{form: stacked, seed: 99}
	one, two, short, frames := m.values(it), m.values(it, it), m.values(it), m.frames()
	short.Columns[1] = short.Columns[1][1:]
	second := func(_ any, err error) error { return err }
	for kind, errs := range map[error][]error{
		fault.ErrIndex: {
			list.Set([]int64{0, 3}, one), list.Set([]int64{0, -4}, two),
			list.Splice(-1, 1, 0, 0), list.Splice(2, 1, 0, 0), list.Splice(0, 4, 0, 0), list.Splice(0, 1, -1, 0),
			list.Select([]int64{0, 3}), list.Select([]int64{0, 1, 2, 0}),
			second(list.Gather([]int64{3}, one.Form, one.Columns, true)),
		},
		fault.ErrValue: {
			list.Set([]int64{0, 1, 2}, two), list.Set([]int64{0}, short), list.Set([]int64{0}, records.Values{Form: one.Form}),
			list.Set([]int64{0, 1}, m.values(item{form: tokenOnly})),
			list.Insert(0, two, 3), list.Insert(0, short, 3), list.Splice(0, 1, records.MaxLength, 0),
			second(list.Gather([]int64{0, 0}, one.Form, one.Columns, true)), second(list.Gather([]int64{0}, nil, nil, true)),
			second(m.table.List(2)), second(m.table.List(-1)), second(m.table.Form(formCount)), second(m.table.Form(-1)),
		},
	} {
		for i, err := range errs {
			if !errors.Is(err, kind) {
				t.Errorf("call %d gave %v, not %v", i, err, kind)
			}
		}
	}
	if m.check(); m.frames() != frames {
		t.Errorf("%d frames became %d", frames, m.frames())
	}
}

func TestBadFormsAreRefused(t *testing.T) {
	table := newModel(t, 0, false).table
	withField := func(field string) string { return `{"fields":[{"size":48,"item_size":4,` + field + `}]}` }
	for _, text := range []string{
		`{"size":`,
		`{"fields":[{"size":5000000,"item_size":1}]}`,
		`{"fields":[{"size":2147483648,"item_size":1,"frames":2,"frame_size":1073741824}]}`,
		withField(`"size":-4`),
		withField(`"item_size":0`),
		withField(`"frames":-1,"frame_size":4`),
		withField(`"frames":1`),
		withField(`"frames":4,"frame_size":16`),
		withField(`"frames":4611686018427387904,"frame_size":4`),
		withField(`"frames":2,"frame_size":6`),
		withField(`"frames":1,"frame_size":48,"interleaved":true`),
		withField(`"frames":2,"frame_size":16,"interleaved":true`),
		withField(`"frames":2,"frame_size":24,"interleaved":true,"item_size":3`),
	} {
		if err := table.Define(formCount, text); !errors.Is(err, fault.ErrValue) {
			t.Fatalf("%s gave %v", text, err)
		}
	}
	good := withField(`"frames":2,"frame_size":24,"interleaved":true`)
	for _, number := range []int64{-1, 0, plain, records.MaxForms} {
		if err := table.Define(number, good); !errors.Is(err, fault.ErrValue) {
			t.Errorf("the number %d gave %v", number, err)
		}
	}
	regiontest.Check(t, table.Define(formCount, good))
}

func TestARecordKeepsTheChecksumsOfItsOwnValues(t *testing.T) {
	m := newModel(t, 0, false)
	for seed := range 5 { // later records take the places of earlier ones
		values := m.values(item{form: large, seed: seed})
		regiontest.Check(t, m.lists[0].Insert(1, values, 1))
		want, sums := records.Checksum(values.Columns[0]), []uint64{0}
		m.table.Checksums(m.lists[0].At(0), values.Form, values.Columns, sums)
		first := sums[0]
		clear(values.Columns[0])
		m.table.Checksums(m.lists[0].At(0), values.Form, values.Columns, sums)
		if first != want || sums[0] != want {
			t.Fatalf("record %d has the checksums %x and %x, not %x", seed, first, sums[0], want)
		}
	}
}

func TestVectorsThatOnlyRepeatTheBatchBeforeSkipTheIndexUntilItFindsAnother(t *testing.T) {
	const envs, batches = 100, 60
	m := newModel(t, 0, false)
	// Each seed gives another vector, and a batch has so many from a first one on.
	put := func(list, batch, first int) {
		values, indices := m.values(slices.Repeat([]item{{form: floats}}, envs)...), make([]int64, envs)
		for env := range envs {
			indices[env] = int64(batch%batches*envs + env)
			region.SliceOf[float32](values.Columns[0])[env*300] = float32(first + env)
		}
		regiontest.Check(t, m.lists[list].Set(indices, values))
		got := [][]byte{make([]byte, len(values.Columns[0]))}
		if ok, err := m.lists[list].Gather(indices, values.Form, got, false); !ok || err != nil || !bytes.Equal(got[0], values.Columns[0]) {
			t.Fatalf("batch %d of list %d reads back differently", batch, list)
		}
	}
	for _, list := range m.lists {
		regiontest.Check(t, list.Splice(0, 0, envs*batches, 0))
	}
	for step := range 2 * batches {
		put(0, step, step*envs)
		put(1, step, (step+1)*envs)
	}
	regiontest.Check(t, m.region.Check(m.table))
	if m.frames() != (batches+1)*envs {
		t.Fatalf("%d steps took %d frames", batches*envs, m.frames())
	}
	// These take the places of frames that the other list still has, so that none is freed.
	before := m.frames()
	if put(0, 10, (batches+30)*envs); m.frames() < before+envs/2 {
		t.Errorf("the index had most of the frames: %d are new", m.frames()-before)
	}
	put(0, 11, 1_000_000)
	before = m.frames()
	if put(0, 20, 1_000_000); m.frames() != before {
		t.Errorf("%d frames were stored twice after the index had been of use", m.frames()-before)
	}
}
