"""Lets a child process find out that its copy of a private buffer has gone stale.

The parent has a counter in shared memory, which it raises on its first write after a child has
taken a copy. The writes after that one cost nothing more.
"""

import mmap
import pickle
from typing import Any

_COUNTER_BYTES, _ALERT = 8, 0x80


class Copies:
    def __init__(self) -> None:
        # A write looks here only if a bit is set in this byte, so each copy sets the top one.
        self.alert = bytearray(1)
        self.taken = False  # whether a child has taken a copy since the last write
        # In a child that has not written: each ancestor's counter, and what it held at the copy.
        self.watched: list[tuple[mmap.mmap, bytes]] = []
        self._at_fork: list[tuple[mmap.mmap, bytes]] = []
        # A forked child inherits anonymous memory. A spawned one needs memory that has a handle.
        self._anonymous: mmap.mmap | None = None
        self._arena: Any = None

    def before_fork(self) -> None:
        self._anonymous = self._anonymous or mmap.mmap(-1, _COUNTER_BYTES)
        self._at_fork = [(self._anonymous, self._take(self._anonymous))]

    def after_fork(self) -> None:
        self.watched = self.watched + self._at_fork
        self.close()

    def for_spawn(self) -> bytes:
        """What `watch` needs in the child that is now being spawned."""
        from multiprocessing.heap import Arena
        from multiprocessing.reduction import ForkingPickler

        self._arena = self._arena or Arena(_COUNTER_BYTES)
        # The pickler that is at work may be older than the import above, and then cannot do this.
        return bytes(ForkingPickler.dumps((self._arena, self._take(self._arena.buffer))))

    def watch(self, parent: bytes) -> None:
        arena, count = pickle.loads(parent)
        self.watched = [(arena.buffer, count)]
        self.alert[0] |= _ALERT

    def _take(self, counter: mmap.mmap) -> bytes:
        self.taken = True
        self.alert[0] |= _ALERT
        return counter[:]

    def note_write(self) -> None:
        """A child that writes means its copy to be a buffer of its own, and stops watching."""
        self.taken, self.watched = False, []
        for counter in filter(None, [self._anonymous, self._arena and self._arena.buffer]):
            counter[:] = (int.from_bytes(counter[:], "big") + 1).to_bytes(_COUNTER_BYTES, "big")

    def just_found_stale(self) -> bool:
        """True once only."""
        stale = any(counter[:] != count for counter, count in self.watched)
        if stale:
            self.watched = []
        return stale

    def close(self) -> None:
        self._anonymous, self._arena, self._at_fork = None, None, []
