// Package fault sorts the engine's errors into the kinds that callers tell apart.
package fault

import (
	"errors"
	"fmt"
)

// The kinds. Test for one with errors.Is.
var (
	ErrValue  = errors.New("bad value")
	ErrIndex  = errors.New("bad index")
	ErrMemory = errors.New("out of memory")
)

type fault struct {
	kind    error
	message string
}

func (f fault) Error() string { return f.message }
func (f fault) Unwrap() error { return f.kind }

// Value reports an argument that makes no sense.
func Value(format string, args ...any) error { return fault{ErrValue, fmt.Sprintf(format, args...)} }

// Index reports a slot or id that holds no step.
func Index(format string, args ...any) error { return fault{ErrIndex, fmt.Sprintf(format, args...)} }

// Memory reports a mapping that the system refused.
func Memory(format string, args ...any) error { return fault{ErrMemory, fmt.Sprintf(format, args...)} }
