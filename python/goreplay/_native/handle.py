"""One buffer in the Go engine: its lifetime, its lock, and its passage through a fork."""

import functools
import json
import math
import os
import threading
import time
import weakref
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from . import _bridge, loader

# A call that moves more bytes than this releases the GIL. Beside a busy thread, getting the GIL
# back takes milliseconds, so shorter calls keep it.
LONG_CALL_BYTES = 16 << 20
POOLED_BYTES = 64 << 10
MAX_STREAM_BLOCK, _STREAMS_IN_A_BLOCK = 2**41, 2**21


class Engine:
    """Holds no buffer until `open`. Hold `lock` around every use of `go` and `root`."""

    shared = False
    disk: int | None = None  # the descriptor of the file that has the frames

    def __init__(self) -> None:
        self.lock: Any = threading.RLock()
        self.root = 0
        self.closed = False
        # Keys that the generator has yet to take in: the seed, then one for each fork or hand-over.
        self.pending_seeds: list[int] = []
        self.forks = 0
        self.use_stream_block(0)
        # The id at which to look at the buffer's growth again, and what the last look found.
        self.next_check: float = 63
        self.last_check = (0, 0, 0)
        self._go: Any = None
        self._spec: dict[str, Any] = {}
        self._pool = _bridge.Pool()
        with _registry_lock:
            _engines.add(self)

    def use_stream_block(self, seat: int) -> None:
        """Callers' streams count up from 0. Each process's own count down from its seat."""
        self.stream_block, self.own_stream = seat, -1 - seat * _STREAMS_IN_A_BLOCK

    def open(self, spec: dict[str, Any]) -> None:
        go = loader.bindings()
        root = go.Open(json.dumps(spec), 0)
        self._free = weakref.finalize(self, *self._finalizer(root))
        # At exit, a daemon thread may still be reading the memory.
        self._free.atexit = False
        self._spec, self.root = spec, root

    def _finalizer(self, root: int) -> tuple[Any, ...]:
        return _free, root, self._pool

    def discard(self) -> None:
        """Free the buffer, and be as new."""
        root, self.root, self._go, self._spec = self.root, 0, None, {}
        if root:
            self._free()
            self._pool = _bridge.Pool()

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.discard()

    def check_open(self) -> None:
        if self.closed:
            raise ValueError("the buffer is closed")

    @property
    def go(self) -> Any:
        """The bindings of a runtime that is attached to this buffer."""
        if self._go is None:
            self.check_open()
            assert self._spec, "the engine has no buffer yet"
            go = loader.bindings()
            self._attach(go)
            while self.pending_seeds and "replay" in self._spec:
                go.Mix(self.root, self.pending_seeds.pop(0))
            self._go = go
        return self._go

    def _attach(self, go: Any) -> None:
        go.Open(json.dumps(self._spec), self.root)

    def reseed(self, keys: list[int]) -> None:
        """Have the generator take in these keys before its next draw."""
        self.pending_seeds.extend(keys)
        self._go = None

    def size(self) -> int:
        with self.lock:
            self.check_open()
            return int(self.go.Len(self.root)) if self._spec else 0

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = json.loads(self.go.State(self.root))
        return state

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """An output that is its holder's for as long as any view of it lives."""
        size = math.prod(shape) * dtype.itemsize
        if size < POOLED_BYTES:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, self._pool.take(size))

    def first_to_warn(self) -> bool:
        """Whether no other process has warned of this buffer's growth."""
        return True

    def after_fork(self) -> None:
        # Python forks even when Ctrl-C has cut the wait short. The buffer may then be half written.
        if not self.lock.acquire(blocking=False):
            self.closed = True
        self.lock = threading.RLock()
        self.reseed([self.forks])  # which also detaches it from the parent's runtime
        self.forks = 0


def _free(root: int, pool: _bridge.Pool) -> None:
    pool.close()
    loader.when_loaded(lambda go: go.Close(root))


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_for_fork = threading.local()
# In C, because a Ctrl-C that came during the fork would end a Python hook before its first line.
_release_locks = functools.partial(_bridge.release_locks, _held_for_fork)


def _private_engines() -> list[Engine]:
    return [engine for engine in list(_engines) if not engine.shared]


def _before_fork() -> None:
    """Wait out every call in progress, so that the child gets no half-written buffer."""
    # A thread inside one buffer may be waiting for a lock that is already ours: a finalizer or a
    # value's own methods can use another buffer. So let go of them all, now and then.
    patience = 0.1
    while not _hold_locks(patience):
        _release_locks()
        time.sleep(patience / 10)  # or we would take them again before their waiters wake
        patience *= 2
    for engine in _private_engines():
        engine.forks += 1


def _hold_locks(patience: float) -> bool:
    held = _held_for_fork.locks = []

    def hold(lock: threading.RLock) -> bool:
        held.append(lock)  # first, so that Ctrl-C cannot leave one held and unlisted
        return lock.acquire(timeout=patience)

    return (
        hold(_registry_lock)
        and all(hold(engine.lock) for engine in _private_engines())
        and hold(loader.lock)  # last, as on every other path
    )


def _after_fork_in_child() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    loader.abandon()
    for engine in _engines:
        engine.after_fork()
    vars(_held_for_fork).clear()


os.register_at_fork(
    before=_before_fork, after_in_parent=_release_locks, after_in_child=_after_fork_in_child
)
