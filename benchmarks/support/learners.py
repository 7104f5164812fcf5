"""A simulated learner, for learner.py. It reads each batch, then spends time without the GIL."""

import hashlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import numpy as np

from goreplay import ReplayBuffer

from . import verify, workloads
from .feeds import DEPTH, Feed
from .harness import Contender, Fed
from .libraries import ALPHA, BETA, Adapter, Sampled, Task

BARE = "bare loop"
# By batch size, how long the learner waits for its imaginary GPU.
WAIT_SECONDS = {32: 0.005, 256: 0.02}
# With no idle core, each core hashes this much for every step of the batch instead.
_WORK_BYTES = 64 << 10
_CORES = len(os.sched_getaffinity(0))


class Learner:
    """Each public method takes a batch size, and returns a step to time."""

    def __init__(self, adapter: Adapter, feed: Feed) -> None:
        self._adapter, self._steps = adapter, workloads.Workload(adapter, feed)
        self._errors = {
            size: itertools.cycle(np.random.default_rng(0).random((64, size), np.float32))
            for size in WAIT_SECONDS
        }
        self._batch: Sampled | None = None
        self._threads = ThreadPoolExecutor(_CORES)
        self._work = memoryview(bytes(max(WAIT_SECONDS) * _WORK_BYTES))

    def _train(self, size: int, busy: bool) -> None:
        if self._batch is None or len(self._batch.ids) != size:
            self._adapter.expect(size)
            self._batch = self._adapter.sample(size)
        workloads.read(self._batch.obs, self._batch.next_obs)
        if busy:
            list(self._threads.map(hashlib.sha256, [self._work[: size * _WORK_BYTES]] * _CORES))
        else:
            time.sleep(WAIT_SECONDS[size])

    def _replay(self, size: int) -> None:
        assert self._batch
        self._adapter.update(self._batch.ids, next(self._errors[size]))
        self._batch = self._adapter.sample(size)

    def waiting(self, size: int) -> Fed:
        return Fed(lambda: self._train(size, False), lambda _: self._replay(size))

    def drawing(self, size: int) -> Fed:
        """As `waiting`, but the update is not timed."""

        def feed() -> None:
            self._train(size, False)
            assert self._batch
            self._adapter.update(self._batch.ids, next(self._errors[size]))

        def step(_: None) -> None:
            self._batch = self._adapter.sample(size)

        return Fed(feed, step)

    def acting(self, size: int) -> Fed:
        def feed() -> list[Any]:
            self._train(size, False)
            return self._steps.take(workloads.ADDS_PER_STEP)

        def step(steps: list[Any]) -> None:
            self._steps.add_all(steps)
            self._replay(size)

        return Fed(feed, step)

    def busy(self, size: int) -> Fed:
        return Fed(lambda: self._train(size, True), lambda _: self._replay(size))

    def busy_turn(self, size: int) -> Fed:
        def turn(_: None) -> None:
            self._train(size, True)
            self._replay(size)

        return Fed(lambda: None, turn)


def _bare_drawing(capacity: int, feed: Feed, size: int) -> Fed:
    """`Learner.drawing` with only what a seeded prefetch must do in the caller, in NumPy.

    It draws by priorities that never change, takes the small fields, and swaps jobs with a thread.
    """
    frames, rng = workloads.stored_frames(feed, capacity + DEPTH), np.random.default_rng(0)
    priorities, columns = rng.random(capacity), rng.random((capacity, 3))
    masses, errors = np.cumsum(priorities), np.zeros(capacity)
    offsets = np.arange(2)[:, None, None] + np.arange(DEPTH)
    blocks = np.zeros((2, 2, size, DEPTH, *frames.shape[1:]), frames.dtype)
    jobs, done, held = SimpleQueue[Any](), SimpleQueue[Any](), list[Any]()

    def copy() -> None:
        for block in itertools.cycle(blocks):
            ids, *rest = jobs.get()
            done.put((frames.take(ids[:, None] + offsets, 0, block, "clip"), ids, *rest))

    def start() -> None:
        ids = masses.searchsorted(rng.random(size) * masses[-1])
        drawn = priorities.take(ids)
        jobs.put((ids, (drawn.min() / drawn) ** BETA, columns.take(ids, 0)))

    def step(_: None) -> None:
        held[:] = done.get()
        start()

    def train() -> None:
        workloads.read(*held[0])
        time.sleep(WAIT_SECONDS[size])
        errors[held[1]] = held[2] ** ALPHA

    threading.Thread(target=copy, daemon=True).start()
    start()
    step(None)
    assert np.array_equal(held[0][1, :, -1], frames[held[1] + DEPTH])
    return Fed(train, step)


def prepare(setup: str, fields: Sequence[Any], cells: Sequence[str]) -> Contender:
    """Fill and check a buffer. Each cell names a `Learner` method and a size: "waiting 32"."""
    task = Task(*fields)
    feed = Feed(task.data)
    if setup == BARE:
        return Contender({x: _bare_drawing(task.capacity, feed, int(x.split()[1])) for x in cells})
    adapter = workloads.filled(setup, task, feed)
    adapter.expect(verify.SIZE)
    verify.steps(adapter, feed)
    learner = Learner(adapter, feed)
    methods: dict[str, Callable[[int], Fed]] = {x: getattr(learner, x.split()[0]) for x in cells}
    return Contender({cell: method(int(cell.split()[1])) for cell, method in methods.items()})


def fill_with_atari(buffer: ReplayBuffer, feed: Feed) -> ReplayBuffer:
    while len(buffer) < buffer.capacity:
        buffer.extend(*feed.run())
    return buffer


def prepare_sequences(stored: int, fields: list[str] | None) -> Contender:
    feed = Feed("Atari")
    buffer = fill_with_atari(ReplayBuffer(stored, seed=0), feed)
    batch = buffer.sample_sequences(16, 64, fields=fields)
    obs = batch.obs[batch.valid]
    assert np.array_equal(obs, feed.observations(feed.serials(obs)))
    return Contender(
        {"sequences": Fed(lambda: None, lambda _: buffer.sample_sequences(16, 64, fields=fields))}
    )
