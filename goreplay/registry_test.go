package goreplay

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
)

const bareStore = `{"store": {"capacity": 4, "fields": [{"size": 2, "item_size": 1, "frames": 2}]}}`

func open(t *testing.T) int64 {
	t.Helper()
	root, err := Open(bareStore, 0)
	regiontest.Check(t, err)
	t.Cleanup(func() { _, _ = Close(root) })
	return root
}

// table copies values outside Go's heap, where Python's are, and returns their args.
func table(t *testing.T, values ...[]byte) int64 {
	t.Helper()
	r := regiontest.New(t)
	words, err := region.Array[uintptr](r, 1+3*len(values))
	regiontest.Check(t, err)
	words[0] = uintptr(len(values))
	for i, value := range values {
		span, err := r.Section(len(value))
		regiontest.Check(t, err)
		size := uintptr(copy(span, value))
		copy(words[1+3*i:], []uintptr{uintptr(unsafe.Pointer(&span[0])), size, size})
	}
	return int64(uintptr(unsafe.Pointer(&words[0])))
}

func errorOf[T any](_ T, err error) error { return err }

func TestMisuseIsAValueError(t *testing.T) {
	closed, err := Open(bareStore, 0)
	regiontest.Check(t, err)
	bare := open(t)
	regiontest.Check(t, errorOf(Close(closed)))
	for name, err := range map[string]error{
		"an unknown root":      errorOf(Len(8)),
		"a closed root":        errorOf(State(closed)),
		"a store as a buffer":  errorOf(Mix(bare, 1)),
		"a store with no tree": errorOf(Masses(table(t), bare)),
		"a spec cut short":     errorOf(Open(`{"store":`, 0)),
		"an empty spec":        errorOf(Open(`{}`, 0)),
		"an impossible field":  errorOf(Open(strings.Replace(bareStore, `"frames": 2`, `"frames": 3`, 1), 0)),
		"a plan cut short":     errorOf(StartSave(bare, "{")),
		"an unknown job":       errorOf(Advance(table(t), -1, 0, 1)),
		"a shared bare store":  errorOf(Open(`{"files": {}}`, 0)),
	} {
		if !errors.Is(err, fault.ErrValue) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestAPanicBecomesAnError(t *testing.T) {
	root := open(t)
	for _, err := range []error{
		errorOf(Gather(table(t), root, 0, 0)),
		errorOf(Open(`{"store": {"capacity": 1, "pairs": [[0, 1]]}}`, 0)),
	} {
		if err == nil || !strings.Contains(err.Error(), "which is a bug") {
			t.Errorf("got %v", err)
		}
	}
	regiontest.Check(t, errorOf(Len(root)))
}

func TestANewRuntimeAttachesToTheSameRows(t *testing.T) {
	root := open(t)
	regiontest.Check(t, errorOf(Append(table(t, []byte{5, 6}), root, 0, false)))
	delete(registry, root)
	if again, err := Open(bareStore, root); again != root || err != nil {
		t.Fatalf("attached at %#x, not %#x: %v", again, root, err)
	}
	args := table(t, region.BytesOf([]int64{-1, 0}), []byte{9, 9, 9, 9})
	if err := errorOf(Gather(args, root, 0, 0)); err != nil || !bytes.Equal(spans(args)[1], []byte{0, 0, 5, 6}) {
		t.Errorf("gathered %v, %v", spans(args)[1], err)
	}
}

func TestCallsOnDifferentBuffersMayOverlap(t *testing.T) {
	var group sync.WaitGroup
	args := table(t, []byte{1, 2})
	for range 4 {
		group.Go(func() {
			for range 50 {
				root, err := Open(bareStore, 0)
				id, appendErr := Append(args, root, 0, false)
				if err = errors.Join(err, appendErr, errorOf(Close(root))); id != 0 || err != nil {
					t.Errorf("the first row got id %d, %v", id, err)
				}
			}
		})
	}
	group.Wait()
}
