package parallel

import "sync/atomic"

// A new goroutine makes the scheduler wake one thread after another, which takes a tenth of the time
// of a small batch. So a crew of helpers sleeps outside the scheduler, and a job wakes only those it wants.

var (
	posted atomic.Pointer[Job] // the newest job. An older one does without the helpers that it still lacks.
	hired  atomic.Int64
	rings  uint32 // how often the crew has been called
)

func post(j *Job, helpers int) {
	j.places.Store(int64(helpers))
	posted.Store(j)
	for crew := hired.Load(); crew < int64(helpers); crew = hired.Load() {
		if hired.CompareAndSwap(crew, crew+1) {
			go help()
			go func() {}() // as in Queue
		}
	}
	atomic.AddUint32(&rings, 1)
	wake(&rings, helpers)
}

func help() {
	for {
		heard := atomic.LoadUint32(&rings)
		if j := posted.Load(); j != nil {
			if left := j.places.Add(-1); left >= 0 {
				j.work(int(left)+1, &j.over)
			}
		}
		sleep(&rings, heard)
	}
}
