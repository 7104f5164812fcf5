package goreplay

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"unsafe"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/parallel"
	"goreplay/goreplay/internal/records"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

type engine struct {
	region   *region.Region
	store    *store.Store   // nil for a table of records alone
	records  *records.Table // nil for a replay buffer
	buffer   *replay.Buffer // nil for a bare store
	outputs  []store.Output
	errors   []float64
	revision int64 // counts the calls that may have changed the content
}

var (
	registryLock sync.RWMutex
	registry     = map[int64]*engine{}
)

// TakeResources takes now the threads and the heap that Go will want, since it would end the process
// if it were refused them later.
func TakeResources() (int64, error) {
	parallel.StartThreads()
	// The heap starts at a random place in 64 MB of addresses, perhaps near their end. Go keeps the
	// addresses that it has once had, and these pages are never touched, so they take no memory.
	runtime.KeepAlive(make([]byte, 32<<20))
	runtime.GC() // or Go would let twice as much garbage gather
	return 0, nil
}

type specs struct {
	Store   *store.Spec   `json:"store"`
	Records records.Spec  `json:"records"`
	Replay  *replay.Spec  `json:"replay"`
	Files   *region.Files `json:"files"`
	Join    bool          `json:"join"`
}

func (s *specs) region(root int64) (*region.Region, error) {
	switch {
	case s.Files != nil && (s.Replay == nil || root != 0):
		return nil, fault.Value("only a replay buffer can be shared, and only by its files")
	case root != 0:
		return region.Attach(uintptr(root)), nil
	case s.Files != nil && s.Join:
		return region.Join(s.Files)
	}
	return region.Create(s.Files)
}

func (e *engine) build(s specs) (err error) {
	switch {
	case s.Replay != nil:
		if e.buffer, err = replay.New(e.region, *s.Replay); err == nil {
			e.store = e.buffer.Store
		}
		return err
	case s.Store != nil:
		e.store, err = store.New(e.region, *s.Store)
	case s.Records.Frames == 0:
		err = fault.Value("the buffer's description names no kind of buffer")
	}
	if err == nil {
		e.records, err = records.New(e.region, s.Records)
	}
	return err
}

// Open creates a buffer if root is 0, and otherwise attaches to one made with the same spec.
// The spec is JSON: {"replay": replay.Spec}, or {"records": records.Spec}, which may have a
// {"store": store.Spec} beside it. With "files" a replay buffer is created in those, or with "join"
// as well is found in them. Open returns the root.
func Open(spec string, root int64) (_ int64, err error) {
	defer recoverInto(&err)
	specs, err := decode[specs](spec, "the buffer's description")
	if err != nil {
		return 0, err
	}
	e := &engine{}
	if e.region, err = specs.region(root); err != nil {
		return 0, err
	}
	if err = e.build(specs); err != nil {
		if root == 0 {
			e.region.Close()
		}
		return 0, err
	}
	return register(e), nil
}

func register(e *engine) (root int64) {
	root = int64(e.region.Root())
	registryLock.Lock()
	defer registryLock.Unlock()
	registry[root] = e
	return root
}

// Close unmaps a buffer of this process. A private one need not be attached to this runtime.
func Close(root int64) (_ int64, err error) {
	defer recoverInto(&err)
	registryLock.Lock()
	e := registry[root]
	delete(registry, root)
	registryLock.Unlock()
	if e == nil {
		region.Attach(uintptr(root)).Close()
		return 0, nil
	}
	if e.store != nil {
		e.store.FinishJobs()
	}
	if e.buffer != nil {
		e.buffer.Close()
	}
	e.region.Close()
	return 0, nil
}

func recoverInto(err *error) {
	cause := recover()
	if cause == nil {
		return
	}
	if failure, ok := cause.(error); ok && errors.Is(failure, fault.ErrMemory) {
		*err = failure
	} else if _, ok := cause.(interface{ Addr() uintptr }); ok {
		*err = fault.System(syscall.EIO, "cannot reach a page of the buffer, whose disk may be full or failing")
	} else {
		*err = fmt.Errorf("goreplay failed inside its engine, which is a bug: %v", cause)
	}
}

// What a function needs of its engine. They are checked first because, under Python's
// faulthandler, a nil dereference ends the process before it can be recovered.
type need int

const (
	anything need = iota
	anyStore
	recordTable
	prioritizedStore
	replayBuffer
)

func (e *engine) has(needs need) bool {
	switch needs {
	case anyStore:
		return e.store != nil
	case prioritizedStore:
		return e.store != nil && e.store.Priorities != nil
	case replayBuffer:
		return e.buffer != nil
	case recordTable:
		return e.records != nil
	}
	return true
}

func with[T any](root int64, needs need, run func(*engine) (T, error)) (result T, err error) {
	defer recoverInto(&err)
	registryLock.RLock()
	e := registry[root]
	registryLock.RUnlock()
	if e == nil {
		return result, fault.Value("no buffer is open at %#x", root)
	}
	if !e.has(needs) {
		return result, fault.Value("the buffer at %#x is not of the kind that this call needs", root)
	}
	defer e.region.DropScratch()
	if !e.region.Shared() {
		return run(e)
	}
	// A panic skips the commit, so the next call undoes what this one has done.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	if err := e.buffer.Begin(); err != nil {
		return result, err
	}
	result, err = run(e)
	e.region.Commit()
	return result, err
}

// change is with, for a function that changes the content.
func change[T any](root int64, needs need, run func(*engine) (T, error)) (T, error) {
	return with(root, needs, func(e *engine) (T, error) {
		e.revision++
		return run(e)
	})
}

// spans views the table at args: a count, then that many spans, each laid out as a Go slice.
func spans(args int64) [][]byte {
	count := (*int)(unsafe.Add(nil, args))
	return unsafe.Slice((*[]byte)(unsafe.Add(nil, args+8)), *count)
}

func ints(span []byte) []int64      { return region.SliceOf[int64](span) }
func floats(span []byte) []float64  { return region.SliceOf[float64](span) }
func singles(span []byte) []float32 { return region.SliceOf[float32](span) }
func bools(span []byte) []bool      { return region.SliceOf[bool](span) }

func decode[T any](text, what string) (decoded T, _ error) {
	if err := json.Unmarshal([]byte(text), &decoded); err != nil {
		return decoded, fault.Value("cannot read %s: %v", what, err)
	}
	return decoded, nil
}
