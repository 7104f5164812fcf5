package store

import (
	"encoding/binary"
	"errors"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/ring"
)

// ErrRoom says that the output of a varying field is too small. Its lengths have been written, so
// the caller can make room and ask again.
var ErrRoom = errors.New("an output has too little room")

const lengthSize = 8

// Values yields the values in a column of a varying field. The column of one value is that value:
//
//	| the length in bytes of each value but the last (8 each) | the values, end to end |
type Values struct{ lengths, data []byte }

// SplitValues checks a column of so many values.
func SplitValues(column []byte, count int) (Values, error) {
	head := lengthSize * max(count-1, 0)
	if len(column) < head {
		return Values{}, fault.Value("a column does not hold %d values", count)
	}
	values := Values{lengths: column[:head], data: column[head:]}
	for rest := values; count > 0; count-- {
		if length := rest.nextLength(); length > uint64(len(rest.data)) {
			return Values{}, fault.Value("a column is shorter than its lengths say")
		} else if length >= MaxValueSize {
			return Values{}, fault.Value("a value must be under 2 GB, and one has %d bytes", length)
		}
		rest.Next()
	}
	return values, nil
}

func (v *Values) nextLength() uint64 {
	if len(v.lengths) == 0 {
		return uint64(len(v.data))
	}
	return binary.NativeEndian.Uint64(v.lengths)
}

// Next returns the next value.
func (v *Values) Next() []byte {
	value := v.data[:v.nextLength()]
	v.lengths, v.data = v.lengths[min(lengthSize, len(v.lengths)):], v.data[len(value):]
	return value
}

// Room is the extra heap that Store.Reserve needs for these values.
func (v *Values) Room() int { return frames.VaryingRoom(len(v.lengths)/lengthSize+1, len(v.data)) }

func (s *Store) gatherVarying(o *Output) error {
	return s.ReadVarying(o.Field, len(o.Slots), func(i int) Row {
		if o.Slots[i] == ring.None {
			return nil
		}
		return s.Row(o.Slots[i])
	}, o.Into)
}

// ReadVarying writes the length of each frame of each row, and after all of those, the frames.
func (s *Store) ReadVarying(field, count int, rowAt func(int) Row, into []byte) error {
	c := &s.columns[field]
	lengths, room := region.SliceOf[int64](into[:count*c.Size]), into[count*c.Size:]
	refAt := func(i int) frames.Ref {
		if row := rowAt(i / c.Frames); row != nil {
			return s.Refs(row, field)[i%c.Frames]
		}
		return frames.Zeros
	}
	total := int64(0)
	for i := range lengths {
		lengths[i] = int64(c.pool.Length(refAt(i)))
		total += lengths[i]
	}
	if total > int64(len(room)) {
		return ErrRoom
	}
	for i, length := range lengths {
		c.pool.ReadVarying(refAt(i), room[:length])
		room = room[length:]
	}
	return nil
}
