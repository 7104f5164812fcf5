package region

import "golang.org/x/sys/unix"

func adviseHugePages(chunk []byte) {
	// A kernel without huge pages refuses, and small pages serve.
	_ = unix.Madvise(chunk, unix.MADV_HUGEPAGE)
}
