package frames

import (
	"slices"
	"unsafe"

	"github.com/pierrec/lz4/v4"

	"goreplay/goreplay/internal/arena"
	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// Form says how a frame's payload is kept. The numbers are part of stored formats.
type Form uint8

// The forms. A pool that compresses keeps a frame as a Patch for as long as that is cheaper than
// its key frame ("key" in this file) and the key's earlier patches have been on average. It then starts a new key: as LZ4 or,
// if that saves little, Unpacked. So noise costs no more than without compression, and reading a frame
// takes at most one key and one patch.
const (
	Unpacked Form = iota
	LZ4           // one LZ4 block
	Patch         // on a key of either other form and the same encoding, whose count includes it
	Piece         // of a value in a varying pool, which has no other form. Its key may be Zeros.

	// Forms is their number.
	Forms
)

// Below, headers would eat the saving. Above, the arena has no blocks.
const (
	minPackedSize = 256
	maxPackedSize = arena.MaxBlock
)

// In a packed frame these follow the pool's header: blockHead always, patchHead in a Patch, and
// the key alone in a Piece.
type (
	blockHead struct{ length int }
	patchHead struct {
		key          Ref
		spent, count uint32 // bytes and frames, from the key to this one
	}
)

const (
	blockHeadSize = int(unsafe.Sizeof(blockHead{}))
	patchHeadSize = int(unsafe.Sizeof(patchHead{}))
)

// Enough for the planes of a colour frame, or a few cameras, and the step before.
const remembered = 6

type packer struct {
	blocks *arena.Arena
	// epoch counts the LZ4 frames ever made. No undo winds it back, so while it stands, whatever
	// has been unpacked is still what its reference means.
	epoch *int64

	compressor  *lz4.Compressor // its table is large, so a Reader has none
	neighbours  []Ref           // of the frame to come, the nearest last
	best, trial []byte
	unpacked    []byte
	inVain      uint64 // how many new frames have come since the last that was packed

	keys      [remembered]Ref // whose payloads are at hand
	payloads  [remembered][]byte
	nextKey   int
	keysEpoch int64
}

func newPacker(r *region.Region, size int) (k *packer, err error) {
	k = &packer{compressor: new(lz4.Compressor)}
	size = min(size, maxPackedSize)
	if k.epoch, err = region.Struct[int64](r); err != nil {
		return nil, err
	}
	if k.blocks, err = arena.New(r, size); err != nil {
		return nil, err
	}
	return k, k.makeRoom(r, size)
}

// makeRoom gives the scratch all the room that it will need. A patch may overshoot its limit a little.
func (k *packer) makeRoom(r *region.Region, size int) error {
	room := region.Aligned(size + 64)
	space, err := r.Workspace((3 + remembered) * room)
	if err != nil {
		return err
	}
	next := func() (part []byte) {
		part, space = space[:0:room], space[room:]
		return part
	}
	k.best, k.trial, k.unpacked = next(), next(), next()
	for i := range k.payloads {
		k.payloads[i] = next()
	}
	return nil
}

// Packs reports whether any of the pool's frames may be packed.
func (p *Pool) Packs() bool { return p.packer != nil }

func (p *Pool) packs(encoding Encoding) bool {
	size := p.PayloadSize(encoding)
	return p.Compress && !p.Varying && size >= minPackedSize && size <= maxPackedSize
}

// rests reports whether to leave a new frame unpacked without a try. Trying noise takes longer than storing it,
// so after a long run of that only one frame in 16 is tried. The gaps vary, so that every stream has its turn.
func (k *packer) rests() bool {
	const patience = 256
	return k.inVain > patience && k.inVain*k.inVain*golden>>60 != 0
}

// maxPacked is the longest that a form may be: beyond it, it could take more heap than an Unpacked frame.
func (p *Pool) maxPacked(encoding Encoding) int { return p.PayloadSize(encoding) * 13 / 16 }

// remember keeps one frame for each key: the latest.
func (p *Pool) remember(ref Ref) {
	key := p.keyOf(ref)
	near := slices.DeleteFunc(p.packer.neighbours, func(other Ref) bool { return p.keyOf(other) == key })
	if len(near) == remembered {
		near = slices.Delete(near, 0, 1)
	}
	near = append(near, ref)
	p.packer.neighbours = near
}

func (p *Pool) blockHead(ref Ref) *blockHead {
	return region.At[blockHead](p.region, ref.place()+region.Ref(p.headerSize))
}

func (p *Pool) patchHead(ref Ref) *patchHead {
	return region.At[patchHead](p.region, p.keyPlace(ref))
}

func (p *Pool) keyPlace(ref Ref) region.Ref {
	return ref.place() + region.Ref(p.headerSize+blockHeadSize)
}

func (p *Pool) headsSize(form Form) int {
	return p.headerSize + [Forms]int{0, blockHeadSize, blockHeadSize + patchHeadSize, blockHeadSize + 8}[form]
}

// HasKey reports whether frames of the form refer to another.
func (f Form) HasKey() bool { return f == Patch || f == Piece }

// Key returns the frame that a Patch applies to, or that comes before a Piece.
func (p *Pool) Key(ref Ref) Ref { return *region.At[Ref](p.region, p.keyPlace(ref)) }

func (p *Pool) keyOf(ref Ref) Ref {
	if ref.Form() == Patch {
		return p.Key(ref)
	}
	return ref
}

// lineage describes a frame's key, and what has been spent on it up to that frame.
func (p *Pool) lineage(ref Ref) patchHead {
	if ref.Form() == Patch {
		return *p.patchHead(ref)
	}
	return patchHead{key: ref, spent: uint32(len(p.Stored(ref))), count: 1}
}

// asPatch stores a payload as a patch on a neighbour's key, or returns Zeros if none is cheap enough.
func (p *Pool) asPatch(encoding Encoding, payload []byte) Ref {
	k, limit := p.packer, p.maxPacked(encoding)
	if k.rests() {
		return Zeros
	}
	var chosen patchHead
	for _, neighbour := range slices.Backward(k.neighbours) {
		if neighbour.Encoding() != encoding {
			continue
		}
		line := p.lineage(neighbour)
		trial, fits := Diff(k.trial[:0], p.keyPayload(line.key), payload, min(limit, int(line.spent/line.count)))
		if k.trial = trial; fits {
			chosen, limit, k.best, k.trial = line, len(k.trial)-1, k.trial, k.best
		}
	}
	if chosen.key == Zeros {
		return Zeros
	}
	p.Retain(chosen.key)
	return p.storePatch(chosen, k.best)
}

// asLZ4 stores a payload as a block, or returns Zeros if that would exceed limit bytes.
func (p *Pool) asLZ4(encoding Encoding, payload []byte, limit int) Ref {
	k := p.packer
	if k.rests() {
		return Zeros
	}
	k.best = slices.Grow(k.best[:0], limit)[:limit]
	if length, err := k.compressor.CompressBlock(payload, k.best); err == nil && length > 0 {
		return p.storeBlock(encoding, LZ4, k.best[:length])
	}
	return Zeros
}

// storePatch takes over a reference to the key.
func (p *Pool) storePatch(line patchHead, patch []byte) Ref {
	if line.spent > 1<<30 || line.count > 1<<30 {
		line.spent, line.count = line.spent/2, line.count/2
	}
	ref := p.storeBlock(line.key.Encoding(), Patch, patch)
	*p.patchHead(ref) = patchHead{line.key, line.spent + uint32(len(patch)), line.count + 1}
	return ref
}

func (p *Pool) storeBlock(encoding Encoding, form Form, data []byte) Ref {
	ref := p.adopt(p.packer.blocks.Alloc(p.headsSize(form)+len(data)), Kind{encoding, form}, len(data))
	p.blockHead(ref).length = len(data)
	copy(p.Stored(ref), data)
	if p.packer.inVain = 0; form == LZ4 {
		*p.packer.epoch++
	}
	return ref
}

// keyPayload returns the payload of a frame that is no Patch, or nil if its block makes no sense.
func (p *Pool) keyPayload(key Ref) []byte {
	if key.Form() == Unpacked {
		return p.Stored(key)
	}
	k := p.packer
	if k.keysEpoch != *k.epoch {
		k.keys, k.keysEpoch = [remembered]Ref{}, *k.epoch
	}
	if at := slices.Index(k.keys[:], key); at >= 0 {
		return k.payloads[at]
	}
	at, size := k.nextKey, p.PayloadSize(key.Encoding())
	k.nextKey = (at + 1) % remembered
	k.keys[at], k.payloads[at] = Zeros, slices.Grow(k.payloads[at][:0], size)[:size]
	if length, err := lz4.UncompressBlock(p.Stored(key), k.payloads[at]); err != nil || length != size {
		return nil
	}
	k.keys[at] = key
	return k.payloads[at]
}

// unpack writes the payload of a frame to the start of into, and reports whether that made sense.
func (p *Pool) unpack(ref Ref, into []byte) bool {
	key := p.keyPayload(p.keyOf(ref))
	kernel.Copy(into, key)
	return key != nil && (ref.Form() != Patch || ApplyPatch(into[:len(key)], p.Stored(ref)))
}

// payload returns the payload of a frame, until the pool's next call, or nil as keyPayload does.
func (p *Pool) payload(ref Ref) []byte {
	if ref.Form() == Piece {
		return p.unpackPiece(p.Stored(ref))
	}
	if ref.Form() != Patch {
		return p.keyPayload(ref)
	}
	k, size := p.packer, p.PayloadSize(ref.Encoding())
	if k.unpacked = slices.Grow(k.unpacked[:0], size)[:size]; !p.unpack(ref, k.unpacked) {
		return nil
	}
	return k.unpacked
}
