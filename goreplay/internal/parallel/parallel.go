// Package parallel spreads a loop over the cores that happen to be free.
//
// Helpers join if they get a core in time, and whoever needs the result does what is left. So a
// trainer that is using every core loses little: it waits only for items that a helper has begun.
package parallel

import (
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// MaxWorkers is about where a copy runs out of memory bandwidth.
const MaxWorkers = 4

// At the start, GOMAXPROCS follows the CPU quota and the environment.
var cores = runtime.GOMAXPROCS(0)

// A thread that calls into Go needs one of the scheduler's processors. If the workers held them
// all, it would wait for a whole job even to add one step. So there are some to spare.
var processors = min(cores, MaxWorkers) + 4

func init() { runtime.GOMAXPROCS(processors) }

// StartThreads starts now the threads that Go will want. Go would start them as it needs them, and
// end the process if one were refused then.
func StartThreads() {
	// A thread that has given up its processor cannot be reused until it has gone to sleep.
	threads := processors + 2 + min(cores, MaxWorkers) - 1 // each of the crew sleeps on its own
	var started, ended sync.WaitGroup
	started.Add(threads)
	for range threads {
		ended.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		})
	}
	ended.Wait()
	// Waking those makes Go ask for a few more. This call stops the world, and so waits for them.
	runtime.ReadMemStats(new(runtime.MemStats))
}

// Workers returns how many should share so many bytes of copying.
func Workers(bytes int) int {
	const worthAHelper = 1 << 20 // it takes some tens of microseconds to wake
	return min(1+bytes/worthAHelper, MaxWorkers, cores)
}

// Job is a loop over items. Its exported fields are set before Start or Queue, and it runs once.
type Job struct {
	Count int // at least 1
	Do    func(worker, item int)
	Then  func() // if set, the worker that does the last item calls it, before the job counts as done

	places     atomic.Int64 // for helpers of the crew
	next, done atomic.Int64
	failure    atomic.Pointer[any]
	over       atomic.Bool
	finished   chan struct{}
}

// Start asks for so many helpers, as workers 1 and up. It is for a job that the caller works on too,
// since none may come.
func (j *Job) Start(helpers int) {
	if j.finished = make(chan struct{}); helpers > 0 {
		post(j, helpers)
	}
}

// Queue is Start for a job that must go on by itself. If after is not nil, its helpers wait for that
// job first, so that a queue of jobs takes no more cores than one does.
func (j *Job) Queue(helpers int, after *Job) {
	j.finished = make(chan struct{})
	for worker := 1; worker <= helpers; worker++ {
		go func() {
			if after != nil {
				<-after.finished
			}
			j.work(worker, &j.over)
		}()
	}
	// The scheduler holds a processor's newest goroutine back from thieves, in case its maker is
	// about to block. This one takes that place.
	go func() {}()
}

// Done reports whether Finish would return at once.
func (j *Job) Done() bool { return j.over.Load() }

// Finish does the items that nobody has begun, and waits for the others. It returns what any worker
// panicked with. No two goroutines may be the same worker at once.
func (j *Job) Finish(worker int) (failure any) {
	j.work(worker, &j.over)
	// A helper's last item is usually done sooner than a sleeper could be woken.
	for spin := 0; spin < 1<<16 && !j.Done(); spin++ {
		continue
	}
	if !j.Done() {
		<-j.finished
	}
	if cause := j.failure.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Await returns once Do has set a flag. Until then the caller does items too, as worker 0, and it
// gets any worker's panic.
func (j *Job) Await(ready *atomic.Bool) {
	if j.work(0, ready); !ready.Load() {
		if failure := j.Finish(0); failure != nil {
			panic(failure)
		}
	}
}

// Run calls do for each item below count, and returns when all calls have. Worker 0 is the caller,
// which also gets any worker's panic.
func Run(workers, count int, do func(worker, item int)) {
	if count == 0 {
		return
	}
	j := &Job{Count: count, Do: do}
	j.Start(workers - 1)
	if failure := j.Finish(0); failure != nil {
		panic(failure)
	}
}

// work does items until none is left, or there has been enough.
func (j *Job) work(worker int, enough *atomic.Bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	for !enough.Load() {
		item := int(j.next.Add(1)) - 1
		if item >= j.Count {
			return
		}
		j.try(worker, item)
		if int(j.done.Add(1)) == j.Count {
			if j.Then != nil {
				j.Then()
			}
			posted.CompareAndSwap(j, nil)
			j.over.Store(true)
			close(j.finished)
		}
	}
}

func (j *Job) try(worker, item int) {
	defer func() {
		if cause := recover(); cause != nil {
			j.failure.Store(new(cause))
		}
	}()
	j.Do(worker, item)
}
