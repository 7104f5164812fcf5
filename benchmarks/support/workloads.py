"""What each library's process does for peers.py: fill a buffer, check it, offer steps to time."""

import ctypes
import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from . import bare, libraries, verify
from .feeds import DEPTH, Array, Feed, Step
from .harness import Contender, Fed, resident_bytes
from .libraries import ALPHA, BETA, Adapter, Sampled, Task

ADDS_PER_STEP = 4
# Set-ups that only copy frames with NumPy, to show the least time that a sample could take.
_STACKS, _PAIRS = "copy, stacks", "copy, frames in pairs"
COPIES = [x + more for x in (_STACKS, "copy, frames", _PAIRS) for more in ("", ", threads")]
NO_TREE = "copy, with priorities and no tree"
BARE = [bare.NAME, f"{bare.NAME}, threads"]
OVERLAPPING_BARE = [f"{x}, overlap" for x in BARE]
FLOORS = [*COPIES, NO_TREE, *BARE, *OVERLAPPING_BARE]
_CACHE_LINE, _ADDS_PER_TIMING = 64, 16


def read(obs: Any, next_obs: Any) -> None:
    """Read one item from each cache line, since a real user of the batch would pay for that."""
    for output in (obs, next_obs):
        array = output if type(output) is np.ndarray else output.numpy()
        if array.ndim > 2 and not array.flags.c_contiguous and array[0].flags.c_contiguous:
            # `ravel` would first copy the whole of a view that has gaps between its rows.
            array.reshape(len(array), -1)[:, :: _CACHE_LINE // array.itemsize].copy()
        else:
            array.ravel("K")[:: _CACHE_LINE // array.itemsize].copy()


def float_tensors(adapter: Adapter) -> Callable[[Any], Any]:
    """A function that turns sampled pixels into float32 / 255, unless the library already has."""
    if adapter.scaled:
        return lambda obs: obs
    import torch

    return lambda obs: torch.as_tensor(obs).float().div_(255)


def filled(setup: str, task: Task, feed: Feed) -> Adapter:
    """A full buffer, so that no timed add pays for a fresh page of memory.

    With a single environment, filling goes on to the end of an episode.
    """
    example = next(feed.steps(np.zeros(1, int)).rows())
    if setup.startswith(bare.NAME):
        adapter: Adapter = bare.Buffer(task, setup.split(", ")[1:], example)
    else:
        adapter = libraries.create(setup, task, example)
    if task.envs > 1:
        for _ in range(task.capacity // task.envs + 2):
            adapter.add_vector(adapter.pack_vector(feed.across()))
        return adapter
    added, ended = 0, False
    while added < task.capacity or not ended:
        adapter.extend(steps := feed.run())
        added, ended = added + len(steps.obs), steps.terminated[-1]
    return adapter


def _check(adapter: Adapter, feed: Feed) -> None:
    if adapter.task.length:
        verify.sequences(adapter, feed)
    else:
        verify.steps(adapter, feed)


def _rehearse(setup: str, task: Task, feed: Feed) -> None:
    """Check single adds and priorities on a small buffer. This also loads the library's code."""
    adapter = filled(setup, task._replace(capacity=2048), feed)
    ended = task.envs > 1
    while not ended:
        for step in feed.run().rows():
            adapter.add(adapter.pack(step))
            ended = step.terminated
    _check(adapter, feed)
    if task.prioritized:
        verify.priorities(adapter, feed)


def _live_bytes() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return resident_bytes()


class Workload:
    """Each method that a cell can name takes a batch size, and returns a step to time."""

    def __init__(self, adapter: Adapter, feed: Feed) -> None:
        self._adapter, self._feed = adapter, feed
        runs = (list(map(adapter.pack, feed.run().rows())) for _ in itertools.count())
        self._packed = itertools.chain.from_iterable(runs)

    def take(self, count: int) -> list[Any]:
        return list(itertools.islice(self._packed, count))

    def _errors(self, size: int) -> Iterator[Array]:
        return itertools.cycle(np.random.default_rng(0).random((64, size), np.float32))

    def add_all(self, steps: list[Any]) -> None:
        add = self._adapter.add
        for step in steps:
            add(step)

    def _sample(self, size: int) -> Sampled:
        batch = self._adapter.sample(size)
        read(batch.obs, batch.next_obs)
        return batch

    def add(self, _: int) -> Fed:
        return Fed(partial(self.take, _ADDS_PER_TIMING), self.add_all, _ADDS_PER_TIMING)

    def add_vector(self, _: int) -> Fed:
        adapter = self._adapter
        return Fed(lambda: adapter.pack_vector(self._feed.across()), adapter.add_vector)

    def sample(self, size: int) -> Fed:
        return Fed(lambda: size, self._sample)

    def float32(self, size: int) -> Fed:
        convert = float_tensors(self._adapter)

        def step(size: int) -> None:
            batch = self._adapter.sample(size)
            read(convert(batch.obs), convert(batch.next_obs))

        return Fed(lambda: size, step)

    def sequences(self, size: int) -> Fed:
        def step(size: int) -> None:
            batch = self._adapter.sample_sequences(size)
            read(batch.obs, batch.next_obs)

        return Fed(lambda: size, step)

    def update(self, size: int) -> Fed:
        adapter, errors = self._adapter, self._errors(size)
        return Fed(lambda: (adapter.sample(size).ids, next(errors)), lambda x: adapter.update(*x))

    def step(self, size: int) -> Fed:
        """Four adds, a sample and, with priorities, an update."""
        adapter, errors = self._adapter, self._errors(size)

        def step(steps: list[Any]) -> None:
            self.add_all(steps)
            batch = self._sample(size)
            if adapter.task.prioritized:
                adapter.update(batch.ids, next(errors))

        return Fed(partial(self.take, ADDS_PER_STEP), step)


def stored_frames(feed: Feed, count: int, by_stack: bool = False) -> Array:
    """The newest frame of so many steps, or else their stacks, in one plain array."""
    example = feed.run().obs[0]
    stored = np.empty((count, *example.shape[not by_stack :]), example.dtype)
    stacks = (stack for _ in itertools.count() for stack in feed.run().obs)
    for at, stack in enumerate(itertools.islice(stacks, count)):
        stored[at] = stack if by_stack else stack[-1]
    return stored


def _floor(setup: str, stored: Array, size: int) -> Fed:
    """A sample that only copies obs and next_obs, into arrays that are allocated beforehand."""
    threads = bare.THREADS if setup.endswith(", threads") else 1
    setup, helpers = setup.removesuffix(", threads"), ThreadPoolExecutor(bare.THREADS)
    capacity, rng = len(stored) - DEPTH, np.random.default_rng(0)
    # Added to a step's index, these give the rows to copy. Axes: obs or next_obs, step, frame.
    offsets = np.arange(2)[:, None, None] + np.arange(1 if setup == _STACKS else DEPTH)
    out = np.zeros((len(offsets), size, offsets.shape[-1], *stored.shape[1:]), stored.dtype)
    rows = out.reshape(-1, *stored.shape[1:])

    def inputs() -> Array:
        wanted = rng.integers(capacity, size=(size, 1)) + offsets
        # "In pairs" copies each next_obs right after its obs, while their shared frames are cached.
        return (wanted.swapaxes(0, 1) if setup == _PAIRS else wanted).ravel()

    def copy_part(wanted: Array, number: int) -> None:
        part = slice(len(rows) * number // threads, len(rows) * (number + 1) // threads)
        # In its default mode, `take` would copy through a temporary array.
        stored.take(wanted[part], axis=0, out=rows[part], mode="clip")

    def copy(wanted: Array) -> None:
        others = [helpers.submit(copy_part, wanted, number) for number in range(1, threads)]
        copy_part(wanted, 0)
        for other in others:
            other.result()
        read(*out)

    copy(first := inputs())
    assert np.array_equal(rows, stored[first])
    return Fed(inputs, copy)


def _step_with_no_tree(columns: Step, feed: Feed, size: int) -> Fed:
    """A training step on plain arrays. It has weights and priorities, but is told what to draw."""
    obs, action, reward, _, terminated = columns
    capacity, rng = len(obs) - 1, np.random.default_rng(0)
    priorities, errors = 1 + rng.random(capacity), rng.random(size, np.float32)
    steps = (step for _ in itertools.count() for step in feed.run().rows())
    slots = itertools.cycle(range(capacity))

    def inputs() -> tuple[Array, list[Step]]:
        return rng.integers(capacity, size=size), [*itertools.islice(steps, ADDS_PER_STEP)]

    def step(given: tuple[Array, list[Step]]) -> tuple[Array, ...]:
        ids, new = given
        for values, at in zip(new, slots, strict=False):
            obs[at], action[at], reward[at], obs[at + 1], terminated[at] = values
        drawn = priorities.take(ids)
        read(obs.take(ids, 0), obs.take(ids + 1, 0))
        priorities[ids] = (abs(errors) + 1e-6) ** ALPHA
        weights = (drawn.min() / drawn) ** BETA
        return action.take(ids, 0), reward.take(ids), terminated.take(ids), weights

    return Fed(inputs, step)


def prepare(setup: str, fields: Sequence[Any], cells: Sequence[str]) -> Contender:
    """Fill and check a buffer. Each cell names a `Workload` method and a size: "sample 32"."""
    task = Task(*fields)
    feed = Feed(task.data, task.envs)
    asked = {cell: (cell.split()[0], int(cell.split()[1])) for cell in cells}
    if setup == NO_TREE:
        columns = Step(*(np.resize(x, (task.capacity + 1, *x.shape[1:])) for x in feed.run()))
        return Contender({x: _step_with_no_tree(columns, feed, n) for x, (_, n) in asked.items()})
    if setup == bare.NAME and not feed.images:
        return Contender(dict.fromkeys(cells, bare.adding_vectors(task, feed)))
    if setup in COPIES:
        stored = stored_frames(feed, task.capacity + DEPTH, setup.startswith(_STACKS))
        return Contender({x: _floor(setup, stored, n) for x, (_, n) in asked.items()})
    try:
        _rehearse(setup, task, feed)
        before = _live_bytes()
        adapter = filled(setup, task, feed)
        step_bytes = (_live_bytes() - before) / task.capacity
        _check(adapter, feed)
    except AssertionError as error:
        raise RuntimeError(f"{setup} failed its check on {task}") from error
    workload = Workload(adapter, feed)
    steps = {cell: getattr(workload, kind)(size) for cell, (kind, size) in asked.items()}
    facts = {"bytes": step_bytes, "tensors": adapter.tensors}
    return Contender(steps, lambda: facts)
