package goreplay

import (
	"errors"
	"sync"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/store"
)

// Jobs have numbers of their own, since they outlive the buffer's lock and may outlive the buffer.
var (
	copyJobsLock sync.Mutex
	copyJobs           = map[int64]*store.Job{}
	lastCopy     int64 = lackedRoom
)

const lackedRoom = 1

func lackOfRoom(err error) (int64, error) {
	if err != nil && errors.Is(err, store.ErrRoom) {
		return lackedRoom, nil
	}
	return 0, err
}

// picked returns 0 if the outputs are filled, and 1 in place of store.ErrRoom. Any other number is
// that of a job, which needs one call of Wait.
func picked(job *store.Job, err error) (int64, error) {
	if job == nil {
		return lackOfRoom(err)
	}
	copyJobsLock.Lock()
	defer copyJobsLock.Unlock()
	lastCopy++
	copyJobs[lastCopy] = job
	return lastCopy, nil
}

// Done reports whether Wait would return at once.
func Done(job int64) (bool, error) {
	copyJobsLock.Lock()
	defer copyJobsLock.Unlock()
	return copyJobs[job] == nil || copyJobs[job].Done(), nil
}

// Wait is store.Job.Wait, and takes no lock. It returns false in place of store.ErrRevoked.
func Wait(job int64) (_ bool, err error) {
	defer recoverInto(&err)
	copyJobsLock.Lock()
	found := copyJobs[job]
	delete(copyJobs, job)
	copyJobsLock.Unlock()
	if found == nil {
		return false, fault.Value("there is no job %d", job)
	}
	return found.Wait() == nil, nil
}
