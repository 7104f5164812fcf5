"""One buffer in the Go engine: its lifetime, and the calls that every kind of buffer has."""

import itertools
import json
import math
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._base.types import Array, Shape
from . import _bridge, fork, loader
from .copies import Copies
from .locks import new_lock

# A call that moves more bytes than this releases the GIL. Beside a busy thread, getting the GIL
# back takes milliseconds, so shorter calls keep it.
LONG_CALL_BYTES = 16 << 20
POOLED_BYTES = 64 << 10
MAX_STREAM_BLOCK, _STREAMS_IN_A_BLOCK = 2**41, 2**21

# The arguments of one `Handle.call`.
Call: TypeAlias = tuple[Any, ...]


class State(NamedTuple):
    """A buffer's counts at one moment. From `sampled` on they are 0 unless it has streams."""

    size: int = 0  # rows, also those of steps that are removed or spent
    added: int = 0
    frames: int = 0
    bytes: int = 0
    heap_bytes: int = 0  # the part of `bytes` that `directory=` would put on disk
    slack: int = 0  # of `heap_bytes`, the most that is only set aside for frames to come
    sampled: int = 0
    episodes: int = 0
    streams: int = 0
    breaks: int = 0
    final_starts: int = 0
    removed: int = 0
    spent: int = 0
    # The bits of the mistakes that began too late in the run to be refused.
    mistakes: int = 0

    @property
    def drawable(self) -> int:
        return self.size - self.removed - self.spent


class Engine(_bridge.Handle):
    """A buffer that is private to this process. It holds nothing until `open`.

    Other packages may use every method that is defined here, and none of Handle's.
    """

    shared = False
    disk: int | None = None  # the descriptor of the file that has the frames
    copies: Copies | None = None  # for a buffer whose copies in child processes are watched

    def __init__(self) -> None:
        self.lock, self.root = new_lock(), 0
        # These wait for a generator to be mixed into: the user's seed, then one for each fork.
        self.pending_seeds: list[int] = []
        self.forks = 0  # how many child processes have been given a copy
        self.use_stream_block(0)
        self._spec: dict[str, Any] = {}
        self._pool = _bridge.Pool()
        self._warned = False
        fork.watch(self)

    def use_stream_block(self, block: int) -> None:
        """Choose the numbers of the streams that this process uses when its caller names none.

        Callers' streams count up from 0. Each process's own count down, in a block of their own.
        """
        self.stream_block, self.own_stream = block, -1 - block * _STREAMS_IN_A_BLOCK

    def open(self, spec: dict[str, Any]) -> None:
        """Create the buffer that a spec of the facade's Open describes."""
        go = loader.bindings()
        self._own(go.Open(json.dumps(spec), 0))
        self._spec = spec
        self._use(go)

    def _own(self, root: int) -> None:
        free = weakref.finalize(self, *self._finalizer(root))
        free.atexit = False  # at exit, a daemon thread may still be reading the memory
        self._free, self.root = free, root

    @property
    def has_buffer(self) -> bool:
        return bool(self._spec)

    def _finalizer(self, root: int) -> tuple[Any, ...]:
        return _free, root, self._pool

    def attach(self) -> Any:
        """Return the bindings, after showing the buffer to the new runtime of a forked child."""
        go = loader.bindings()
        with self.lock:
            self.check_open()
            if self.bindings is None:
                assert self._spec, "the engine has no buffer yet"
                self._attach(go)
        return go

    def _attach(self, go: Any) -> None:
        go.Open(json.dumps(self._spec), self.root)
        self._use(go)

    def _use(self, go: Any) -> None:
        while self.pending_seeds and "replay" in self._spec:
            go.Mix(self.root, self.pending_seeds.pop(0))
        self.bindings = go

    def discard(self) -> None:
        """Free the buffer. The engine can then be opened again."""
        root, self.root, self.bindings, self._spec = self.root, 0, None, {}
        if root:
            self._free()
            self._pool = _bridge.Pool()

    def move(self, function: str) -> None:
        """Go on with the buffer whose root a function of the facade returns, unless that is 0."""
        with self.lock:
            if root := self.call(function, None):
                free, self._pool = self._free, _bridge.Pool()
                self._own(root)
                free()

    def close(self) -> None:
        """Free the buffer once no call is in progress. Later calls raise ValueError."""
        with self.lock:
            self.closed = True
            self.discard()
        if self.copies:
            self.copies.close()

    def check_open(self) -> None:
        if self.closed:
            raise ValueError("the buffer is closed")

    def call_all(self, calls: Iterable[Call], then: Iterable[Any] = ()) -> list[Any]:
        """Make several calls with no other thread's in between, and return their results.

        The items of `then` follow those results, and are produced under the lock too. Build it
        from built-in iterators and functions alone, so that it runs no bytecode.
        """
        if self.bindings is None:
            self.attach()
        return self.locked(itertools.chain(itertools.starmap(self.call, calls), then))

    def reseed(self, seeds: list[int]) -> None:
        """Mix these numbers into the generator before its next draw."""
        if self.bindings is None:
            self.pending_seeds.extend(seeds)
        else:
            self.call_all([("Mix", None, seed) for seed in seeds])

    def seed(self, seed: int) -> None:
        """As `reseed`, but the draws so far no longer count."""
        self.call_all([("Seed", None, seed)])

    def added(self) -> int:
        """The number of steps ever added, which is the id of the next."""
        added: int = self.call("Added", None)
        return added

    def ids(self) -> range:
        """Those of all rows, even if their steps are removed."""
        return range(*self.call_all([("Oldest", None), ("Added", None)]))

    def clear(self) -> None:
        self.call("ClearLong", None)

    def check(self) -> None:
        """Raise ValueError if the buffer's counts, links, streams, trees or free lists disagree."""
        if self.has_buffer:
            self.call("CheckLong", None)

    def state(self) -> State:
        return state_of(self.call("State", None))

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """An array for an output. A large one reuses the memory of one that nobody refers to."""
        size = math.prod(shape) * dtype.itemsize
        if size < POOLED_BYTES:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, self._pool.take(size))

    def identity(self) -> tuple[bool, int]:
        """Equal for two engines only if they are one buffer. All processes sort these alike."""
        return False, id(self)

    def has_peers(self) -> bool:
        """Whether another process has the buffer, or may be about to get it."""
        return False

    def published(self) -> str | None:
        """The description of the buffer, if another process may have built it and has."""
        return None

    def publish(self, description: str) -> None:
        """Let other processes use the buffer that this one has built. A private one has none."""

    def first_to_warn(self) -> bool:
        """True for one caller only, in all the threads and processes that use the buffer."""
        warned, self._warned = self._warned, True
        return not warned

    def before_fork(self) -> None:
        self.forks += 1
        if self.copies:
            self.copies.before_fork()

    def after_fork(self) -> None:
        """In the child: leave the parent's runtime, and draw other numbers than it will."""
        # Python forks even when Ctrl-C has cut the wait short. The buffer may then be half written.
        if not self.lock.bare.acquire(blocking=False):
            self.closed = True
        self.lock, self.bindings = new_lock(), None
        self.reseed([self.forks])
        self.forks = 0
        if self.copies:
            self.copies.after_fork()


def state_of(text: str) -> State:
    """Read what the facade's State returned."""
    found = json.loads(text)
    counts = found.get("replay", {})
    figures = {**found["cursor"], **found["usage"], **counts}
    figures |= {"heap_bytes": figures["heap"], "mistakes": counts.get("patterns", 0)}
    return State(*(figures.get(name, 0) for name in State._fields))


def _free(root: int, pool: _bridge.Pool) -> None:
    pool.close()
    loader.when_loaded(lambda go: go.Close(root))
