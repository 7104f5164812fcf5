// Package region holds one buffer's state in mapped memory, outside the Go heap.
//
// Nothing in a region is a Go pointer, so a second Go runtime can attach to it: in a forked child
// by its root address, and in any process by its Files. A region is a list of chunks, which never
// move:
//
//	chunk 0:  | header: chunk table, section table | small sections ... |
//	chunk n:  | heap ... |  or  | small sections ... |  or  | one large section |  or  | undo log |
//
// Sections are the fixed parts of a buffer. Their owners ask for them in the same order when
// attaching as when creating, so one constructor serves both. The heap only grows: its users keep
// their own free lists. Pages become resident when first written.
//
// The calls to the operating system are in the system_*.go files.
//
// A Region is not safe for concurrent use, and neither are two views of one region.
package region

import (
	"os"
	"unsafe"

	"goreplay/goreplay/internal/fault"
)

// Ref locates bytes in a region. Zero locates nothing, and the top byte is always clear.
type Ref uint64

const (
	offsetBits  = 44
	maxChunks   = 2048
	maxSections = 2048 // a pool of frames takes up to six, and each size of frame has a pool

	minChunk     = 256 << 10
	largeSection = 64 << 10

	// A huge page is resident as a whole, so the start of a section or of the heap does without.
	smallPagedSection = 4 << 20
	smallPagedHeap    = 32 << 20
)

type heap struct {
	next   Ref
	room   int // left in its chunk
	ready  int // of that room, what is safe to write to
	mapped int
	used   int
}

// version names the layout of everything in a region, its users' sections and heap included. Raise
// it with any change to that: a child process may have imported another release than its parent.
const version = 9

type header struct {
	version      int64 // always the first word
	chunkCount   int64
	sectionCount int
	smallNext    Ref
	smallRoom    int
	heap         heap
	log          logState
	chunks       [maxChunks]chunkEntry
	sections     [maxSections]Ref
}

// Region is a view of the mapped state.
type Region struct {
	header       *header
	chunks       [][]byte
	sectionsSeen int

	scratch, workspaces []Pages

	files     *Files // nil for a private region
	byAddress []Ref  // the starts of a shared region's chunks, in the order of their addresses
}

// Create maps an empty region: a private one if files is nil, and otherwise over what they held.
func Create(files *Files) (*Region, error) {
	r := &Region{files: files}
	if err := files.empty(); err != nil {
		return nil, err
	}
	entry := chunkEntry{size: minChunk}
	root, err := r.mapNew(&entry, request{smallPaged: minChunk})
	if err != nil {
		return nil, err
	}
	r.header = As[header](root)
	r.header.version = version
	headerSize := int(unsafe.Sizeof(header{}))
	r.header.smallNext = r.publish(entry, root) + Ref(headerSize)
	r.header.smallRoom = len(root) - headerSize
	return r, nil
}

// Attach views the private region whose Root is given. It must be mapped in this process.
func Attach(root uintptr) *Region {
	r := &Region{header: (*header)(unsafe.Add(nil, root))}
	for _, chunk := range r.header.chunks[:r.header.chunkCount] {
		r.chunks = append(r.chunks, unsafe.Slice((*byte)(unsafe.Add(nil, chunk.start)), chunk.size))
	}
	return r
}

// Root is the address of the region in this process.
func (r *Region) Root() uintptr { return address(r.chunks[0]) }

// Close unmaps everything. Nothing that came from this view may be used afterwards.
func (r *Region) Close() {
	for _, chunk := range r.chunks {
		unmap(chunk)
	}
	r.scratch, r.workspaces = append(r.scratch, r.workspaces...), nil
	r.DropScratch()
	r.header, r.chunks = nil, nil
}

// Section returns the next section: zeroed if it is new, and as it was left if attaching.
func (r *Region) Section(size int) ([]byte, error) { return r.section(size, false) }

func (r *Region) section(size int, gradual bool) ([]byte, error) {
	h := r.header
	if r.sectionsSeen == h.sectionCount {
		if h.sectionCount == maxSections {
			return nil, fault.Value("a buffer has at most %d sections, and these observations have arrays of too many sizes: join some", maxSections)
		}
		ref, err := r.placeSection(size, gradual)
		if err != nil {
			return nil, err
		}
		h.sections[h.sectionCount] = ref
		h.sectionCount++
	}
	r.sectionsSeen++
	return r.Bytes(h.sections[r.sectionsSeen-1], size), nil
}

// SkipSections makes the next Section a new one, and returns its number.
func (r *Region) SkipSections() int {
	r.sectionsSeen = r.header.sectionCount
	return r.sectionsSeen
}

// SeekSection goes back to a number from SkipSections. With these two, an owner can take sections
// at any time, and still find them again when attaching.
func (r *Region) SeekSection(number int) { r.sectionsSeen = number }

func (r *Region) placeSection(size int, gradual bool) (Ref, error) {
	if size >= largeSection {
		ref, _, err := r.grow(request{size: size, smallPaged: smallPagedSection, gradual: gradual})
		return ref, err
	}
	h, size := r.header, Aligned(max(size, 1))
	if size > h.smallRoom {
		ref, mapped, err := r.grow(request{size: minChunk, smallPaged: minChunk})
		if err != nil {
			return 0, err
		}
		h.smallNext, h.smallRoom = ref, mapped
	}
	h.smallNext += Ref(size)
	h.smallRoom -= size
	return h.smallNext - Ref(size), nil
}

// Annex maps zeroed bytes for a section's owner who has outgrown it. No undo takes them away, so the
// owner keeps the Ref without a note.
func (r *Region) Annex(size int) (Ref, error) {
	ref, _, err := r.grow(request{size: size, smallPaged: smallPagedSection})
	return ref, err
}

// Reserve makes room for Allocs whose Aligned sizes add up to size, so that they cannot fail.
// They will lie end to end. It may commit, so it comes before any change.
func (r *Region) Reserve(size int) error {
	h := &r.header.heap
	if size <= h.ready {
		return nil
	}
	Note(r, h)
	if r.OnDisk() {
		return r.backHeap(size)
	}
	err := r.growHeap(size)
	h.ready = h.room
	return err
}

func (r *Region) growHeap(size int) error {
	h := &r.header.heap
	smallPaged := max(smallPagedHeap-h.mapped, 0)
	least := max(size, minChunk)
	// Settling for the least at once would fill the chunk table with crumbs.
	for ask := max(2*size, h.mapped/4, least); ; ask = max(ask/2, least) {
		ref, mapped, err := r.grow(request{size: ask, smallPaged: smallPaged, onDisk: r.OnDisk()})
		if err == nil {
			h.next, h.room, h.ready = ref, mapped, 0
			h.mapped += mapped
		}
		if err == nil || ask == least {
			return err
		}
	}
}

// Aligned is the room that Alloc takes for size bytes.
func Aligned(size int) int { return (size + 7) &^ 7 }

// Alloc takes bytes from the room that Reserve made. They may hold what an undone change wrote.
func (r *Region) Alloc(size int) Ref {
	h := &r.header.heap
	size = Aligned(size)
	if size > h.ready {
		panic("region: Alloc without Reserve")
	}
	Note(r, h)
	ref := h.next
	h.next += Ref(size)
	h.room -= size
	h.ready -= size
	h.used += size
	return ref
}

// HeapUsed is the number of bytes that Alloc has handed out.
func (r *Region) HeapUsed() int { return r.header.heap.used }

// Bytes returns size bytes at ref.
func (r *Region) Bytes(ref Ref, size int) []byte {
	return r.chunks[ref>>offsetBits][ref.offset():][:size:size]
}

// UpTo is Bytes, but stops at the end of the chunk.
func (r *Region) UpTo(ref Ref, size int) []byte {
	rest := r.chunks[ref>>offsetBits][ref.offset():]
	return rest[:min(size, len(rest))]
}

// WillNeed asks the system to start reading the pages of up to size bytes at ref from the disk.
func (r *Region) WillNeed(ref Ref, size int) {
	before := ref.offset() % os.Getpagesize()
	adviseWillNeed(r.UpTo(ref-Ref(before), before+size))
}

func (ref Ref) offset() int { return int(ref & (1<<offsetBits - 1)) }
