package region

import (
	"cmp"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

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

// A request describes a new chunk.
type request struct {
	size       int // at least
	smallPaged int // huge pages start after so many bytes
	onDisk     bool
	gradual    bool // its user backs it, part by part
}

// grow adds a chunk. No undo takes it away again.
func (r *Region) grow(asked request) (ref Ref, mapped int, err error) {
	size, onDisk := asked.size, asked.onDisk
	if size >= 1<<offsetBits || r.header.chunkCount == maxChunks {
		return 0, 0, fault.Memory("cannot map %d more bytes: the buffer would be too large", size)
	}
	unit := os.Getpagesize()
	if size > hugePage {
		unit = hugePage
	}
	entry := chunkEntry{size: (size + unit - 1) / unit * unit, onDisk: onDisk}
	if r.files != nil {
		entry.start = r.fileEnd(onDisk)
	}
	chunk, err := r.mapNew(&entry, asked)
	if err != nil {
		return 0, 0, err
	}
	return r.publish(entry, chunk), len(chunk), nil
}

func (r *Region) mapNew(entry *chunkEntry, asked request) ([]byte, error) {
	if r.files != nil && !entry.onDisk {
		if err := truncate(r.files.Memory, entry.start+int64(entry.size)); err != nil {
			return nil, fault.Memory("cannot get %d more bytes of shared memory: %v", entry.size, err)
		}
	}
	chunk, err := r.mapChunk(*entry)
	if err != nil {
		return nil, err
	}
	if !asked.gradual {
		if err := Back(chunk); err != nil {
			unmap(chunk)
			return nil, err
		}
	}
	if r.files == nil {
		entry.start = int64(address(chunk))
	}
	// The end that was rounded up gets none either, or all of its last huge page would be resident.
	if from, to := asked.smallPaged/hugePage*hugePage, asked.size/hugePage*hugePage; from < to && !entry.onDisk {
		adviseHugePages(chunk[from:to])
	}
	return chunk, nil
}

func (r *Region) mapChunk(entry chunkEntry) ([]byte, error) {
	if err := probe(entry.size + headroom); err != nil {
		return nil, fault.Memory("cannot map %d more bytes and leave %d of address space: %v", entry.size, headroom, err)
	}
	var chunk []byte
	var err error
	if r.files == nil {
		chunk, err = mapPrivate(entry.size)
	} else {
		chunk, err = mapFile(r.files.holding(entry), entry.start, entry.size)
	}
	if err != nil {
		return nil, fault.Memory("cannot map %d more bytes: %v", entry.size, err)
	}
	return chunk, nil
}

// Back makes a part of a chunk safe to touch. Only a gradual section needs it from its user.
func Back(part []byte) error {
	if err := charge(part); err != nil {
		return fault.Memory("cannot get %d more bytes of memory: %v", len(part), err)
	}
	return nil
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
