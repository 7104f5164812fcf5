package records

import (
	"encoding/json"
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// Field is one value of a record. Its first bytes are cut into frames, and the rest stay in the record.
type Field struct {
	Size      int  `json:"size"`
	ItemSize  int  `json:"item_size"`
	Float     bool `json:"float"`
	Frames    int  `json:"frames"`
	FrameSize int  `json:"frame_size"`
	// Interleaved frames take turns, item by item, and must make up the whole value.
	Interleaved bool `json:"interleaved"`
	// Groups, if above 1, cuts the value into so many parts first. Frames take turns within each.
	Groups int `json:"groups"`

	pool        *frames.Pool
	firstInPool bool   // whether no earlier field of the form has this pool
	twin        *Field // of the first in a pool, the next with as many frames, and the reverse
	refs, rest  int    // where those start in a record's body
}

func (f *Field) framed() int { return f.Frames * f.FrameSize }

// Pool holds the field's frames. It is nil if there are none.
func (f *Field) Pool() *frames.Pool { return f.pool }

// Refs returns the field's frames in a record's body.
func (f *Field) Refs(body []byte) []frames.Ref {
	return region.SliceOf[frames.Ref](body[f.refs:][:f.Frames*refSize])
}

func (f *Field) order() frames.Order {
	return frames.Order{Interleaved: f.Interleaved, ItemSize: f.ItemSize, Groups: f.Groups}
}

func (f *Field) fits() bool {
	const limit = 1 << 31
	sizes := f.Size >= 0 && f.ItemSize > 0
	cut := f.Frames == 0 || f.Frames > 0 && f.FrameSize > 0 && f.Frames <= f.Size/f.FrameSize && f.ItemSize > 0 && f.FrameSize%f.ItemSize == 0
	planes := f.framed() == f.Size && kernel.CanInterleave(f.Frames, f.ItemSize, f.Groups)
	return sizes && f.Size < limit && cut && (planes || !f.Interleaved)
}

// Form describes the records of one shape.
type Form struct {
	Number   int64   `json:"-"`
	Fields   []Field `json:"fields"`
	Size     int     `json:"-"` // of all its values
	HasToken bool    `json:"has_token"`

	width, checksums int // of a record, and where in it those start
	frameRoom, slack int // to reserve for each record's frames, and once for any number
	pools            []*frames.Pool
}

// BodySize is the length of each record's Body.
func (f *Form) BodySize() int { return f.checksums - formSize }

type poolEntry struct {
	format       frames.Format
	firstSection int
}

func (t *Table) attachPools() error {
	for _, entry := range t.state.pools[:t.state.poolCount] {
		t.region.SeekSection(entry.firstSection)
		pool, err := frames.NewPool(t.region, entry.format, t.spec.Frames)
		if err != nil {
			return err
		}
		t.pools = append(t.pools, pool)
	}
	return nil
}

func (t *Table) poolFor(field *Field) (*frames.Pool, error) {
	format := frames.Format{Size: field.FrameSize, Indexed: true, Compress: t.spec.Compress}
	if field.Float && (field.ItemSize == 4 || field.ItemSize == 8) {
		format.FloatSize = field.ItemSize
	}
	if at := slices.IndexFunc(t.pools, func(p *frames.Pool) bool { return p.Format == format }); at >= 0 {
		return t.pools[at], nil
	}
	if len(t.pools) == MaxPools {
		return nil, fault.Value("a table can have frames of %d sizes", MaxPools)
	}
	first := t.region.SkipSections()
	pool, err := frames.NewPool(t.region, format, t.spec.Frames)
	if err != nil {
		return nil, err
	}
	t.state.pools[len(t.pools)] = poolEntry{format, first}
	t.pools = append(t.pools, pool)
	t.state.poolCount = len(t.pools)
	return pool, nil
}

// parse reads a Form, and lays out its records. Checkpoints hold their bodies in this layout.
func (t *Table) parse(number int64, text []byte) (f *Form, err error) {
	f = &Form{Number: number}
	if err := json.Unmarshal(text, f); err != nil {
		return nil, fault.Value("cannot read form %d: %v", number, err)
	}
	at := 0
	if f.HasToken {
		at = tokenSize
	}
	for i := range f.Fields {
		field := &f.Fields[i]
		if !field.fits() {
			return nil, fault.Value("cannot store a value of %d bytes as %d frames of %d", field.Size, field.Frames, field.FrameSize)
		}
		field.refs, at = at, at+field.Frames*refSize
		f.Size += field.Size
	}
	for i := range f.Fields {
		field := &f.Fields[i]
		field.rest, at = at, at+field.Size-field.framed()
	}
	if f.HasToken {
		at = max(at, tokenSize+refSize) // room for the link that release writes
	}
	f.checksums, f.width = formSize+at, formSize+at
	for i := range f.Fields {
		if f.Fields[i].Size > LargestUnsummed {
			f.width += checksumSize
		}
	}
	if f.width > maxRecord {
		return nil, fault.Value("a record can have %d bytes beside its frames, not %d", maxRecord, f.width)
	}
	for i := range f.Fields {
		field := &f.Fields[i]
		if field.Frames == 0 {
			continue
		}
		if field.pool, err = t.poolFor(field); err != nil {
			return nil, err
		}
		if err = field.pool.Serve(field.ItemSize); err != nil {
			return nil, err
		}
		if field.Interleaved && len(t.cutter.Scratch) < field.Size {
			scratch, err := t.region.Workspace(max(field.Size, 2*len(t.cutter.Scratch)))
			if err != nil {
				return nil, err
			}
			t.cutter.Scratch = scratch
		}
		if field.firstInPool = !slices.Contains(f.pools, field.pool); field.firstInPool {
			f.pools, f.slack = append(f.pools, field.pool), f.slack+field.pool.Slack()
		}
		first := &f.Fields[slices.IndexFunc(f.Fields, func(other Field) bool { return other.pool == field.pool })]
		if first != field && first.twin == nil && first.Frames == field.Frames {
			first.twin, field.twin = field, first
		}
		f.frameRoom += field.Frames * field.pool.WorstCase()
	}
	return f, nil
}

// Define gives a number above 0, which no form has yet, to the Form in this JSON.
func (t *Table) Define(number int64, text string) error {
	forms := &t.state.forms
	if number < 1 || number >= MaxForms || number < forms.length && t.get(forms, number) != 0 {
		return fault.Value("a new form cannot have the number %d", number)
	}
	if _, err := t.parse(number, []byte(text)); err != nil {
		return err
	}
	missing := max(number+1-forms.length, 0)
	if err := t.region.Reserve(forms.room(missing, 1) + region.Aligned(8+len(text))); err != nil {
		return err
	}
	t.widen(forms, forms.length, missing)
	place := t.region.Alloc(8 + len(text))
	*region.At[int](t.region, place) = copy(t.region.Bytes(place+8, len(text)), text)
	t.set(forms, number, place)
	return nil
}

// Form returns the form with this number, or nil for 0, which is that of blanks.
func (t *Table) Form(number int64) (*Form, error) {
	if number == 0 {
		return nil, nil
	}
	if number < 0 || number >= t.state.forms.length || t.get(&t.state.forms, number) == 0 {
		return nil, fault.Value("there is no form %d", number)
	}
	return t.form(number), nil
}

func (t *Table) formText(number int64) []byte {
	place := t.get(&t.state.forms, number)
	return t.region.Bytes(place+8, *region.At[int](t.region, place))
}

func (t *Table) form(number int64) *Form {
	if number < int64(len(t.forms)) && t.forms[number] != nil {
		return t.forms[number]
	}
	f, err := t.parse(number, t.formText(number))
	if err != nil {
		panic(err) // Define has parsed the same text, and made its pools
	}
	t.forms = append(t.forms, make([]*Form, max(int(number)+1-len(t.forms), 0))...)
	t.forms[number] = f
	return f
}
