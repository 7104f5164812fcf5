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
	for i := range f.Fields {
		if size := f.Fields[i].Size; size > LargestUnsummed {
			kept := t.keptChecksum(record, f, i)
			into[i] = checksumOf(kept, columns[i][:size])
			keep(kept, into[i])
		}
	}
}

// keptChecksum is where a record keeps that of one of its large fields.
func (t *Table) keptChecksum(record Record, f *Form, field int) []byte {
	at := f.checksums
	for i := range field {
		if f.Fields[i].Size > LargestUnsummed {
			at += checksumSize
		}
	}
	return t.region.Bytes(region.Ref(record), f.width)[at:]
}

func checksumOf(kept, value []byte) uint64 {
	if sum := binary.LittleEndian.Uint64(kept); sum != 0 {
		return sum
	}
	return Checksum(value)
}

// keep writes only a new checksum, so that a forked child goes on sharing the page.
func keep(kept []byte, sum uint64) {
	if binary.LittleEndian.Uint64(kept) != sum {
		binary.LittleEndian.PutUint64(kept, sum)
	}
}
