package frames

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/pierrec/lz4/v4"

	"goreplay/goreplay/internal/region"
)

// A varying pool holds values of any length, such as strings and point clouds. A value is cut into
// pieces, each a frame of the form Piece whose key is the piece before it. The value's Ref is that
// of its last piece, or Zeros if it is empty. The data of a piece:
//
//	| length of its bytes (2) | those bytes or, if it is shorter, their LZ4 block |
//
// With pieces, no block of the arena and no scratch has to be as large as a value.
const (
	pieceSize       = 16 << 10
	pieceLengthSize = 2
	pieceOverhead   = 64 // the arena's head, the frame's heads, the length and padding
)

// VaryingFormat is the format of a varying pool.
func VaryingFormat(compress bool) Format {
	return Format{Size: pieceSize, Indexed: true, Compress: compress, Varying: true}
}

// VaryingRoom is the room to reserve, beside Slack, for so many values with so many bytes in all.
func VaryingRoom(values, size int) int {
	blocks := size + (values+size/pieceSize)*pieceOverhead
	return blocks + blocks/4 // for what the arena leaves over
}

// Length is the number of bytes in a value of a varying pool.
func (p *Pool) Length(ref Ref) (length int) {
	for ; ref != Zeros; ref = p.Key(ref) {
		length += pieceLength(p.Stored(ref))
	}
	return length
}

// ReadVarying fills into, which has exactly the value's Length.
func (p *Pool) ReadVarying(ref Ref, into []byte) {
	for ; ref != Zeros; ref = p.Key(ref) {
		piece := p.unpackPiece(p.Stored(ref))
		copy(into[len(into)-len(piece):], piece)
		into = into[:len(into)-len(piece)]
	}
}

func (p *Pool) putVarying(value []byte, hint Ref) (ref Ref) {
	if p.holdsVarying(hint, value) {
		ref = p.Retain(hint)
	} else {
		for piece := range slices.Chunk(value, pieceSize) {
			ref = p.putPiece(ref, piece)
		}
	}
	if ref != Zeros {
		p.noteInStep(ref)
	}
	return ref
}

func (p *Pool) holdsVarying(ref Ref, value []byte) bool {
	if p.Length(ref) != len(value) {
		return false
	}
	for ; ref != Zeros; ref = p.Key(ref) {
		var same bool
		if value, same = bytes.CutSuffix(value, p.unpackPiece(p.Stored(ref))); !same {
			return false
		}
	}
	return true
}

// putPiece takes over a reference to the piece before, and returns one to this piece.
func (p *Pool) putPiece(before Ref, piece []byte) Ref {
	hash := p.pieceHash(before, piece)
	for found := range p.candidates(hash) {
		if p.Key(found) == before && bytes.Equal(p.unpackPiece(p.Stored(found)), piece) {
			p.Release(before) // the piece that was found has a reference of its own
			return p.Retain(found)
		}
	}
	ref := p.storePiece(before, p.packPiece(piece))
	p.insert(ref, hash)
	return ref
}

// pieceHash covers the pieces before too, so that values which only end alike share no bucket.
func (p *Pool) pieceHash(before Ref, piece []byte) uint32 {
	if before == Zeros {
		return hashOf(piece)
	}
	return hashOf(piece) + 31*p.entry(before).hash
}

func (p *Pool) storePiece(before Ref, data []byte) Ref {
	ref := p.storeBlock(Raw, Piece, data)
	*region.At[Ref](p.region, p.keyPlace(ref)) = before
	return ref
}

func pieceLength(data []byte) int { return int(binary.LittleEndian.Uint16(data)) }

// packPiece returns the data of a piece, until the pool's next call.
func (p *Pool) packPiece(piece []byte) []byte {
	k := p.packer
	k.best = slices.Grow(k.best[:0], pieceLengthSize+len(piece))
	data := binary.LittleEndian.AppendUint16(k.best, uint16(len(piece)))
	if p.Compress && len(piece) >= minPackedSize {
		block := data[pieceLengthSize:][:len(piece)*13/16]
		if length, err := k.compressor.CompressBlock(piece, block); err == nil && length > 0 {
			return data[:pieceLengthSize+length]
		}
	}
	return append(data, piece...)
}

// unpackPiece is the reverse of packPiece. It returns nil if the data makes no sense.
func (p *Pool) unpackPiece(data []byte) []byte {
	k, length, rest := p.packer, pieceLength(data), data[pieceLengthSize:]
	if len(rest) == length {
		return rest
	}
	if length < len(rest) || length > pieceSize {
		return nil
	}
	k.unpacked = slices.Grow(k.unpacked[:0], length)[:length]
	if unpacked, err := lz4.UncompressBlock(rest, k.unpacked); err != nil || unpacked != length {
		return nil
	}
	return k.unpacked
}
