// Package parallel spreads a loop over the cores that happen to be free.
//
// The caller starts at once, and helpers join if they get a core in time. So a trainer that is
// using every core loses little: the caller waits only for items that a helper has begun.
package parallel

import (
	"runtime"
	"runtime/debug"
	"sync/atomic"
)

// MaxWorkers is about where a copy runs out of memory bandwidth.
const MaxWorkers = 4

// Workers returns how many should share so many bytes of copying. GOMAXPROCS follows the CPU quota.
func Workers(bytes int) int {
	const worthAHelper = 1 << 20 // it takes some tens of microseconds to wake
	if bytes < worthAHelper {
		return 1
	}
	return min(1+bytes/worthAHelper, MaxWorkers, runtime.GOMAXPROCS(0))
}

type job struct {
	count      int64
	do         func(worker, item int)
	next, done atomic.Int64
	failure    atomic.Pointer[any]
	finished   chan struct{}
}

// Run calls do for each item below count, and returns when all calls have. Worker 0 is the caller,
// which also gets any worker's panic.
func Run(workers, count int, do func(worker, item int)) {
	j := &job{count: int64(count), do: do, finished: make(chan struct{})}
	for worker := 1; worker < workers; worker++ {
		go func() {
			debug.SetPanicOnFault(true)
			j.work(worker)
		}()
	}
	if workers > 1 {
		// The scheduler holds a processor's newest goroutine back from thieves, in case its maker is
		// about to block. This one takes that place.
		go func() {}()
	}
	j.work(0)
	// A helper's last item is usually done sooner than a sleeper could be woken.
	for spin := 0; spin < 1<<16 && j.done.Load() < j.count; spin++ {
		continue
	}
	if j.done.Load() < j.count {
		<-j.finished
	}
	if cause := j.failure.Load(); cause != nil {
		panic(*cause)
	}
}

func (j *job) work(worker int) {
	for item := j.next.Add(1) - 1; item < j.count; item = j.next.Add(1) - 1 {
		j.try(worker, int(item))
		if j.done.Add(1) == j.count {
			close(j.finished)
		}
	}
}

func (j *job) try(worker, item int) {
	defer func() {
		if cause := recover(); cause != nil {
			j.failure.Store(new(cause))
		}
	}()
	j.do(worker, item)
}
