package region

import "unsafe"

// As views the start of bytes as a T, which must hold no pointers.
func As[T any](bytes []byte) *T {
	var zero T
	_ = bytes[unsafe.Sizeof(zero)-1]
	return (*T)(unsafe.Pointer(&bytes[0]))
}

// SliceOf views bytes as as many Ts as fit.
func SliceOf[T any](bytes []byte) []T {
	var zero T
	count := len(bytes) / int(unsafe.Sizeof(zero))
	if count == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&bytes[0])), count)
}

// BytesOf is the inverse of SliceOf.
func BytesOf[T any](values []T) []byte {
	if len(values) == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), len(values)*int(unsafe.Sizeof(values[0])))
}

// At views the bytes at ref as a T.
func At[T any](r *Region, ref Ref) *T {
	var zero T
	return As[T](r.Bytes(ref, int(unsafe.Sizeof(zero))))
}

// Chunks finds addresses with fewer checks than Bytes makes. It knows the chunks of the moment.
type Chunks [][]byte

// Chunks is for a loop over many small things.
func (r *Region) Chunks() Chunks { return r.chunks }

// At returns the address of ref.
func (c Chunks) At(ref Ref) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(c[ref>>offsetBits])), ref.offset())
}

// BytesAt views size bytes at an offset from an address, with no check at all.
func BytesAt(start unsafe.Pointer, offset, size int) []byte {
	view := struct {
		data             unsafe.Pointer
		length, capacity int
	}{unsafe.Add(start, offset), size, size}
	return *(*[]byte)(unsafe.Pointer(&view))
}

// Array returns the next section as count Ts.
func Array[T any](r *Region, count int) ([]T, error) {
	var zero T
	bytes, err := r.Section(count * int(unsafe.Sizeof(zero)))
	return SliceOf[T](bytes), err
}

// Struct returns the next section as one T.
func Struct[T any](r *Region) (*T, error) {
	values, err := Array[T](r, 1)
	if err != nil {
		return nil, err
	}
	return &values[0], nil
}
