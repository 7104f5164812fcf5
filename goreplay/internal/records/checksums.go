package records

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"goreplay/goreplay/internal/region"
)

// LargestUnsummed is the size up to which a value has no checksum: a copy of it is compared sooner.
const LargestUnsummed = 1024

const checksumSize = 8

// Checksum lets whoever has read a value tell later whether their copy has been changed.
func Checksum(value []byte) uint64 { return xxh3.Hash(value) }

// Checksums writes the Checksum of each large value of a record that has just been Read into the
// columns. The record keeps them, since most are read many times.
func (t *Table) Checksums(record Record, f *Form, columns [][]byte, into []uint64) {
	kept := t.region.Bytes(region.Ref(record), f.width)[f.checksums:]
	for i := range f.Fields {
		if size := f.Fields[i].Size; size > LargestUnsummed {
			if into[i] = binary.LittleEndian.Uint64(kept); into[i] == 0 {
				into[i] = Checksum(columns[i][:size])
				binary.LittleEndian.PutUint64(kept, into[i])
			}
			kept = kept[checksumSize:]
		}
	}
}
