package region

import "errors"

func adviseHugePages([]byte)       {}
func adviseWillNeed([]byte)        {}
func discard([]byte)               {}
func deallocate(int, int64, int64) {}
func keepFromChildren([]byte)      {}

// allocate claims disk blocks for a part of a file, or returns errors.ErrUnsupported.
func allocate(int, int64, int64) error { return errors.ErrUnsupported }
