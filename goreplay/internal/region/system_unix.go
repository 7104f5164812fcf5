//go:build unix

package region

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// NeedsBacking reports whether it is a fault to touch a Gradual past what has been backed.
const NeedsBacking = false

func mmap(file int, start int64, size, access, flags int) ([]byte, error) {
	at, err := unix.MmapPtr(file, start, nil, uintptr(size), access, flags)
	if err != nil {
		if held := cushion.Swap(nil); held != nil {
			unmap(unsafe.Slice(held, cushionSize))
		}
		return nil, err
	}
	return unsafe.Slice((*byte)(at), size), nil
}

// Even making an error can need more address space for Go's bookkeeping, and Go ends the process if
// it gets none. So some is held while there is plenty, and given up when a mapping is refused.
var cushion atomic.Pointer[byte]

const cushionSize = 4 << 20

func holdCushion() {
	if cushion.Load() != nil {
		return
	}
	if space, err := reserve(cushionSize); err == nil && !cushion.CompareAndSwap(nil, &space[0]) {
		unmap(space)
	}
}

// Go ends the process when it has no mapping left for a thread or its heap, so regions leave some.
// Looking for them is slow, and one look serves for so many probes, each followed by up to two mappings.
const spareMappings, probesALook = 128, 32

var probesLeft atomic.Int64

// probe fails if the process has less address space left than this, or too few mappings.
func probe(size int) error {
	space, err := reserve(size)
	if err == nil {
		unmap(space)
		holdCushion()
	}
	// Linux gives one error code for a lack of either, so a refusal needs a look too.
	if err != nil || probesLeft.Add(-1) < 0 {
		if err := checkSpareMappings(); err != nil {
			probesLeft.Store(0)
			return err
		}
		probesLeft.Store(probesALook - 1)
	}
	return err
}

// checkSpareMappings makes them for a moment, by giving every other page of one mapping other rights.
func checkSpareMappings() error {
	page := unix.Getpagesize()
	pages, err := reserve((spareMappings + 1) * page)
	if err != nil {
		return errors.New("this process has used up its address space, or the mappings that vm.max_map_count allows")
	}
	defer unmap(pages)
	for at := page; at < len(pages); at += 2 * page {
		if unix.Mprotect(pages[at:at+page], unix.PROT_READ) != nil {
			return errors.New("this process has nearly all the memory mappings that vm.max_map_count allows, " +
				"and each buffer or container takes some. Keep all steps in one, or raise the limit with sysctl")
		}
	}
	return nil
}

func reserve(size int) ([]byte, error) {
	return mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

func mapPrivate(size int) ([]byte, error) {
	return mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
}

// charge has nothing to do, since the system finds memory for a page when it is first written.
func charge([]byte) error { return nil }

func mapFile(file int, start int64, size int) ([]byte, error) {
	chunk, err := mmap(file, start, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		// A child maps the files for itself, and could never unmap what it had inherited.
		keepFromChildren(chunk)
	}
	return chunk, err
}

func unmap(chunk []byte) {
	// Unmapping a whole mapping of our own has no failure that a caller could act on.
	_ = unix.MunmapPtr(unsafe.Pointer(&chunk[0]), uintptr(len(chunk)))
}

func truncate(file int, size int64) error { return unix.Ftruncate(file, size) }

// claim gets disk blocks for a part of a file.
func claim(file int, start, size int64) error {
	err := allocate(file, start, size)
	if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return writeZeros(file, start, size)
}

func writeZeros(file int, start, size int64) error {
	zeros := make([]byte, min(size, 1<<20))
	for end := start + size; start < end; {
		written, err := unix.Pwrite(file, zeros[:min(end-start, int64(len(zeros)))], start)
		if err != nil {
			return err
		}
		start += int64(written)
	}
	return unix.Fsync(file) // a network file system finds that it is full only now
}
