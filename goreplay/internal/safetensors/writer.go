package safetensors

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"

	"goreplay/goreplay/internal/fault"
)

// Writer fills the tensors of a file side by side, each from its start to its end.
type Writer struct {
	to      io.WriterAt
	header  []byte
	sinks   []*sink // in file order, the checksums included
	byName  map[string]*bufio.Writer
	written int64
	err     error
}

type sink struct {
	*Writer
	Tensor
	at       int64
	checksum uint32
}

// NewWriter writes nothing yet. The metadata may not be empty.
func NewWriter(to io.WriterAt, version int, metadata map[string]string, tensors []Tensor) (*Writer, error) {
	tensors, err := layOut(tensors)
	if err != nil {
		return nil, err
	}
	w := &Writer{to: to, byName: map[string]*bufio.Writer{}}
	if w.header, err = encodeHeader(version, metadata, tensors); err != nil {
		return nil, err
	}
	for _, t := range tensors {
		s := &sink{Writer: w, Tensor: t, at: t.Offsets[0]}
		w.sinks = append(w.sinks, s)
		w.byName[t.Name] = bufio.NewWriterSize(s, t.bufferSize(len(tensors)))
	}
	return w, nil
}

// Size is the length that the file will have.
func (w *Writer) Size() int64 { return int64(len(w.header)) + w.sinks[len(w.sinks)-1].Offsets[1] }

// Done is how much of it has been written.
func (w *Writer) Done() int64 { return w.written }

// Tensor returns where a tensor's data goes. Its errors can be ignored: Err has the first.
func (w *Writer) Tensor(name string) *bufio.Writer { return w.byName[name] }

// Err is the first failure, if there has been one.
func (w *Writer) Err() error { return w.err }

func (s *sink) Write(data []byte) (int, error) {
	if s.at+int64(len(data)) > s.Offsets[1] && s.err == nil {
		s.err = fmt.Errorf("the tensor %q is longer than planned, which is a bug", s.Name)
	}
	s.checksum = crc32.Update(s.checksum, crc32.IEEETable, data)
	s.writeAt(data, int64(len(s.header))+s.at)
	s.at += int64(len(data))
	return len(data), s.err
}

func (w *Writer) writeAt(data []byte, at int64) {
	if w.err == nil {
		_, err := w.to.WriteAt(data, at)
		w.err = fault.System(err, "cannot write the checkpoint")
		w.written += int64(len(data))
	}
}

// Finish writes what is buffered, the checksums and the header. Every tensor must be complete.
func (w *Writer) Finish() error {
	var checksums []byte
	for _, s := range w.sinks[:len(w.sinks)-1] {
		if w.byName[s.Name].Flush() == nil && s.at != s.Offsets[1] && w.err == nil {
			w.err = fmt.Errorf("the tensor %q is shorter than planned, which is a bug", s.Name)
		}
		checksums = binary.LittleEndian.AppendUint32(checksums, s.checksum)
	}
	checksums = binary.LittleEndian.AppendUint32(checksums, crc32.ChecksumIEEE(w.header))
	w.writeAt(checksums, w.Size()-int64(len(checksums)))
	w.writeAt(w.header, 0)
	return w.err
}
