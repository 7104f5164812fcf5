package region

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/windows"
)

// NeedsBacking reports whether it is a fault to touch a Gradual past what has been backed.
const NeedsBacking = true

// probe fails if the process has less address space left than this.
func probe(size int) error {
	space, err := mapPrivate(size)
	if err == nil {
		unmap(space)
	}
	return err
}

// mapPrivate only reserves addresses, which counts against no limit.
func mapPrivate(size int) ([]byte, error) {
	at, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, at)), size), nil
}

// charge commits reserved pages, in Windows' sense of the word. They still take no physical memory
// until they are written. Pages that were committed before keep their content.
func charge(part []byte) error {
	// Holding the headroom meanwhile shows that it is left afterwards, for batches and for Go itself.
	spare, err := windows.VirtualAlloc(0, headroom, windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return err
	}
	defer release(spare)
	_, err = windows.VirtualAlloc(address(part), uintptr(len(part)), windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err
}

func unmap(chunk []byte) { release(address(chunk)) }

func release(start uintptr) {
	// Releasing a whole allocation of our own has no failure that a caller could act on.
	_ = windows.VirtualFree(start, 0, windows.MEM_RELEASE)
}

// Large pages need a privilege that users lack.
func adviseHugePages([]byte) {}

// A region cannot lie in Files here.
func mapFile(int, int64, int) ([]byte, error) { return nil, errors.ErrUnsupported }
func truncate(int, int64) error               { return errors.ErrUnsupported }
func claim(int, int64, int64) error           { return errors.ErrUnsupported }
func adviseWillNeed([]byte)                   {}
func discard([]byte)                          {}
func deallocate(int, int64, int64)            {}
