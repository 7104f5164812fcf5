//go:build !linux

package parallel

import (
	"sync"
	"sync/atomic"
)

// These systems have no public futex that Go can call, so here the scheduler wakes the crew.
var changed = sync.NewCond(new(sync.Mutex))

func sleep(word *uint32, value uint32) {
	changed.L.Lock()
	defer changed.L.Unlock()
	if atomic.LoadUint32(word) == value {
		changed.Wait()
	}
}

func wake(_ *uint32, sleepers int) {
	changed.L.Lock()
	defer changed.L.Unlock()
	for range sleepers {
		changed.Signal()
	}
}
