package region

import (
	"os"

	"goreplay/goreplay/internal/fault"
)

// How far ahead of the heap's end the disk is asked for space.
const diskStep = 16 << 20

// Files are the descriptors behind a shared region. The caller keeps them open and closes them.
type Files struct {
	Memory int  `json:"memory"` // a file in memory, for the sections
	Disk   *int `json:"disk"`   // a file for the heap, or nil to keep that in Memory too
}

// Join views the shared region that Create has made in these files, unless its layout differs.
func Join(files *Files) (*Region, error) {
	r := &Region{files: files}
	root, err := r.mapChunk(chunkEntry{size: minChunk})
	if err != nil {
		return nil, err
	}
	r.header = As[header](root)
	r.view(root)
	if found := r.header.version; found != version {
		r.Close()
		return nil, fault.Value("this shared buffer has the memory layout %d, and this goreplay uses %d: "+
			"every process that shares a buffer needs the same release", found, version)
	}
	if err := r.mapMissing(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Shared reports whether the region lives in Files.
func (r *Region) Shared() bool { return r.files != nil }

// OnDisk reports whether the heap does so in Files.Disk.
func (r *Region) OnDisk() bool { return r.files != nil && r.files.Disk != nil }

// mapMissing maps the chunks that other views have added.
func (r *Region) mapMissing() error {
	for int64(len(r.chunks)) < r.header.chunkCount {
		chunk, err := r.mapChunk(r.header.chunks[len(r.chunks)])
		if err != nil {
			return err
		}
		r.view(chunk)
	}
	return nil
}

func (f *Files) holding(entry chunkEntry) int {
	if entry.onDisk {
		return *f.Disk
	}
	return f.Memory
}

func (f *Files) empty() error {
	if f == nil {
		return nil
	}
	err := truncate(f.Memory, 0)
	if err == nil && f.Disk != nil {
		err = truncate(*f.Disk, 0)
	}
	return fault.System(err, "cannot empty the buffer's files")
}

// backHeap makes size bytes of the heap's room ready. A write to a page that the disk has no block
// for would be a SIGBUS, so the blocks are claimed first.
func (r *Region) backHeap(size int) (err error) {
	h, page := &r.header.heap, os.Getpagesize()
	if size > h.room {
		// The disk is asked first, so that its refusal leaves the heap the room that it has.
		ready := (size + page - 1) / page * page
		if err = r.claimFrames(r.fileEnd(true), ready, size); err == nil {
			start, unused := r.header.chunks[h.next>>offsetBits].start+int64(h.next.offset()), h.ready
			if err = r.growHeap(size); err == nil {
				h.ready = ready
				r.Commit() // so that no undo goes back to the blocks that are given up
				deallocate(*r.files.Disk, start, int64(unused))
			}
		}
		return err
	}
	end := r.header.chunks[h.next>>offsetBits].start + int64(h.next.offset()+h.ready)
	for _, ask := range []int{max(size, diskStep), size} {
		ready := min((h.next.offset()+ask+page-1)/page*page-h.next.offset(), h.room)
		if err = r.claimFrames(end, ready-h.ready, size); err == nil {
			h.ready = ready
			break
		}
	}
	return err
}

// Unreserve gives the disk back what a large Reserve has claimed and nobody has used. It commits.
func (r *Region) Unreserve() {
	if h := &r.header.heap; r.OnDisk() && h.ready > 2*diskStep {
		start, claimed := r.header.chunks[h.next>>offsetBits].start+int64(h.next.offset()), h.ready
		Set(r, &h.ready, diskStep-h.next.offset()%os.Getpagesize())
		r.Commit() // so that no undo goes back to the blocks that are given up
		deallocate(*r.files.Disk, start+int64(h.ready), int64(claimed-h.ready))
	}
}

// claimFrames claims bytes past the last that the heap uses, for a caller who needs so many.
func (r *Region) claimFrames(start int64, size, needed int) error {
	err := claim(*r.files.Disk, start, int64(size))
	if err == nil {
		return nil
	}
	_ = truncate(*r.files.Disk, start) // a claim that fails may keep every block that it found
	return fault.System(err, "cannot write %d more bytes of frames to the buffer's directory", needed)
}

// fileEnd is where the next chunk of the disk's file, or of the other, will start.
func (r *Region) fileEnd(onDisk bool) (end int64) {
	for _, chunk := range r.header.chunks[:r.header.chunkCount] {
		if chunk.onDisk == onDisk {
			end = chunk.start + int64(chunk.size)
		}
	}
	return end
}
