package region

import (
	"errors"

	"golang.org/x/sys/unix"
)

func adviseHugePages(chunk []byte) {
	// A kernel without huge pages refuses, and small pages serve.
	_ = unix.Madvise(chunk, unix.MADV_HUGEPAGE)
}

func adviseWillNeed(pages []byte) {
	// If this fails, the pages are read when they are touched.
	_ = unix.Madvise(pages, unix.MADV_WILLNEED)
}

// discard frees the memory behind whole pages of a file's mapping, which then read as zeros.
func discard(pages []byte) {
	// If this fails, the memory stays until the file goes.
	_ = unix.Madvise(pages, unix.MADV_REMOVE)
}

func keepFromChildren(chunk []byte) {
	// If this fails, a child keeps the memory until it exits.
	_ = unix.Madvise(chunk, unix.MADV_DONTFORK)
}

// allocate claims disk blocks for a part of a file, or returns errors.ErrUnsupported.
func allocate(file int, start, size int64) error {
	for {
		if err := unix.Fallocate(file, 0, start, size); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func deallocate(file int, start, size int64) {
	// If this fails, the blocks stay claimed until the file goes.
	_ = unix.Fallocate(file, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, size)
}
