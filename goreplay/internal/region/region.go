// Package region holds one buffer's state in mapped memory, outside the Go heap.
//
// Nothing in a region is a Go pointer, so a second Go runtime (in a forked child) can attach to it
// given only its root address. A region is a list of chunks, which never move:
//
//	chunk 0:  | header: chunk table, section table | heap ... |
//	chunk n:  | heap ... |   or   | one large section |
//
// Sections are the fixed parts of a buffer. Their owners ask for them in the same order when
// attaching as when creating, so one constructor serves both. The heap only grows: its users keep
// their own free lists. Pages become resident when first written.
//
// A Region is not safe for concurrent use.
package region

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"goreplay/goreplay/internal/fault"
)

// Ref locates bytes in a region. Zero locates nothing, and the top byte is always clear.
type Ref uint64

const (
	offsetBits  = 44
	maxChunks   = 2048
	maxSections = 1024

	minChunk     = 256 << 10
	hugePage     = 2 << 20
	largeSection = 64 << 10

	// A huge page is resident as a whole, so the start of a section or of the heap does without.
	smallPagedSection = 4 << 20
	smallPagedHeap    = 32 << 20

	// Address space that a region never takes. Batches need some, and Go ends the process when it
	// has none for a thread or for its heap.
	headroom = 256 << 20
)

type header struct {
	chunkCount   int
	sectionCount int
	heapNext     Ref
	heapRoom     int
	heapMapped   int
	heapUsed     int
	chunks       [maxChunks]struct{ address, size uintptr }
	sections     [maxSections]Ref
}

// Region is a view of the mapped state.
type Region struct {
	header       *header
	chunks       [][]byte
	sectionsSeen int
}

// Create maps an empty region.
func Create() (*Region, error) {
	root, err := mapChunk(minChunk, minChunk)
	if err != nil {
		return nil, err
	}
	r := &Region{header: As[header](root)}
	headerSize := int(unsafe.Sizeof(header{}))
	r.header.heapNext = r.adopt(root) + Ref(headerSize)
	r.header.heapRoom = len(root) - headerSize
	return r, nil
}

// Attach views the region whose Root is given. It must be mapped in this process.
func Attach(root uintptr) *Region {
	r := &Region{header: (*header)(unsafe.Add(nil, root))}
	for _, chunk := range r.header.chunks[:r.header.chunkCount] {
		r.chunks = append(r.chunks, unsafe.Slice((*byte)(unsafe.Add(nil, chunk.address)), chunk.size))
	}
	return r
}

// Root is the address to attach to.
func (r *Region) Root() uintptr { return r.header.chunks[0].address }

// Close unmaps everything. No view of the region may be used afterwards.
func (r *Region) Close() {
	for _, chunk := range r.chunks {
		// Unmapping a whole mapping of our own has no failure that a caller could act on.
		_ = unix.MunmapPtr(unsafe.Pointer(&chunk[0]), uintptr(len(chunk)))
	}
	r.header, r.chunks = nil, nil
}

// Section returns the next section: zeroed if it is new, and as it was left if attaching.
func (r *Region) Section(size int) ([]byte, error) {
	h := r.header
	if r.sectionsSeen == h.sectionCount {
		if h.sectionCount == maxSections {
			return nil, fault.Value("a buffer has at most %d sections", maxSections)
		}
		ref, err := r.placeSection(size)
		if err != nil {
			return nil, err
		}
		h.sections[h.sectionCount] = ref
		h.sectionCount++
	}
	r.sectionsSeen++
	return r.Bytes(h.sections[r.sectionsSeen-1], size), nil
}

func (r *Region) placeSection(size int) (Ref, error) {
	if size >= largeSection {
		ref, _, err := r.grow(size, smallPagedSection)
		return ref, err
	}
	if err := r.Reserve(size + 8); err != nil {
		return 0, err
	}
	return r.Alloc(max(size, 1)), nil
}

// Reserve makes room for Allocs whose Aligned sizes add up to size, so that they cannot fail.
func (r *Region) Reserve(size int) error {
	h := r.header
	if size <= h.heapRoom {
		return nil
	}
	smallPaged := max(smallPagedHeap-h.heapMapped, 0)
	least := max(size, minChunk)
	// Settling for the least at once would fill the chunk table with crumbs.
	for ask := max(2*size, h.heapMapped/4, least); ; ask = max(ask/2, least) {
		ref, mapped, err := r.grow(ask, smallPaged)
		if err == nil {
			h.heapNext, h.heapRoom = ref, mapped
			h.heapMapped += mapped
		}
		if err == nil || ask == least {
			return err
		}
	}
}

// Aligned is the room that Alloc takes for size bytes.
func Aligned(size int) int { return (size + 7) &^ 7 }

// Alloc takes zeroed bytes from the room that Reserve made.
func (r *Region) Alloc(size int) Ref {
	h := r.header
	size = Aligned(size)
	if size > h.heapRoom {
		panic("region: Alloc without Reserve")
	}
	ref := h.heapNext
	h.heapNext += Ref(size)
	h.heapRoom -= size
	h.heapUsed += size
	return ref
}

// HeapUsed is the number of bytes that Alloc has handed out.
func (r *Region) HeapUsed() int { return r.header.heapUsed }

// Bytes returns size bytes at ref.
func (r *Region) Bytes(ref Ref, size int) []byte {
	start := int(ref & (1<<offsetBits - 1))
	return r.chunks[ref>>offsetBits][start : start+size : start+size]
}

func (r *Region) grow(size, smallPaged int) (ref Ref, mapped int, err error) {
	if size >= 1<<offsetBits || r.header.chunkCount == maxChunks {
		return 0, 0, fault.Memory("cannot map %d more bytes: the buffer would be too large", size)
	}
	chunk, err := mapChunk(size, smallPaged)
	if err != nil {
		return 0, 0, err
	}
	return r.adopt(chunk), len(chunk), nil
}

func (r *Region) adopt(chunk []byte) Ref {
	h := r.header
	entry := &h.chunks[h.chunkCount]
	entry.address, entry.size = uintptr(unsafe.Pointer(&chunk[0])), uintptr(len(chunk))
	h.chunkCount++
	r.chunks = append(r.chunks, chunk)
	return Ref(h.chunkCount-1) << offsetBits
}

// mapChunk maps at least size bytes, and asks for huge pages after the first smallPaged of them.
func mapChunk(size, smallPaged int) ([]byte, error) {
	unit := unix.Getpagesize()
	if size > hugePage {
		unit = hugePage
	}
	size = (size + unit - 1) / unit * unit
	probe, err := unix.MmapPtr(-1, 0, nil, uintptr(size+headroom), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fault.Memory("cannot map %d more bytes and leave %d of address space: %v", size, headroom, err)
	}
	_ = unix.MunmapPtr(probe, uintptr(size+headroom)) // as in Close
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fault.Memory("cannot map %d more bytes: %v", size, err)
	}
	chunk := unsafe.Slice((*byte)(start), size)
	if skip := smallPaged / hugePage * hugePage; size-skip >= hugePage {
		adviseHugePages(chunk[skip:])
	}
	return chunk, nil
}
