package goreplay

import (
	"sync"

	"goreplay/goreplay/internal/checkpoint"
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/safetensors"
)

// A job is a save or a load. The functions here take the checkpoint as the descriptor of a file or,
// if that is -1, as spans that follow each other.
type job struct {
	*checkpoint.Job
	medium   *medium
	engine   *engine // nil when a buffer that has no region yet is saved
	root     int64
	revision int64
}

var (
	jobsLock sync.Mutex
	jobs     = map[int64]*job{}
	lastJob  int64
)

func (j *job) register() int64 {
	if j.engine != nil {
		j.revision = j.engine.revision
	}
	jobsLock.Lock()
	defer jobsLock.Unlock()
	lastJob++
	jobs[lastJob] = j
	return lastJob
}

func findJob(number int64) (*job, error) {
	jobsLock.Lock()
	defer jobsLock.Unlock()
	if j := jobs[number]; j != nil {
		return j, nil
	}
	return nil, fault.Value("there is no job %d", number)
}

func (e *engine) subject() checkpoint.Subject {
	return checkpoint.Subject{Region: e.region, Store: e.store, Buffer: e.buffer, Records: e.records}
}

// StartSave returns the number of a job that writes a buffer or, if root is 0, only a description.
// The plan is a checkpoint.Plan, as JSON.
func StartSave(root int64, plan string) (_ int64, err error) {
	defer recoverInto(&err)
	decoded, err := decode[checkpoint.Plan](plan, "the checkpoint's plan")
	if err != nil {
		return 0, err
	}
	start := func(e *engine) (_ int64, err error) {
		j := &job{medium: &medium{}, root: root}
		if j.Job, err = checkpoint.Save(j.medium, e.subject(), decoded); err != nil {
			return 0, err
		}
		if root != 0 {
			j.engine = e
		}
		return j.register(), nil
	}
	if root == 0 {
		return start(&engine{})
	}
	return with(root, anything, start)
}

// Description checks the header of a checkpoint of this size, and returns its plan's description.
func Description(args int64, file int, size int64) (_ string, err error) {
	defer recoverInto(&err)
	reader, err := safetensors.NewReader(&medium{file: file, pieces: spans(args)}, size)
	if err != nil {
		return "", err
	}
	return reader.Metadata[checkpoint.DescriptionKey], nil
}

// StartLoad returns the number of a job that fills a new buffer from a checkpoint of this size. The
// buffer has the capacity of the saved one, unless it is enlarged.
func StartLoad(args int64, file int, size, root int64, enlarged bool) (int64, error) {
	return with(root, anything, func(e *engine) (int64, error) {
		j := &job{medium: &medium{file: file, pieces: spans(args)}, engine: e, root: root}
		defer j.medium.use(-1, nil)
		reader, err := safetensors.NewReader(j.medium, size)
		if err != nil {
			return 0, err
		}
		subject := e.subject()
		subject.Enlarged = enlarged
		if j.Job, err = checkpoint.Load(reader, subject); err != nil {
			return 0, err
		}
		return j.register(), nil
	})
}

// JobSize returns the size of a job's checkpoint.
func JobSize(number int64) (int64, error) {
	j, err := findJob(number)
	if err != nil {
		return 0, err
	}
	return j.Size(), nil
}

// Advance is checkpoint.Job.Advance.
func Advance(args int64, file int, number, bytes int64) (_ int64, err error) {
	defer recoverInto(&err)
	j, err := findJob(number)
	if err != nil {
		return 0, err
	}
	j.medium.use(file, spans(args))
	defer j.medium.use(-1, nil)
	if j.engine == nil {
		return j.Advance(bytes)
	}
	// The buffer's lock keeps other threads out, but not a finalizer on this one.
	registryLock.RLock()
	open := registry[j.root] == j.engine
	registryLock.RUnlock()
	if !open || j.engine.revision != j.revision {
		return 0, fault.Value("the buffer was changed or closed while it was being saved")
	}
	return with(j.root, anything, func(*engine) (int64, error) { return j.Advance(bytes) })
}

// EndJob forgets a job, complete or not.
func EndJob(number int64) (int64, error) {
	jobsLock.Lock()
	defer jobsLock.Unlock()
	if j := jobs[number]; j != nil {
		j.End()
	}
	delete(jobs, number)
	return 0, nil
}
