"""bare.c behind a library's interface, so that it is checked and timed as the libraries are.

Options: overlap and threads. It holds Atari steps only, and its batches reuse their arrays.
"""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import c_bool, c_float, c_int, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from .feeds import DEPTH, Array, Step
from .libraries import ALPHA, BETA, Adapter, Sampled, Task

NAME = "bare loop"
THREADS = min(len(os.sched_getaffinity(0)), 4)  # the most that goreplay uses
_MOST_DRAWS = 1024


@functools.cache
def _library() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/bare.so"
        flags = ["-O3", "-march=native", "-shared", "-fPIC", "-pthread"]
        compiler = shlex.split(os.environ.get("CC") or "cc")
        subprocess.run([*compiler, *flags, source, "-o", built, "-lm"], check=True)
        library: Any = ctypes.PyDLL(built)  # it keeps the GIL, which is faster
    for function, result, *arguments in (
        (library.create, c_void_p, c_void_p, c_int, c_int, c_int, c_bool, c_int),
        (library.add, None, c_void_p, c_void_p),
        (library.sample, c_bool, c_void_p, c_void_p, c_int, c_float),
        (library.update, None, c_void_p, c_void_p, c_void_p, c_int, c_float),
    ):
        function.restype, function.argtypes = result, arguments
    return library


def _columns(*arrays: Array) -> Any:
    """bare.c's Columns, which keeps its arrays alive."""
    columns: Any = (c_void_p * 7)(*(array.ctypes.data for array in arrays))
    columns.arrays = arrays
    return columns


def _address(array: Any) -> Any:
    return ctypes.byref(ctypes.c_char.from_buffer(array))  # faster than `array.ctypes`


class Buffer(Adapter):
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
