// Package stream remembers, for each source of steps, where its last step left off.
//
// A Table is not safe for concurrent use.
package stream

import (
	"iter"
	"unsafe"

	"goreplay/goreplay/internal/region"
)

const (
	bucketCount = 1 << 16
	recordSize  = int(unsafe.Sizeof(Stream{}))
	// A table is not worth sweeping until it has this many streams.
	minSweep = 64
)

// Stream is one record. A tail of fixed size follows it in the region.
type Stream struct {
	Number int64
	Last   int64 // the id of its last step
	Open   bool  // whether its episode goes on
	place  region.Ref
	next   region.Ref
}

type tableState struct {
	count     int
	lastSweep int // the count that the last sweep left
	free      region.Ref
}

// Table is a view of a chained hash table of streams.
type Table struct {
	region   *region.Region
	state    *tableState
	buckets  []region.Ref
	tailSize int
}

// New takes the sections of a table from r.
func New(r *region.Region, tailSize int) (*Table, error) {
	state, err := region.Struct[tableState](r)
	if err != nil {
		return nil, err
	}
	buckets, err := region.Array[region.Ref](r, bucketCount)
	return &Table{region: r, state: state, buckets: buckets, tailSize: tailSize}, err
}

// Len is the number of streams.
func (t *Table) Len() int { return t.state.count }

// WorstCase is the room to reserve in the region for each Insert.
func (t *Table) WorstCase() int { return region.Aligned(recordSize + t.tailSize) }

// Tail returns the bytes that the table keeps for its user with each stream.
func (t *Table) Tail(s *Stream) []byte {
	return region.BytesAt(unsafe.Pointer(s), recordSize, t.tailSize)
}

// TailStart is the address of a stream's Tail.
func TailStart(s *Stream) unsafe.Pointer { return unsafe.Add(unsafe.Pointer(s), recordSize) }

// OfTail is the reverse of TailStart.
func OfTail(start unsafe.Pointer) *Stream { return (*Stream)(unsafe.Add(start, -recordSize)) }

// TailPlace is where a stream's Tail lies in the region.
func TailPlace(s *Stream) region.Ref { return s.place + region.Ref(recordSize) }

// Note comes before a change to a stream or its tail.
func (t *Table) Note(s *Stream) { t.region.NoteBytes(t.region.Bytes(s.place, recordSize+t.tailSize)) }

// NoteEach is Note for the streams that have these TailStarts. It skips nil.
func (t *Table) NoteEach(tails []unsafe.Pointer) {
	t.region.NoteEach(tails, -recordSize, recordSize+t.tailSize)
}

func (t *Table) at(place region.Ref) *Stream { return (*Stream)(t.region.Chunks().At(place)) }

// Small numbers get neighbouring buckets, and so touch few pages and end a walk of the table early.
func hash(number int64) uint16 { return uint16(number ^ number>>16 ^ number>>32 ^ number>>48) }

func (t *Table) bucket(number int64) *region.Ref { return &t.buckets[hash(number)] }

// Find returns the stream with this number, or nil.
func (t *Table) Find(number int64) *Stream {
	for place := *t.bucket(number); place != 0; {
		s := t.at(place)
		if s.Number == number {
			return s
		}
		place = s.next
	}
	return nil
}

// FindEach looks for the streams first, first+stride and so on, and gives each one's
// TailStart. It returns false as soon as one is missing.
func (t *Table) FindEach(first, stride int64, tails []unsafe.Pointer) bool {
	chunks, buckets := t.region.Chunks(), (*[bucketCount]region.Ref)(t.buckets)
	for i := range tails {
		for place := buckets[hash(first)]; ; {
			if place == 0 {
				return false
			}
			s := (*Stream)(chunks.At(place))
			if place = s.next; s.Number == first {
				tails[i] = TailStart(s)
				break
			}
		}
		first += stride
	}
	return true
}

// Insert adds a stream, with a zeroed tail, under a number that Find does not know.
func (t *Table) Insert(number int64) *Stream {
	region.Note(t.region, t.state)
	place := t.state.free
	if place == 0 {
		place = t.region.Alloc(recordSize + t.tailSize)
	} else {
		t.state.free = t.at(place).next
	}
	s, bucket := t.at(place), t.bucket(number)
	t.region.NoteBytes(t.region.Bytes(place, recordSize+t.tailSize))
	*s = Stream{Number: number, place: place, next: *bucket}
	clear(t.Tail(s))
	region.Set(t.region, bucket, place)
	t.state.count++
	return s
}

// All yields every stream.
func (t *Table) All() iter.Seq[*Stream] {
	return func(yield func(*Stream) bool) {
		for i, left := 0, t.state.count; left > 0; i++ {
			for place := t.buckets[i]; place != 0; place, left = t.at(place).next, left-1 {
				if !yield(t.at(place)) {
					return
				}
			}
		}
	}
}

// Crowded reports whether the table has doubled since the last Sweep.
func (t *Table) Crowded() bool { return t.state.count >= max(2*t.state.lastSweep, minSweep) }

// Sweep removes the streams for which drop returns true.
func (t *Table) Sweep(drop func(*Stream) bool) {
	region.Note(t.region, t.state)
	for i, left := 0, t.state.count; left > 0; i++ {
		for link := &t.buckets[i]; *link != 0; left-- {
			s := t.at(*link)
			if !drop(s) {
				link = &s.next
				continue
			}
			t.unlink(link, s)
		}
	}
	t.state.lastSweep = t.state.count
}

// Remove takes one stream out.
func (t *Table) Remove(s *Stream) {
	link := t.bucket(s.Number)
	for *link != s.place {
		link = &t.at(*link).next
	}
	region.Note(t.region, t.state)
	t.unlink(link, s)
}

func (t *Table) unlink(link *region.Ref, s *Stream) {
	region.Note(t.region, link)
	region.Note(t.region, s)
	*link, s.next, t.state.free = s.next, t.state.free, s.place
	t.state.count--
}
