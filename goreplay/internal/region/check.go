package region

import (
	"runtime"

	"goreplay/goreplay/internal/fault"
)

// Audited is a structure that can verify itself. Its Audit changes nothing in the region.
type Audited interface{ Audit(a *Audit) }

// Audit is one run of Check. Each byte of the heap has one owner, who must Claim it.
type Audit struct {
	region  *Region
	claimed int
}

// Check verifies the structures that together use the whole region, and returns the first flaw
// that it finds. No write may be under way. Its time follows what is stored, not the capacity.
func (r *Region) Check(structures ...Audited) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }: // a page that the disk cannot give
			panic(cause)
		case runtime.Error:
			err = fault.Value(flawed+"a reference or a size is out of bounds (%v)", cause)
		case error:
			err = cause
		default:
			panic(cause)
		}
	}()
	a := &Audit{region: r}
	for _, structure := range structures {
		structure.Audit(a)
	}
	if lost := r.HeapUsed() - a.claimed; lost != 0 {
		a.Fail("%d bytes of the heap are neither in use nor on a free list", lost)
	}
	return nil
}

const flawed = "the buffer is inconsistent: "

// Fail ends the audit with a flaw. It does not return.
func (a *Audit) Fail(format string, args ...any) { panic(fault.Value(flawed+format, args...)) }

// Claim accounts for what one Alloc has returned. Since it fails once more is claimed than was ever
// allocated, it also ends the walk of a list that runs in a circle.
func (a *Audit) Claim(owner string, place Ref, size int) {
	_ = a.region.Bytes(place, size)
	a.ClaimBytes(owner, size)
}

// ClaimBytes is Claim for bytes whose places are not known.
func (a *Audit) ClaimBytes(owner string, size int) {
	if a.claimed += Aligned(size); a.claimed > a.region.HeapUsed() {
		a.Fail("some memory has two owners, which shows in %s", owner)
	}
}
