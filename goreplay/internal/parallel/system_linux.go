package parallel

import (
	"syscall"
	"unsafe"
)

const futexWait, futexWake = 128, 129 // within one process

// sleep waits for wake, unless the word has changed from this value. It may return sooner.
func sleep(word *uint32, value uint32) {
	_, _, _ = syscall.Syscall6(syscall.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), 0, 0, 0)
}

// wake ends at least so many sleeps, if there are any. It comes after a change to the word.
func wake(word *uint32, sleepers int) {
	_, _, _ = syscall.RawSyscall(syscall.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, uintptr(sleepers))
}
