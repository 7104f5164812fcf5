package region

import (
	"cmp"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"goreplay/goreplay/internal/fault"
)

const (
	hugePage = 2 << 20
	// Address space that a region never takes. Batches need some, and Go ends the process when it
	// has none for a thread or for its heap.
	headroom = 256 << 20
)

type chunkEntry struct {
	start  int64 // its address in a private region, and its place in its file in a shared one
	size   int
	onDisk bool
}

// grow adds a chunk of at least size bytes, with huge pages after the first smallPaged of them.
// No undo takes a chunk away again.
func (r *Region) grow(size, smallPaged int, onDisk bool) (ref Ref, mapped int, err error) {
	if size >= 1<<offsetBits || r.header.chunkCount == maxChunks {
		return 0, 0, fault.Memory("cannot map %d more bytes: the buffer would be too large", size)
	}
	unit := unix.Getpagesize()
	if size > hugePage {
		unit = hugePage
	}
	entry := chunkEntry{size: (size + unit - 1) / unit * unit, onDisk: onDisk}
	if r.files != nil {
		entry.start = r.fileEnd(onDisk)
	}
	chunk, err := r.mapNew(&entry, smallPaged)
	if err != nil {
		return 0, 0, err
	}
	return r.publish(entry, chunk), len(chunk), nil
}

func (r *Region) mapNew(entry *chunkEntry, smallPaged int) ([]byte, error) {
	if r.files != nil && !entry.onDisk {
		if err := unix.Ftruncate(r.files.Memory, entry.start+int64(entry.size)); err != nil {
			return nil, fault.Memory("cannot get %d more bytes of shared memory: %v", entry.size, err)
		}
	}
	chunk, err := r.mapChunk(*entry)
	if err != nil {
		return nil, err
	}
	if r.files == nil {
		entry.start = int64(address(chunk))
	}
	if skip := smallPaged / hugePage * hugePage; len(chunk)-skip >= hugePage && !entry.onDisk {
		adviseHugePages(chunk[skip:])
	}
	return chunk, nil
}

func (r *Region) mapChunk(entry chunkEntry) ([]byte, error) {
	size := uintptr(entry.size)
	probe, err := unix.MmapPtr(-1, 0, nil, size+headroom, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fault.Memory("cannot map %d more bytes and leave %d of address space: %v", size, headroom, err)
	}
	unmap(unsafe.Slice((*byte)(probe), size+headroom))
	file, flags := -1, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE
	if r.files != nil {
		file, flags = r.files.holding(entry), unix.MAP_SHARED
	}
	start, err := unix.MmapPtr(file, entry.start, nil, size, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return nil, fault.Memory("cannot map %d more bytes: %v", size, err)
	}
	chunk := unsafe.Slice((*byte)(start), size)
	if r.files != nil {
		// A child maps the files for itself, and could never unmap what it had inherited.
		keepFromChildren(chunk)
	}
	return chunk, nil
}

// publish enters a chunk in the table, whole or not at all.
func (r *Region) publish(entry chunkEntry, chunk []byte) Ref {
	r.header.chunks[len(r.chunks)] = entry
	ref := r.view(chunk)
	atomic.StoreInt64(&r.header.chunkCount, int64(len(r.chunks)))
	return ref
}

func (r *Region) view(chunk []byte) Ref {
	ref := Ref(len(r.chunks)) << offsetBits
	r.chunks = append(r.chunks, chunk)
	r.byAddress = append(r.byAddress, ref)
	slices.SortFunc(r.byAddress, func(a, b Ref) int { return cmp.Compare(r.chunkAddress(a), r.chunkAddress(b)) })
	return ref
}

// locate is the reverse of Bytes, in a shared region.
func (r *Region) locate(at uintptr) Ref {
	candidates := r.byAddress
	for len(candidates) > 1 {
		if half := len(candidates) / 2; at < r.chunkAddress(candidates[half]) {
			candidates = candidates[:half]
		} else {
			candidates = candidates[half:]
		}
	}
	offset := at - r.chunkAddress(candidates[0])
	if offset >= uintptr(len(r.chunks[candidates[0]>>offsetBits])) {
		panic("region: Note of memory outside the region")
	}
	return candidates[0] + Ref(offset)
}

func (r *Region) chunkAddress(ref Ref) uintptr { return address(r.chunks[ref>>offsetBits]) }

func address(bytes []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(bytes))) }

func unmap(chunk []byte) {
	// Unmapping a whole mapping of our own has no failure that a caller could act on.
	_ = unix.MunmapPtr(unsafe.Pointer(&chunk[0]), uintptr(len(chunk)))
}
