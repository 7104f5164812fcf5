"""The lock for changes that take more than one call into Go.

A container and its real twin change together under it while verifying. A `zeros` takes it to write
and to use its checked-out rows: a write to a part of a row reads the row first, and would undo a
write that came between.
"""

from .._native import system
from .._native.locks import new_lock

LOCK = new_lock()
system.at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
