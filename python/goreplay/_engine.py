"""One buffer in the Go engine: its lifetime, its lock, and its passage through a fork."""

import json
import math
import os
import threading
import time
import weakref
from typing import Any

import numpy as np

from . import _bridge, _runtime
from ._types import Array, Shape

# A call that moves more bytes than this releases the GIL. Beside a busy thread, getting the GIL
# back takes milliseconds, so shorter calls keep it.
LONG_CALL_BYTES = 16 << 20
POOLED_BYTES = 64 << 10


class Engine:
    """Holds no buffer until `open`. Hold `lock` around every use of `go` and `root`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.root = 0
        self.closed = False
        # Keys that the generator has yet to take in: the seed, then one for each fork or hand-over.
        self.keys: list[int] = []
        self.children = 0
        self._go: Any = None
        self._spec: dict[str, Any] = {}
        self._pool = _bridge.Pool()
        with _registry_lock:
            _engines.add(self)

    def open(self, spec: dict[str, Any]) -> None:
        go = _runtime.bindings()
        root = go.Open(json.dumps(spec), 0)
        self._free = weakref.finalize(self, _free, root, self._pool)
        # At exit, a daemon thread may still be reading the memory.
        self._free.atexit = False
        self._spec, self.root = spec, root

    def discard(self) -> None:
        """Free the buffer, and be as new."""
        root, self.root, self._go = self.root, 0, None
        if root:
            self._free()
            self._pool = _bridge.Pool()

    def check_open(self) -> None:
        if self.closed:
            raise ValueError("the buffer is closed")

    @property
    def go(self) -> Any:
        """The bindings of a runtime that is attached to this buffer."""
        if self._go is None:
            self.check_open()
            assert self.root, "the engine has no buffer yet"
            go = _runtime.bindings()
            go.Open(json.dumps(self._spec), self.root)
            while self.keys and "replay" in self._spec:
                go.Mix(self.root, self.keys.pop(0))
            self._go = go
        return self._go

    def take_in(self, keys: list[int]) -> None:
        """Have the generator take in these keys before its next draw."""
        self.keys.extend(keys)
        self._go = None

    def size(self) -> int:
        with self.lock:
            self.check_open()
            return int(self.go.Len(self.root)) if self.root else 0

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = json.loads(self.go.State(self.root))
        return state

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """An output that is its holder's for as long as any view of it lives."""
        size = math.prod(shape) * dtype.itemsize
        if size < POOLED_BYTES:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, self._pool.take(size))


def _free(root: int, pool: _bridge.Pool) -> None:
    pool.close()
    _runtime.when_loaded(lambda go: go.Close(root))


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_for_fork = threading.local()


def _before_fork() -> None:
    """Wait out every call in progress, so that the child gets no half-written buffer."""
    # A thread inside one buffer may be waiting for a lock that is already ours: a finalizer or a
    # value's own methods can use another buffer. So let go of them all, now and then.
    patience = 0.1
    while not _hold_locks(patience):
        _release_locks()
        time.sleep(patience / 10)  # or we would take them again before their waiters wake
        patience *= 2
    for engine in list(_engines):
        engine.children += 1


def _hold_locks(patience: float) -> bool:
    held = _held_for_fork.locks = []

    def hold(lock: threading.RLock) -> bool:
        if acquired := lock.acquire(timeout=patience):
            held.append(lock)
        return acquired

    return (
        hold(_registry_lock)
        and all(hold(engine.lock) for engine in list(_engines))
        and hold(_runtime.lock)  # last, as on every other path
    )


def _release_locks() -> None:
    held = vars(_held_for_fork).pop("locks", [])
    while held:
        held.pop().release()


def _after_fork_in_child() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    _runtime.abandon()
    for engine in _engines:
        # Python forks even when Ctrl-C has cut the wait short. The buffer may then be half written.
        if not engine.lock.acquire(blocking=False):
            engine.closed = True
        engine.lock = threading.RLock()
        engine.take_in([engine.children])  # which also detaches it from the parent's runtime
        engine.children = 0


os.register_at_fork(
    before=_before_fork, after_in_parent=_release_locks, after_in_child=_after_fork_in_child
)
