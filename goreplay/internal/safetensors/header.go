// Package safetensors streams goreplay's container: a safetensors file with a version and checksums.
//
//	| header length (8) | JSON header | tensor | ... | tensor | checksums |
//
// The header starts with the same bytes in every version, and the file ends with the header's
// CRC-32, so any release can tell a damaged file from a newer one. Before that CRC, the last tensor
// has the CRC-32 of each other tensor, in file order. Numbers are little-endian.
package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"goreplay/goreplay/internal/fault"
)

// Version is the newest format that this release reads.
const Version = 6

const (
	signature     = `{"__metadata__":{"format":"goreplay",`
	checksumsName = "checksums"
	maxHeader     = 16 << 20
	maxTensors    = 1 << 16
	fewTensors    = 4096 // the most before format 6

	// Each open tensor has a buffer that fits a core's cache, and all together fit the budget.
	maxBuffer    = 256 << 10
	bufferBudget = 32 << 20
)

var itemSizes = map[string]int64{
	"BOOL": 1, "U8": 1, "I8": 1, "U16": 2, "I16": 2, "F16": 2, "BF16": 2,
	"U32": 4, "I32": 4, "F32": 4, "U64": 8, "I64": 8, "F64": 8,
}

// Tensor describes one array of a file.
type Tensor struct {
	Name    string   `json:"-"`
	DType   string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"` // from the header's end
}

// Bytes is the size of the tensor's data, or -1 if there can be no such tensor.
func (t *Tensor) Bytes() int64 {
	size, known := itemSizes[t.DType]
	for _, length := range t.Shape {
		if length < 0 || length > 0 && size > math.MaxInt64/(2*maxTensors)/length {
			return -1
		}
		size *= length
	}
	if !known {
		return -1
	}
	return size
}

func (t *Tensor) bufferSize(tensors int) int {
	return int(min(t.Bytes(), maxBuffer, bufferBudget/int64(tensors)))
}

// layOut orders tensors so that each is aligned, gives them offsets, and appends the checksums'.
func layOut(tensors []Tensor) ([]Tensor, error) {
	tensors = slices.Clone(tensors)
	slices.SortStableFunc(tensors, func(a, b Tensor) int { return cmp.Compare(itemSizes[b.DType], itemSizes[a.DType]) })
	tensors = append(tensors, Tensor{Name: checksumsName, DType: "U8", Shape: []int64{int64(len(tensors)) + 1, 4}})
	end, taken := int64(0), map[string]bool{"__metadata__": true}
	for i := range tensors {
		t := &tensors[i]
		if t.Bytes() < 0 || taken[t.Name] || i >= maxTensors {
			return nil, fault.Value("cannot write %q as tensor number %d: a checkpoint holds up to %d, each with a name of its own and a valid shape", t.Name, i+1, maxTensors)
		}
		t.Offsets, taken[t.Name] = [2]int64{end, end + t.Bytes()}, true
		end += t.Bytes()
	}
	return tensors, nil
}

// encodeHeader returns everything that comes before the first tensor.
func encodeHeader(version int, metadata map[string]string, tensors []Tensor) ([]byte, error) {
	if len(tensors) > fewTensors {
		version = max(version, 6)
	}
	entries := map[string]Tensor{}
	for _, t := range tensors {
		entries[t.Name] = t
	}
	texts, err := json.Marshal(metadata)
	if err != nil {
		return nil, err
	}
	table, err := json.Marshal(entries)
	if err != nil {
		return nil, err
	}
	header := fmt.Appendf(make([]byte, 8), `%s"version":"%d",%s,%s`, signature, version, texts[1:], table[1:])
	header = append(header, bytes.Repeat([]byte{' '}, -len(header)&7)...)
	if len(header) > maxHeader {
		return nil, fault.Value("a checkpoint's settings can take %d bytes, not %d", maxHeader, len(header))
	}
	binary.LittleEndian.PutUint64(header, uint64(len(header)-8))
	return header, nil
}

// decodeMetadata reads only what every version has.
func decodeMetadata(header []byte) (map[string]string, error) {
	var outer struct {
		Metadata map[string]string `json:"__metadata__"`
	}
	err := json.Unmarshal(header[8:], &outer)
	return outer.Metadata, err
}

// decodeTensors returns the tensors in file order, once they are known to lie end to end.
func decodeTensors(header []byte, version int) ([]Tensor, error) {
	var entries map[string]Tensor
	if err := json.Unmarshal(header[8:], &entries); err != nil {
		return nil, err
	}
	delete(entries, "__metadata__")
	if len(entries) == 0 || len(entries) > maxTensors || len(entries) > fewTensors && version < 6 {
		return nil, fmt.Errorf("it lists %d tensors", len(entries))
	}
	var tensors []Tensor
	for name, t := range entries {
		t.Name = name
		tensors = append(tensors, t)
	}
	// Empty tensors can tie. All have the same checksum, so their order does not matter.
	slices.SortFunc(tensors, func(a, b Tensor) int { return slices.Compare(a.Offsets[:], b.Offsets[:]) })
	end := int64(0)
	for _, t := range tensors {
		if t.Bytes() < 0 || t.Offsets != [2]int64{end, end + t.Bytes()} {
			return nil, fmt.Errorf("the tensor %.80q does not fit its place", t.Name)
		}
		end += t.Bytes()
	}
	if last := tensors[len(tensors)-1]; last.Name != checksumsName || last.Bytes() != 4*int64(len(tensors)) {
		return nil, fmt.Errorf("its last tensor is not %d checksums", len(tensors))
	}
	return tensors, nil
}
