// Package fault sorts the engine's errors into the kinds that callers tell apart.
package fault

import (
	"errors"
	"fmt"
	"syscall"
)

// The kinds. Test for one with errors.Is.
var (
	ErrValue  = errors.New("bad value")
	ErrIndex  = errors.New("bad index")
	ErrMemory = errors.New("out of memory")
	ErrWait   = errors.New("held back")
	// ErrCheckpoint is an ErrValue too.
	ErrCheckpoint = fmt.Errorf("unreadable checkpoint: %w", ErrValue)
)

type fault struct {
	kind    error
	message string
}

func (f fault) Error() string { return f.message }
func (f fault) Unwrap() error { return f.kind }

// Value reports an argument that makes no sense.
func Value(format string, args ...any) error { return fault{ErrValue, fmt.Sprintf(format, args...)} }

// Checkpoint reports a file that is damaged, cut short, too new, or no checkpoint at all.
func Checkpoint(format string, args ...any) error {
	return fault{ErrCheckpoint, fmt.Sprintf(format, args...)}
}

// Index reports a slot or id that holds no step.
func Index(format string, args ...any) error { return fault{ErrIndex, fmt.Sprintf(format, args...)} }

// Memory reports a mapping that the system refused.
func Memory(format string, args ...any) error { return fault{ErrMemory, fmt.Sprintf(format, args...)} }

// System reports a failure of the operating system, with its syscall.Errno as the kind. It returns
// nil if there was none.
func System(cause error, format string, args ...any) error {
	if cause == nil {
		return nil
	}
	var errno syscall.Errno
	if errors.As(cause, &errno) {
		cause = errno
	} else {
		errno = syscall.EIO
	}
	return fault{errno, fmt.Sprintf(format, args...) + ": " + cause.Error()}
}
