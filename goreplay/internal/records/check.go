package records

import (
	"encoding/binary"
	"unsafe"

	"goreplay/goreplay/internal/arena"
	"goreplay/goreplay/internal/frames"
	"goreplay/goreplay/internal/region"
)

// A tableAudit adds up what the lists hold.
type tableAudit struct {
	*Table
	audit       *region.Audit
	censuses    map[*frames.Pool]*frames.Census
	inArena     map[*arena.Arena]int // bytes
	directories int                  // bytes
}

// Audit verifies the lists, the records, their frames and the count of bytes.
func (t *Table) Audit(a *region.Audit) {
	v := tableAudit{Table: t, audit: a, censuses: map[*frames.Pool]*frames.Census{}, inArena: map[*arena.Arena]int{}}
	for _, pool := range t.pools {
		v.censuses[pool] = pool.Census(a)
	}
	v.walk(&t.state.forms, func(place region.Ref) { a.Claim("the forms", place, 8+*region.At[int](t.region, place)) })
	live, hasNewest := int64(0), t.state.newest == Blank
	v.walk(&t.state.lists, func(place region.Ref) {
		a.Claim("the lists", place, int(unsafe.Sizeof(sequence{})))
		v.walk(region.At[sequence](t.region, place), func(entry region.Ref) {
			v.countFrames(Record(entry), v.admit(Record(entry)))
			live, hasNewest = live+1, hasNewest || Record(entry) == t.state.newest
		})
	})
	if live != t.state.live || !hasNewest {
		a.Fail("the table counts %d records, and its lists have %d or lack the newest", t.state.live, live)
	}
	for record := t.state.dead; record != Blank; {
		record = Record(binary.LittleEndian.Uint64(t.Body(record, v.admit(record))[tokenSize:]))
	}
	for _, pool := range t.pools {
		v.censuses[pool].End()
	}
	t.small.AuditFree(a, v.inArena[t.small])
	t.large.AuditFree(a, v.inArena[t.large])
	// Nothing lists the directories that have been outgrown. Each was at most half of the next.
	outgrown := t.state.unused - v.directories
	if outgrown < 0 || outgrown > v.directories {
		a.Fail("the table's count of unused bytes is off by about %d", outgrown)
	}
	a.ClaimBytes("the outgrown directories", outgrown)
}

// walk verifies a sequence, and visits each entry other than zero.
func (v *tableAudit) walk(s *sequence, visit func(region.Ref)) {
	if s.length < 0 || s.pages&(s.pages-1) != 0 || s.length > 0 && s.pages < pagesFor(s.length) {
		v.audit.Fail("a list of %d entries has %d pages", s.length, s.pages)
	}
	v.audit.Claim("a list's directory", s.directory, int(s.pages)*refSize)
	v.directories += int(s.pages) * refSize
	for number, page := range v.directory(s) {
		if page == 0 {
			continue
		}
		v.audit.Claim("a list's pages", page, PageSize)
		for at, entry := range region.SliceOf[region.Ref](v.region.Bytes(page, PageSize)) {
			if entry == 0 {
				continue
			}
			if index := (int64(number*pageEntries+at) - s.first) & (s.pages*pageEntries - 1); index >= s.length {
				v.audit.Fail("a list of %d entries has one at index %d", s.length, index)
			}
			visit(entry)
		}
	}
}

// admit verifies the block of a record, and returns its form.
func (v *tableAudit) admit(record Record) *Form {
	number := binary.LittleEndian.Uint32(v.region.Bytes(region.Ref(record), formSize))
	f, _ := v.Form(int64(number))
	if f == nil {
		v.audit.Fail("the record at %#x has the unknown form %d", record, number)
	}
	blocks := v.arenaOf(f)
	v.inArena[blocks] += blocks.AuditBlock(v.audit, region.Ref(record), f.width)
	if v.inArena[blocks] > v.region.HeapUsed() {
		v.audit.Fail("the record at %#x is listed more than once", record)
	}
	return f
}

func (v *tableAudit) countFrames(record Record, f *Form) {
	for i := range f.Fields {
		field := &f.Fields[i]
		for _, ref := range field.Refs(v.Body(record, f)) {
			v.censuses[field.pool].Count(ref)
		}
	}
}
