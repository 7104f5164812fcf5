package safetensors

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"strconv"

	"goreplay/goreplay/internal/fault"
)

// Reader reads the tensors of a file side by side. Nothing that it returns from them can be trusted
// until Finish has passed. It allocates no more than a fixed bound, whatever the header says.
type Reader struct {
	Metadata  map[string]string
	from      io.ReaderAt
	size      int64
	dataStart int64
	sources   []*source // in file order, without the checksums
	byName    map[string]*source
	checksums []byte
	read      int64
}

type source struct {
	*Reader
	Tensor
	at       int64
	checksum uint32
	opened   bool
}

// Damaged is the error for a file that contradicts itself.
func Damaged(format string, args ...any) error {
	return fault.Checkpoint("the checkpoint is damaged: "+format, args...)
}

// NewReader checks the header of a file of this size.
func NewReader(from io.ReaderAt, size int64) (*Reader, error) {
	r := &Reader{from: from, size: size, byName: map[string]*source{}}
	header, err := r.readHeader()
	if err != nil {
		return nil, err
	}
	r.dataStart = int64(len(header))
	tensors, err := r.checkHeader(header)
	if err != nil {
		return nil, err
	}
	for _, t := range tensors[:len(tensors)-1] {
		r.byName[t.Name] = &source{Reader: r, Tensor: t, at: t.Offsets[0]}
		r.sources = append(r.sources, r.byName[t.Name])
	}
	r.checksums = make([]byte, 4*len(tensors))
	r.read = r.dataStart
	return r, r.readAt(r.checksums, size-int64(len(r.checksums)))
}

func (r *Reader) readHeader() ([]byte, error) {
	start := make([]byte, min(r.size, int64(8+len(signature))))
	if err := r.readAt(start, 0); err != nil {
		return nil, err
	}
	if len(start) > 8 && !bytes.HasPrefix([]byte(signature), start[8:]) {
		return nil, fault.Checkpoint("this is not a goreplay checkpoint, or its first bytes are damaged: it starts like %s", kindOf(start))
	}
	if len(start) < 8+len(signature) {
		return nil, fault.Checkpoint("the checkpoint is truncated, or is no checkpoint: it has only %d bytes", r.size)
	}
	length := binary.LittleEndian.Uint64(start)
	if length > maxHeader {
		return nil, Damaged("its header cannot have %d bytes", length)
	}
	if int64(length)+8 > r.size {
		return nil, fault.Checkpoint("the checkpoint is truncated or damaged: it has %d bytes, and its header should have %d", r.size, length)
	}
	header := make([]byte, 8+length)
	return header, r.readAt(header, 0)
}

func kindOf(start []byte) string {
	switch {
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		return "a zip file, which torch.save and numpy.savez write"
	case start[8] == '{':
		return "some safetensors file"
	case start[0] == 0x80:
		return "a pickle"
	}
	return "no format that goreplay knows"
}

func (r *Reader) checkHeader(header []byte) ([]Tensor, error) {
	var stored [4]byte
	err := r.readAt(stored[:], r.size-4)
	if err != nil {
		return nil, err
	}
	intact := binary.LittleEndian.Uint32(stored[:]) == crc32.ChecksumIEEE(header)
	if r.Metadata, err = decodeMetadata(header); err != nil {
		return nil, Damaged("its header cannot be read: %v", err)
	}
	version, err := strconv.Atoi(r.Metadata["version"])
	switch {
	case err != nil || version < 1:
		return nil, Damaged("its header has no version")
	case version > Version && intact:
		return nil, fault.Checkpoint("the checkpoint has format %d, from a newer goreplay, and this one reads up to %d: upgrade", version, Version)
	case version > Version:
		return nil, Damaged("its header fails its checksum, and claims the newer format %d", version)
	}
	tensors, err := decodeTensors(header, version)
	if err != nil {
		return nil, Damaged("its header makes no sense: %v", err)
	}
	switch size := r.dataStart + tensors[len(tensors)-1].Offsets[1]; {
	case size > r.size && !intact:
		return nil, fault.Checkpoint("the checkpoint is truncated: it has %d of its %d bytes", r.size, size)
	case size != r.size:
		return nil, Damaged("it has %d bytes, and its header describes %d", r.size, size)
	case !intact:
		return nil, Damaged("its header fails its checksum")
	}
	return tensors, nil
}

func (r *Reader) readAt(into []byte, at int64) error {
	got, err := r.from.ReadAt(into, at)
	r.read += int64(got)
	if got == len(into) {
		return nil
	}
	if errors.Is(err, io.EOF) {
		return fault.Checkpoint("the checkpoint was truncated while it was being read")
	}
	return fault.System(err, "cannot read the checkpoint")
}

// Size is the length of the file.
func (r *Reader) Size() int64 { return r.size }

// Done is how much of it has been read.
func (r *Reader) Done() int64 { return r.read }

// Rows is the length of a tensor's first axis, or 0 if there is no such tensor.
func (r *Reader) Rows(name string) int64 {
	if s := r.byName[name]; s != nil && len(s.Shape) > 0 {
		return s.Shape[0]
	}
	return 0
}

// Open returns the data of a tensor, which must have so many rows of so many bytes.
func (r *Reader) Open(name string, rows int64, width int) (*bufio.Reader, error) {
	s, wanted := r.byName[name], Tensor{DType: "U8", Shape: []int64{rows, int64(width)}}
	if s == nil || s.opened || s.Bytes() != wanted.Bytes() {
		return nil, Damaged("it has no tensor %.80q with %d rows of %d bytes", name, rows, width)
	}
	s.opened = true
	return bufio.NewReaderSize(s, s.bufferSize(len(r.sources))), nil
}

func (s *source) Read(into []byte) (int, error) {
	if s.at == s.Offsets[1] {
		return 0, io.EOF
	}
	into = into[:min(int64(len(into)), s.Offsets[1]-s.at)]
	if err := s.readAt(into, s.dataStart+s.at); err != nil {
		return 0, err
	}
	s.checksum = crc32.Update(s.checksum, crc32.IEEETable, into)
	s.at += int64(len(into))
	return len(into), nil
}

// Finish checks that every tensor has been read, and was intact.
func (r *Reader) Finish() error {
	for i, s := range r.sources {
		if s.at != s.Offsets[1] {
			return Damaged("the tensor %.80q has no place in it", s.Name)
		}
		if s.checksum != binary.LittleEndian.Uint32(r.checksums[4*i:]) {
			return Damaged("the tensor %.80q fails its checksum", s.Name)
		}
	}
	return nil
}
