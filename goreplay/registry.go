package goreplay

import (
	"encoding/json"
	"fmt"
	"sync"
	"unsafe"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/sampler"
	"goreplay/goreplay/internal/store"
)

type engine struct {
	region   *region.Region
	store    *store.Store
	buffer   *replay.Buffer // nil for a bare store
	outputs  []store.Output
	distinct sampler.Distinct
}

var (
	registryLock sync.RWMutex
	registry     = map[int64]*engine{}
)

// Open creates a buffer if root is 0, and otherwise attaches to one made with the same spec.
// The spec is JSON: {"store": store.Spec} or {"replay": replay.Spec}. Open returns the root.
func Open(spec string, root int64) (_ int64, err error) {
	defer recoverInto(&err)
	var specs struct {
		Store  store.Spec   `json:"store"`
		Replay *replay.Spec `json:"replay"`
	}
	if err := json.Unmarshal([]byte(spec), &specs); err != nil {
		return 0, fault.Value("cannot read the buffer's description: %v", err)
	}
	e := &engine{}
	if root != 0 {
		e.region = region.Attach(uintptr(root))
	} else if e.region, err = region.Create(); err != nil {
		return 0, err
	}
	if specs.Replay == nil {
		e.store, err = store.New(e.region, specs.Store)
	} else if e.buffer, err = replay.New(e.region, *specs.Replay); err == nil {
		e.store = e.buffer.Store
	}
	if err != nil {
		if root == 0 {
			e.region.Close()
		}
		return 0, err
	}
	root = int64(e.region.Root())
	registryLock.Lock()
	defer registryLock.Unlock()
	registry[root] = e
	return root, nil
}

// Close unmaps a buffer of this process, whether or not this runtime has attached to it.
func Close(root int64) (_ int64, err error) {
	defer recoverInto(&err)
	registryLock.Lock()
	delete(registry, root)
	registryLock.Unlock()
	region.Attach(uintptr(root)).Close()
	return 0, nil
}

func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("goreplay failed inside its engine, which is a bug: %v", cause)
	}
}

// What a function needs of its engine. They are checked first because, under Python's
// faulthandler, a nil dereference ends the process before it can be recovered.
type need int

const (
	anyStore need = iota
	prioritizedStore
	replayBuffer
)

func with[T any](root int64, needs need, run func(*engine) (T, error)) (result T, err error) {
	defer recoverInto(&err)
	registryLock.RLock()
	e := registry[root]
	registryLock.RUnlock()
	if e == nil {
		return result, fault.Value("no buffer is open at %#x", root)
	}
	if needs == prioritizedStore && e.store.Tree == nil || needs == replayBuffer && e.buffer == nil {
		return result, fault.Value("the buffer at %#x is not of the kind that this call needs", root)
	}
	return run(e)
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
