// Package store is the engine's lower layer: it appends rows of fields, gathers them by slot, and
// keeps each slot's priority in step with its row. It knows nothing of episodes.
//
// A row has one cell for each field. A cell holds either the value itself or, for a framed field,
// references to the frames that the value is cut into.
//
// A method that returns an error has changed nothing. A Store is not safe for concurrent use,
// except that a Job runs beside it.
package store

import (
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
	"goreplay/goreplay/internal/selector"
)

// Field describes one value of every row.
type Field struct {
	Size     int  `json:"size"`      // bytes of the value
	ItemSize int  `json:"item_size"` // bytes of one number in it
	Float    bool `json:"float"`
	Frames   int  `json:"frames"` // how many frames it is cut into; 0 keeps it in the row
	// Interleaved frames take turns, item by item, as channels do on an image's last axis.
	Interleaved bool `json:"interleaved"`
	// Groups, if above 1, cuts the value into so many parts first. Frames take turns within each.
	Groups int `json:"groups"`
	// Each frame of a varying field is a value of any length. Size is then that of their lengths,
	// which take 8 bytes each.
	Varying bool `json:"varying"`
	// Of a chained pair of fields, neither has a cell in the ring's rows. The states lie in an array
	// of their own, by slot, and a successor lies where the Chain says.
	Chained bool `json:"chained"`
}

// A Chain knows where the successors of chained fields lie.
type Chain interface {
	// Holder returns the slot whose states are the successors of this one's, or else a Row that has them.
	Holder(slot int64) (int64, Row)
	// Holders counts those Rows.
	Holders() int
	// Evict tells that Push or Trim is about to overwrite a row. In a run, the writer sees to that.
	Evict(slot int64)
}

// MaxValueSize is the size in bytes that every value must stay below.
const MaxValueSize = 1 << 31

const refSize = 8

// Spec describes a store.
type Spec struct {
	Capacity int64   `json:"capacity"`
	Fields   []Field `json:"fields"`
	// Each pair is a state field and the field of its successor. Unless they are chained, it only
	// tells Append where to look for shared frames first.
	Pairs [][2]int `json:"pairs"`
	Chain Chain    `json:"-"` // nil unless a field is chained
	// A holder starts with the cells of so many fields, and goes on with the chained successors among them.
	HolderFields int  `json:"-"`
	Prioritized  bool `json:"prioritized"`
	Compress     bool `json:"compress"`
	// History, if above 0, says that only one frame in so many of a value can be new.
	History int `json:"-"`
	// Rotation is the slot at which priority mass starts. Mass runs on from there, round the ring.
	Rotation int64 `json:"rotation"`
}

type column struct {
	Field
	offset, width int
	pool          *frames.Pool    // nil if the value is in the row
	predecessor   int             // the state field that this one succeeds, or -1
	successor     int             // the reverse
	states        *region.Gradual // of a chained pair
}

// Row is the cells of a row, or of its first few fields.
type Row []byte

// Store is a view of the rows, frames and priorities in one region.
type Store struct {
	*ring.Ring
	Priorities *selector.Priorities // nil unless prioritized
	region     *region.Region
	columns    []column
	pools      []*frames.Pool
	framed     []int // the fields that have a pool
	chain      Chain
	dropped    []dropped
	rowRoom    int // the most heap that one row can take
	slack      int
	draft      Row
	cutter     frames.Cutter // its scratch is twice the largest framed value. A Job's view gets one when needed.

	readers   *frames.Readers
	large     []Output // of a Pick, those that a Job could fill
	jobs      []*Job
	lockedJob Job // for a copy that is made under the lock
	lastAhead *parallel.Job
}

// New takes the sections of a store from r.
func New(r *region.Region, spec Spec) (*Store, error) {
	s := &Store{region: r, chain: spec.Chain}
	width, largest, aligned := 0, 0, false
	for _, field := range spec.Fields {
		if err := field.check(spec.Chain != nil); err != nil {
			return nil, err
		}
		c := column{Field: field, offset: width, width: field.Size, predecessor: -1, successor: -1}
		if field.Frames > 0 {
			c.offset, c.width = region.Aligned(width), refSize*field.Frames
			largest, aligned = max(largest, field.Size), true
		}
		if field.Chained {
			c.width = 0
		}
		width = c.offset + c.width
		s.columns = append(s.columns, c)
	}
	if aligned {
		width = region.Aligned(width)
	}
	var err error
	if s.Ring, err = ring.New(r, spec.Capacity, width); err != nil {
		return nil, err
	}
	if err = s.placeChained(spec); err != nil {
		return nil, err
	}
	if s.draft, err = r.Section(max(width, s.PrefixWidth(len(s.columns)))); err != nil {
		return nil, err
	}
	if s.cutter.Scratch, err = r.Section(2 * region.Aligned(largest)); err != nil {
		return nil, err
	}
	if s.readers, err = frames.NewReaders(r); err != nil {
		return nil, err
	}
	if spec.Prioritized {
		if s.Priorities, err = selector.NewPriorities(r, s.Ring, spec.Rotation); err != nil {
			return nil, err
		}
	}
	return s, s.assignPools(spec)
}

func (f Field) check(hasChain bool) error {
	canChain := hasChain && f.Frames == 0 && f.Size > 0
	framesFit := f.Frames == 0 || f.Frames > 0 && f.Size > 0 && f.Size%(f.Frames*max(f.ItemSize, 1)) == 0
	canInterleave := kernel.CanInterleave(f.Frames, f.ItemSize, f.Groups)
	canVary := f.Frames > 0 && f.Size == lengthSize*f.Frames && !f.Interleaved
	if f.Size >= MaxValueSize {
		return fault.Value("an array or stack must be under 2 GB, and one has %d bytes", f.Size)
	}
	if f.Size < 0 || f.ItemSize < 1 || !framesFit || f.Interleaved && !canInterleave || f.Varying && !canVary || f.Chained && !canChain {
		return fault.Value("cannot store %d bytes as %d frames with items of %d bytes", f.Size, f.Frames, f.ItemSize)
	}
	return nil
}

func (f *Field) order() frames.Order {
	return frames.Order{Interleaved: f.Interleaved, ItemSize: f.ItemSize, Groups: f.Groups}
}

func (f Field) format(compress bool) frames.Format {
	if f.Varying {
		return frames.VaryingFormat(compress)
	}
	format := frames.Format{Size: f.Size / f.Frames, Indexed: f.Frames > 1 || f.Size >= frames.MinIndexedSize, Compress: compress}
	if f.Float && (f.ItemSize == 4 || f.ItemSize == 8) {
		format.FloatSize = f.ItemSize
	}
	return format
}

// assignPools gives fields whose frames have one format the same pool.
func (s *Store) assignPools(spec Spec) error {
	compress := spec.Compress
	for i := range s.columns {
		c := &s.columns[i]
		if c.Frames == 0 {
			continue
		}
		s.framed = append(s.framed, i)
		at := slices.IndexFunc(s.pools, func(p *frames.Pool) bool { return p.Format == c.format(compress) })
		if at < 0 {
			pool, err := frames.NewPool(s.region, c.format(compress), 2*int(s.Capacity))
			if err != nil {
				return err
			}
			at, s.pools = len(s.pools), append(s.pools, pool)
			s.slack += pool.Slack()
			s.readers.Protect(pool)
		}
		if c.pool = s.pools[at]; !c.Varying {
			s.rowRoom += c.Frames / max(spec.History, 1) * c.pool.WorstCase()
		}
		if err := c.pool.Serve(c.ItemSize); err != nil {
			return err
		}
	}
	for _, pair := range spec.Pairs {
		if state, next := &s.columns[pair[0]], &s.columns[pair[1]]; state.pool != nil && state.Field == next.Field {
			state.successor, next.predecessor = pair[1], pair[0]
		}
	}
	return nil
}

// Population is what a selector draws from.
func (s *Store) Population() selector.Population {
	return selector.Population{Ring: s.Ring, Priorities: s.Priorities, Region: s.region}
}

// Field describes one field.
func (s *Store) Field(field int) Field { return s.columns[field].Field }

// Pool holds a field's frames. It is nil for a field that is kept in the row.
func (s *Store) Pool(field int) *frames.Pool { return s.columns[field].pool }

// Fields is the number of fields.
func (s *Store) Fields() int { return len(s.columns) }

// PrefixWidth is the length of a Row that holds only the first count fields.
func (s *Store) PrefixWidth(count int) (width int) {
	for _, c := range s.columns[:count] {
		width = max(width, c.offset+c.width)
	}
	return width
}

// Cell returns a field's bytes within a row. A chained field has them only in a holder.
func (s *Store) Cell(row Row, field int) []byte {
	c := &s.columns[field]
	return row[c.offset : c.offset+c.width]
}

// Refs returns the cell of a framed field.
func (s *Store) Refs(row Row, field int) []frames.Ref {
	return region.SliceOf[frames.Ref](s.Cell(row, field))
}

// Usage is what a store holds.
type Usage struct {
	Frames int `json:"frames"`
	Bytes  int `json:"bytes"`
	Heap   int `json:"heap"`  // of those bytes, the ones of frames and streams
	Slack  int `json:"slack"` // of those, the most that are only set aside for frames to come
}

// Usage counts the live frames, and the bytes of rows, frames and priorities written so far.
func (s *Store) Usage() Usage {
	usage := Usage{Slack: s.slack, Heap: s.region.HeapUsed(), Bytes: s.region.HeapUsed() + int(s.Written)*s.Width}
	for _, pool := range s.pools {
		usage.Frames += pool.Live()
	}
	for _, c := range s.columns {
		if c.Chained && c.predecessor >= 0 {
			usage.Frames += int(s.Size) + s.chain.Holders()
			usage.Bytes += int(s.Written) * c.width
		}
	}
	if s.Priorities != nil {
		usage.Bytes += int(s.Written) * (8*7 + 24) / 7 // a leaf, and a seventh of an inner node
	}
	return usage
}
