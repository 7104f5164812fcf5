package replay

import "goreplay/goreplay/internal/region"

// An editLog lists the stored steps that have lately changed in some way, so that the
// indexes of every process can follow. An entry only says where to look again, so a change that
// is undone may keep its entry, and the log takes no notes.
type editLog struct {
	*editCounts
	slots []uint32 // a ring
}

type editCounts struct {
	count   int64
	watched bool // until some process has an index that reads the log, nothing is listed
}

func newEditLog(r *region.Region, capacity int64) (log editLog, err error) {
	if log.editCounts, err = region.Struct[editCounts](r); err == nil {
		log.slots, err = region.Array[uint32](r, int(min(capacity+1024, 1<<16)))
	}
	return log, err
}

func (l editLog) add(slots ...int64) {
	for i := 0; l.watched && i < len(slots); i++ {
		l.slots[l.count%int64(len(l.slots))] = uint32(slots[i])
		l.count++
	}
}

// has reports whether the log still has every entry from this one on. A process that died while it
// wrote may have overwritten one more than the count says.
func (l editLog) has(entry int64) bool { return l.count-entry < int64(len(l.slots)) }

func (l editLog) slot(entry int64) int64 { return int64(l.slots[entry%int64(len(l.slots))]) }
