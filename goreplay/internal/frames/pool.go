// Package frames stores frames, shares equal ones, and counts the references to each.
//
// A frame in the region's heap:
//
//	| references (8) | next in bucket, hash, slot (16) |    length (8)     | key, cost (16) | data |
//	                 |<----- indexed pools only ------>|<-- not if Unpacked ->|<- Patch only ->|
//
// A frame's value is narrowed to its payload (see Encoding), and that is kept as data (see Form).
// A free or retired frame keeps the next one in place of its count. Two frames are taken for the same
// only after their bytes have been compared: a hash or a hint merely says where to look.
package frames

import (
	"bytes"

	"goreplay/goreplay/internal/kernel"
	"goreplay/goreplay/internal/region"
)

// Ref is a frame: its place in the region, with its Kind in the top byte.
type Ref uint64

// Zeros is the frame of padding. It takes no room and needs no counting.
const Zeros Ref = 0

const (
	encodingShift = 56
	formShift     = 60
)

// Kind is how a frame is kept.
type Kind struct {
	Encoding Encoding
	Form     Form
}

// Encoding of the frame's payload.
func (r Ref) Encoding() Encoding { return Encoding(r>>encodingShift) & 15 }

// Form of the frame's data.
func (r Ref) Form() Form { return Form(r >> formShift) }

// Kind of the frame.
func (r Ref) Kind() Kind { return Kind{r.Encoding(), r.Form()} }

// verbatim reports whether the frame is Raw and Unpacked: kept as the very bytes of its value.
func (r Ref) verbatim() bool { return r>>encodingShift == 0 }

func (r Ref) place() region.Ref { return region.Ref(r & (1<<encodingShift - 1)) }

// Tally counts frames, and the bytes of their data.
type Tally struct{ Frames, Bytes int64 }

type poolState struct {
	free    [Encodings]region.Ref // of Unpacked frames, by the first encoding of each size
	live    int
	buckets int
	annexes [maxAnnexes]region.Ref // where the index goes on past Pool.buckets
	oldest  int                    // slot of Pool.recent
	retired retirees
	tallies [Forms][Encodings]Tally
}

// Pool holds frames of one Format. It is not safe for concurrent use.
type Pool struct {
	Format
	Sparing         bool // makes Put leave most Raw frames out of the index, so that only a hint can find them
	region          *region.Region
	state           *poolState
	buckets         []Ref
	index           region.Gradual // the memory of buckets
	recent          []Ref          // on disk only: a ring of the frames that the index has
	inStep          map[uint32]Ref // on disk only, by hash: those Put since Forget, which the index may have dropped
	retryAt         int            // the number of frames from which to ask again for an annex that was refused
	bucketsPerFrame int
	headerSize      int
	narrowed        []byte
	widened         []byte
	tables          *[Tables]kernel.Palette // nil unless the format allows them
	found           *kernel.Palette         // of the frame being stored, and nil unless the pool looks for palettes
	readers         *Readers                // nil unless the pool is Protected
	packer          *packer                 // nil unless the pool compresses or is varying
	foresight       foresight
}

// NewPool takes its sections from r. The index is sized for about expected frames; it grows for more.
func NewPool(r *region.Region, format Format, expected int) (*Pool, error) {
	p := &Pool{Format: format, region: r, headerSize: 8}
	var err error
	if p.state, err = region.Struct[poolState](r); err != nil {
		return nil, err
	}
	if format.Allows(FirstTable) {
		if p.tables, err = region.Struct[[Tables]kernel.Palette](r); err == nil {
			err = p.Serve(format.FloatSize)
		}
	} else if format.narrowable() {
		p.narrowed, err = r.Workspace(format.items())
	}
	if err != nil {
		return nil, err
	}
	if format.Varying {
		p.packer, err = newPacker(r, pieceSize+pieceOverhead)
	} else if format.Compress && format.Size >= minPackedSize {
		p.packer, err = newPacker(r, format.Size)
	}
	if format.Indexed && err == nil {
		err = p.openIndex(expected)
	}
	return p, err
}

// Reader returns a view, through another view of the region, that can read frames while this one
// is in use. It must do nothing else, and needs ForgetKeys whenever frames may have been freed.
func (p *Pool) Reader(r *region.Region) (*Pool, error) {
	view := &Pool{Format: p.Format, region: r, headerSize: p.headerSize, tables: p.tables}
	if p.packer == nil {
		return view, nil
	}
	view.packer = &packer{epoch: new(int64)}
	return view, view.packer.makeRoom(p.region, min(p.Size, maxPackedSize))
}

// ForgetKeys makes a Reader drop the key frames that it has unpacked.
func (p *Pool) ForgetKeys() {
	if p.packer != nil {
		*p.packer.epoch++
	}
}

// Live is the number of frames that are referred to.
func (p *Pool) Live() int { return p.state.live }

// Tally counts those of one kind.
func (p *Pool) Tally(kind Kind) Tally { return p.state.tallies[kind.Form][kind.Encoding] }

// References is the count of a frame other than Zeros.
func (p *Pool) References(ref Ref) int { return int(*p.count(ref)) }

// WorstCase is the room to reserve in the region for each Put, unless the pool is varying.
func (p *Pool) WorstCase() int { return region.Aligned(p.headerSize + p.Size) }

// Slack is the room to reserve on top of that, once for any number of Puts.
func (p *Pool) Slack() int {
	if p.packer == nil {
		return 0
	}
	return p.packer.blocks.Piece()
}

// Unused is the heap that is set aside for packed frames to come.
func (p *Pool) Unused() int {
	if p.packer == nil {
		return 0
	}
	return p.packer.blocks.Unused()
}

// Put returns a counted reference to a frame with this value: hint if it has the value, else an
// equal frame if the pool's index has one, else a new one.
func (p *Pool) Put(value []byte, hint Ref) Ref {
	if p.Varying {
		return p.putVarying(value, hint)
	}
	// A verbatim hint is compared with the value itself, which need then not be narrowed.
	ref, same := hint, hint != Zeros && hint.verbatim() && bytes.Equal(p.verbatimData(hint), value[:p.Size])
	if same {
		p.Retain(hint)
	} else if encoding, payload := p.scale(value[:p.Size], p.narrowed); !hint.verbatim() && p.holds(hint, encoding, payload) {
		p.Retain(hint)
	} else {
		if p.packer != nil && hint != Zeros {
			p.remember(hint)
		}
		ref = p.findOrStore(encoding, payload)
	}
	if p.packer != nil {
		p.remember(ref)
	}
	p.noteInStep(ref)
	return ref
}

// Forget comes between two steps. Until then, the frames that were Put must stay referred to: they
// are tried as keys for the next and, on disk, as its equals.
func (p *Pool) Forget() {
	if len(p.inStep) > 1<<10 {
		p.inStep = map[uint32]Ref{} // clearing it would take as long from now on
	} else if len(p.inStep) > 0 {
		clear(p.inStep)
	}
	if p.packer != nil {
		p.packer.neighbours = p.packer.neighbours[:0]
	}
}

func (p *Pool) findOrStore(encoding Encoding, payload []byte) Ref {
	var hash uint32
	listed := p.Indexed && (!p.Sparing || encoding != Raw || isProbe(payload))
	if listed {
		hash = p.hash(payload)
		p.fetchRoom(hash, encoding)
		if found := p.find(hash, encoding, payload); found != Zeros {
			return p.Retain(found)
		}
	}
	if p.packer != nil {
		p.packer.inVain++
	}
	var ref Ref
	if encoding == Raw && p.found != nil {
		ref = p.storeByPalette(payload)
	} else {
		ref = p.store(encoding, payload)
	}
	if listed {
		p.insert(ref, hash)
	} else if p.Indexed {
		p.entry(ref).slot = unlisted
	}
	return ref
}

// store keeps a payload in the cheapest form.
func (p *Pool) store(encoding Encoding, payload []byte) Ref {
	if p.packs(encoding) {
		if ref := p.asPatch(encoding, payload); ref != Zeros {
			return ref
		}
	}
	return p.storeKey(encoding, payload)
}

func (p *Pool) storeKey(encoding Encoding, payload []byte) Ref {
	if p.packs(encoding) {
		if ref := p.asLZ4(encoding, payload, p.maxPacked(encoding)); ref != Zeros {
			return ref
		}
	}
	ref := p.allocateUnpacked(encoding)
	kernel.Copy(p.Stored(ref), payload)
	return ref
}

// Retain counts one more reference to the frame, and returns it.
func (p *Pool) Retain(ref Ref) Ref {
	if ref != Zeros {
		count := p.count(ref)
		region.Set(p.region, count, *count+1)
	}
	return ref
}

// ReleaseUnlessLast is Release, unless that would free the frame. It reports whether it was.
func (p *Pool) ReleaseUnlessLast(ref Ref) bool {
	if ref == Zeros {
		return true
	}
	count := p.count(ref)
	if *count == 1 {
		if p.Indexed {
			kernel.Fetch(p.bucket(p.entry(ref).hash)) // for the Release that is to come
		}
		return false
	}
	region.Set(p.region, count, *count-1)
	return true
}

// Release drops one reference, and frees the frame with its last.
func (p *Pool) Release(ref Ref) {
	if ref == Zeros {
		return
	}
	count := p.count(ref)
	if region.Set(p.region, count, *count-1); *count > 0 {
		return
	}
	if p.isListed(ref) {
		p.remove(ref)
	}
	p.tally(ref.Kind(), -1, len(p.Stored(ref)))
	if ref.Form().HasKey() {
		p.Release(p.Key(ref))
	}
	if p.readers.reading() {
		p.retire(ref)
	} else {
		p.free(ref)
	}
}

func (p *Pool) free(ref Ref) {
	if ref.Form() != Unpacked {
		p.packer.blocks.Free(ref.place())
		return
	}
	free := p.unpackedFreeList(ref.Encoding())
	region.Set(p.region, p.count(ref), uint64(*free))
	region.Set(p.region, free, ref.place())
}

// Stored is the data of a frame other than Zeros.
func (p *Pool) Stored(ref Ref) []byte {
	if ref.Form() == Unpacked {
		return p.region.Bytes(ref.place()+region.Ref(p.headerSize), p.PayloadSize(ref.Encoding()))
	}
	return p.region.Bytes(ref.place()+region.Ref(p.headsSize(ref.Form())), p.blockHead(ref).length)
}

// From this far into a frame, the kernels or the processor fetch ahead.
const (
	prefetchUnpacked = 1024
	prefetchPacked   = 512
)

// Prefetch hints that a frame will soon be read.
func (p *Pool) Prefetch(ref Ref) {
	switch {
	case ref.Form() != Unpacked:
		kernel.Prefetch(p.region.UpTo(ref.place(), prefetchPacked))
	case ref != Zeros:
		data := p.Stored(ref)
		kernel.Prefetch(data[:min(len(data), prefetchUnpacked)])
	}
}

// WillNeed asks the disk for a frame, without waiting. The length of a packed one lies in the frame
// itself, so that is a generous guess.
func (p *Pool) WillNeed(ref Ref) {
	if size := p.PayloadSize(ref.Encoding()); ref != Zeros {
		p.region.WillNeed(ref.place(), p.headsSize(ref.Form())+size/[Forms]int{Unpacked: 1, LZ4: 2, Patch: 8}[ref.Form()])
	}
}

// WillNeedKey is WillNeed for the key of a patch. It waits for the patch.
func (p *Pool) WillNeedKey(ref Ref) {
	if ref.Form() == Patch {
		p.WillNeed(p.Key(ref))
	}
}

// Read writes the frame's value to the start of into.
func (p *Pool) Read(ref Ref, into []byte) {
	switch {
	case ref == Zeros:
		clear(into[:p.Size])
	case ref.verbatim():
		kernel.Copy(into, p.verbatimData(ref))
	case ref.Form() == Unpacked:
		p.decode(into, p.Stored(ref), ref.Encoding())
	case ref.Encoding() == Raw:
		p.unpack(ref, into)
	default:
		p.decode(into, p.payload(ref), ref.Encoding())
	}
}

// View returns the frame's value, in place if it is stored as it is and otherwise in scratch.
func (p *Pool) View(ref Ref, scratch []byte) []byte {
	if ref != Zeros && ref.verbatim() {
		return p.Stored(ref)
	}
	p.Read(ref, scratch)
	return scratch[:p.Size]
}

// holds takes what scale has made of a value.
func (p *Pool) holds(ref Ref, encoding Encoding, payload []byte) bool {
	if ref.verbatim() {
		return encoding == Raw && bytes.Equal(p.verbatimData(ref), payload)
	}
	if ref.Encoding().Paletted() {
		return encoding == Raw && p.widensTo(ref, payload)
	}
	return ref.Encoding() == encoding && bytes.Equal(p.payload(ref), payload)
}

func (p *Pool) count(ref Ref) *uint64 { return region.At[uint64](p.region, ref.place()) }

func (p *Pool) verbatimData(ref Ref) []byte {
	return p.region.Bytes(region.Ref(ref)+region.Ref(p.headerSize), p.Size)
}

func (p *Pool) unpackedFreeList(encoding Encoding) *region.Ref {
	if encoding < FirstOwn {
		encoding = min(encoding, Whole)
	}
	return &p.state.free[encoding]
}

func (p *Pool) allocateUnpacked(encoding Encoding) Ref {
	size, free := p.PayloadSize(encoding), p.unpackedFreeList(encoding)
	place := *free
	if place == 0 {
		place = p.region.Alloc(p.headerSize + size)
	} else {
		region.Set(p.region, free, *region.At[region.Ref](p.region, place))
	}
	return p.adopt(place, Kind{encoding, Unpacked}, size)
}

func (p *Pool) adopt(place region.Ref, kind Kind, dataSize int) Ref {
	ref := Ref(place) | Ref(kind.Encoding)<<encodingShift | Ref(kind.Form)<<formShift
	region.Set(p.region, p.count(ref), 1)
	p.tally(kind, 1, dataSize)
	return ref
}

func (p *Pool) tally(kind Kind, frames, dataSize int) {
	region.Set(p.region, &p.state.live, p.state.live+frames)
	tally := &p.state.tallies[kind.Form][kind.Encoding]
	region.Set(p.region, tally, Tally{tally.Frames + int64(frames), tally.Bytes + int64(frames*dataSize)})
}
