"""The bare loops in C: bare.c for Atari steps, and bare_vectors.c for adding vectors."""

import ctypes
import functools
import itertools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import c_bool, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from .feeds import DEPTH, Array, Feed, Step
from .harness import Fed
from .libraries import ALPHA, BETA, Adapter, Sampled, Task

NAME = "bare loop"
THREADS = min(len(os.sched_getaffinity(0)), 4)  # the most that goreplay uses
_MOST_DRAWS = 1024


def _compiled(name: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name(name), f"{folder}/bare.so"
        flags = ["-O3", "-march=native", "-shared", "-fPIC", "-pthread"]
        compiler = shlex.split(os.environ.get("CC") or "cc")
        subprocess.run([*compiler, *flags, source, "-o", built, "-lm"], check=True)
        return ctypes.PyDLL(built)  # it keeps the GIL, which is faster


@functools.cache
def _library() -> Any:
    library = _compiled("bare.c")
    for function, result, *arguments in (
        (library.create, c_void_p, c_void_p, c_int, c_int, c_int, c_bool, c_int),
        (library.add, None, c_void_p, c_void_p),
        (library.sample, c_bool, c_void_p, c_void_p, c_int, c_float),
        (library.update, None, c_void_p, c_void_p, c_void_p, c_int, c_float),
    ):
        function.restype, function.argtypes = result, arguments
    return library


def _columns(*arrays: Array) -> Any:
    """The loops' Columns, which keeps its arrays alive."""
    columns: Any = (c_void_p * 7)(*(array.ctypes.data for array in arrays))
    columns.arrays = arrays
    return columns


def _address(array: Any) -> Any:
    return ctypes.byref(ctypes.c_char.from_buffer(array))  # faster than `array.ctypes`


def adding_vectors(task: Task, feed: Feed) -> Fed:
    """Adds a step from each environment to a full ring."""
    add, envs, first = _compiled("bare_vectors.c").add, task.envs, feed.across()
    rows, kinds = task.capacity // envs * envs, first._asdict()
    ring = Step(**{x: np.ones((rows, *y.shape[1:]), y.dtype) for x, y in kinds.items()})
    ring = ring._replace(next_obs=ring.next_obs[: 2 * envs].copy())
    sizes = [*map(c_size_t, (envs, first.obs[0].nbytes, first.action[0].nbytes))]
    slots = itertools.cycle(range(0, rows, envs))

    def arguments(step: Step) -> tuple[Any, ...]:
        both = (_columns(x.obs, x.next_obs, x.action, x.reward, x.terminated) for x in (ring, step))
        return *both, c_size_t(next(slots)), *sizes

    add(*arguments(first))
    assert all(np.array_equal(x[:envs], y) for x, y in zip(ring, first, strict=True))
    return Fed(lambda: arguments(feed.across()), lambda given: add(*given))


class Buffer(Adapter):
    """bare.c behind a library's interface, so that it is checked and timed as the libraries are.

    Options: overlap and threads. Its batches reuse their arrays.
    """

    def __init__(self, task: Task, options: Sequence[str], example: Step) -> None:
        super().__init__(task, options, example)
        self._overlap, self._native = "overlap" in options, _library()
        # An episode's first step brings a whole stack. Episodes are long enough for this much room.
        ring = task.capacity // task.envs * 21 // 20 + 4 * DEPTH
        self._frames = np.ones((task.envs * ring, *example.obs.shape[1:]), np.uint8)
        sizes = ring, task.capacity, task.envs
        threads = THREADS if "threads" in options else 1
        self._buffer = self._native.create(
            _address(self._frames), *sizes, task.prioritized, threads
        )
        self._batches: dict[int, tuple[Any, Sampled]] = {}

    def pack(self, step: Step) -> Any:
        return self.pack_vector(step)

    def pack_vector(self, steps: Step) -> Any:
        """Finding the arrays' addresses is left out of the time, since ctypes is slow at it."""
        action, reward = np.asarray(steps.action, np.int64), np.asarray(steps.reward, np.float32)
        return _columns(steps.obs, steps.next_obs, action, reward, np.asarray(steps.terminated))

    def add(self, packed: Any) -> None:
        self._native.add(self._buffer, packed)

    add_vector = add

    def _outputs(self, size: int) -> tuple[Any, Sampled]:
        assert size <= _MOST_DRAWS
        frame = self._frames.shape[1:]
        if self._overlap:
            strips = np.zeros((size, DEPTH + 1, *frame), np.uint8)
            obs, next_obs = strips[:, :-1], strips[:, 1:]
        else:
            obs, next_obs = np.zeros((2, size, DEPTH, *frame), np.uint8)
        action, reward, *rest = (np.zeros(size, x) for x in ("i8", "f4", "?", "i8", "f4"))
        batch = Sampled(obs, action, reward, next_obs, *rest)
        self._batches[size] = _columns(obs, next_obs, action, reward, *rest), batch
        return self._batches[size]

    def sample(self, size: int) -> Sampled:
        columns, batch = self._batches.get(size) or self._outputs(size)
        if not self._native.sample(self._buffer, columns, size, BETA):
            raise ValueError("a next_obs is not its obs moved on by one frame")
        return batch

    def update(self, ids: Any, errors: Any) -> None:
        self._native.update(self._buffer, _address(ids), _address(errors), len(ids), ALPHA)
