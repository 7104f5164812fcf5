package frames

import (
	"io"
	"slices"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
)

// A Run loads saved frames of one kind into a pool that has never freed one. They start with no
// reference. Unpacked ones lie end to end, so finding one by its place in the run takes no table.
type Run struct {
	Pool  *Pool
	Kind  Kind
	Count int64
	refs  []Ref // only the first, if they are Unpacked
	pages region.Pages
}

// Close frees the table of a run's frames.
func (r *Run) Close() {
	r.pages.Free()
	r.refs, r.pages = nil, nil
}

// Allows reports whether the pool can have frames of a kind.
func (p *Pool) Allows(kind Kind) bool {
	if p.Varying || kind.Form == Piece {
		return p.Varying && kind == Kind{Raw, Piece}
	}
	return p.Format.Allows(kind.Encoding) && (kind.Form == Unpacked || p.packs(kind.Encoding))
}

// Expect sizes the index of an empty pool, so that it has no buckets to split.
func (p *Pool) Expect(frames int64) {
	if buckets := max(min(int(frames)*p.bucketsPerFrame, len(p.buckets)), 1); p.Indexed && p.state.live == 0 && p.canUse(buckets) {
		region.Set(p.region, &p.state.buckets, buckets)
	}
}

func (r *Run) stride() int64 {
	return int64(region.Aligned(r.Pool.headerSize + r.Pool.PayloadSize(r.Kind.Encoding)))
}

// LoadUnpacked reads the next frame. Nothing else may allocate between the first call and the last.
func (r *Run) LoadUnpacked(from io.Reader) error {
	p := r.Pool
	if len(r.refs) == 0 {
		if err := p.region.Reserve(int(r.Count * r.stride())); err != nil {
			return err
		}
	}
	ref := p.allocateUnpacked(r.Kind.Encoding)
	if len(r.refs) == 0 {
		r.refs = []Ref{ref}
	}
	if _, err := io.ReadFull(from, p.Stored(ref)); err != nil {
		return err
	}
	return r.enter(ref)
}

// LoadPacked reads the next frame's data. For a form that has one, it takes over a reference to the key.
func (r *Run) LoadPacked(from io.Reader, length int, key Ref) error {
	p := r.Pool
	if !r.fits(length, key) {
		return fault.Value("a compressed frame is too long, or has no key to match")
	}
	if err := p.region.Reserve(p.Slack()); err != nil {
		return err
	}
	if r.pages == nil {
		pages, err := region.MapPages(int(r.Count) * bucketSize)
		if err != nil {
			return err
		}
		r.pages, r.refs = pages, region.SliceOf[Ref](pages)[:0]
	}
	data := slices.Grow(p.packer.best[:0], length)[:length]
	p.packer.best = data
	if _, err := io.ReadFull(from, data); err != nil {
		return err
	}
	switch r.Kind.Form {
	case Patch:
		r.refs = append(r.refs, p.storePatch(p.lineage(key), data))
	case Piece:
		r.refs = append(r.refs, p.storePiece(key, data))
	default:
		r.refs = append(r.refs, p.storeBlock(r.Kind.Encoding, LZ4, data))
	}
	return r.enter(r.refs[len(r.refs)-1])
}

func (r *Run) fits(length int, key Ref) bool {
	if r.Kind.Form == Piece {
		return length > pieceLengthSize && length <= pieceLengthSize+pieceSize &&
			(key == Zeros || pieceLength(r.Pool.Stored(key)) == pieceSize)
	}
	hasKey := key != Zeros && key.Form() != Patch && key.Encoding() == r.Kind.Encoding
	return length <= r.Pool.maxPacked(r.Kind.Encoding) && (r.Kind.Form != Patch || hasKey)
}

func (r *Run) enter(ref Ref) error {
	p, payload := r.Pool, r.Pool.payload(ref)
	if len(payload) == 0 {
		return fault.Value("a compressed frame cannot be unpacked")
	}
	if ref.Encoding().Paletted() && !p.inPalette(payload, ref.Encoding()) {
		return fault.Value("a frame has a value that its palette lacks")
	}
	if *p.count(ref) = 0; p.Indexed {
		p.insert(ref, p.hashOfStored(ref, payload))
	}
	return nil
}

// hashOfStored is the hash that Put gave a frame with this payload.
func (p *Pool) hashOfStored(ref Ref, payload []byte) uint32 {
	switch {
	case p.Varying:
		return p.pieceHash(p.Key(ref), payload)
	case ref.Encoding().Paletted():
		return p.hashOfWidened(payload, ref.Encoding())
	}
	return hashOf(payload)
}

// At returns a frame, or Zeros if it is packed and has yet to be loaded.
func (r *Run) At(index int64) Ref {
	if r.Kind.Form == Unpacked {
		return r.refs[0] + Ref(index*r.stride())
	}
	if index >= int64(len(r.refs)) {
		return Zeros
	}
	return r.refs[index]
}
