"""The calls that compare.py times.

This one file drives both builds, so it uses only goreplay's public names. It imports them late:
the process that lists the paths loads neither build, and an old commit may lack a module.

To add a path, write a method that returns a `Fed`, and name it in a line of `_SUBJECTS`.
"""

import importlib
import itertools
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .feeds import DEPTH, Feed, Step
from .harness import Fed

# Every buffer is full before it is timed. They are small, as each process fills its own.
_FEEDS = {"floats": "17 floats", "atari": "Atari"}
_CAPACITY = {"floats": 100_000, "atari": 4096}
_CAPACITY_FILLED_SINGLY = {"floats": 4096, "atari": 1024}
_BATCH, _LARGE_BATCH, _ENVS = 32, 256, 64
# Reading the clock would be a large share of one short call, so several are timed together.
_ADDS_PER_TIMING, _LENS_PER_TIMING = 16, 256


def _call(function: Callable[..., object], *args: Any, **options: Any) -> Fed:
    return Fed(lambda: None, lambda _: function(*args, **options))


def _calls(function: Callable[..., object], arguments: Iterator[Any], count: int) -> Fed:
    def step(taken: list[Any]) -> None:
        for args in taken:
            function(*args)

    return Fed(lambda: list(itertools.islice(arguments, count)), step, count)


def _single_steps(feed: Feed) -> Iterator[Step]:
    while True:
        yield from feed.run().rows()


def _errors(*shape: int) -> Iterator[Any]:
    return itertools.cycle(np.random.default_rng(0).random((64, *shape), np.float32) + 0.01)


class Buffer:
    """A `ReplayBuffer` that one environment feeds."""

    def __init__(self, data: str, prioritized: bool = False, **options: Any) -> None:
        from goreplay import Prioritized, ReplayBuffer, Uniform

        sampler = Prioritized() if prioritized else Uniform()
        self._buffer = ReplayBuffer(_CAPACITY[data], sampler=sampler, seed=0, **options)
        self._feed = Feed(_FEEDS[data])
        while len(self._buffer) < _CAPACITY[data]:
            self._buffer.extend(*self._feed.run())
        self._steps = _single_steps(self._feed)

    def add(self) -> Fed:
        return _calls(self._buffer.add, self._steps, _ADDS_PER_TIMING)

    def extend(self) -> Fed:
        # `add` may have stopped partway through a run, so its episode cannot be continued.
        self._buffer.end_episode()
        return Fed(self._feed.run, lambda steps: self._buffer.extend(*steps))

    def sample(self) -> Fed:
        return _call(self._buffer.sample, _BATCH)

    def sample_256(self) -> Fed:
        return _call(self._buffer.sample, _LARGE_BATCH)

    def sample_n_step(self) -> Fed:
        return _call(self._buffer.sample, _BATCH, n_step=3)

    def sample_sequences(self) -> Fed:
        return _call(self._buffer.sample_sequences, 8, 40)

    def sample_update(self) -> Fed:
        buffer = self._buffer
        return Fed(
            _errors(_BATCH).__next__,
            lambda errors: buffer.update_priorities(buffer.sample(_BATCH).ids, errors),
        )

    def len(self) -> Fed:
        return _calls(len, itertools.repeat([self._buffer]), _LENS_PER_TIMING)

    def save(self) -> Fed:
        return _call(self._buffer.save, "checkpoint")  # each process has its own working folder

    def load(self) -> Fed:
        self._buffer.save("checkpoint")
        return _call(type(self._buffer).load, "checkpoint")


class VectorBuffer:
    """A `ReplayBuffer` that many environments feed in lockstep."""

    def __init__(self, data: str) -> None:
        from goreplay import ReplayBuffer

        self._buffer, self._feed = ReplayBuffer(_CAPACITY[data]), Feed(_FEEDS[data], _ENVS)
        while len(self._buffer) < _CAPACITY[data]:
            self._buffer.add_vector(*self._feed.across())

    def add_vector(self) -> Fed:
        return Fed(self._feed.across, lambda steps: self._buffer.add_vector(*steps))


class _FilledSingly:
    """A memory that can take only one step at a time. A subclass makes it, then calls `_fill`."""

    def __init__(self, data: str) -> None:
        random.seed(0)
        np.random.seed(0)
        self._feed, self._capacity = Feed(_FEEDS[data]), _CAPACITY_FILLED_SINGLY[data]

    def _fill(self, push: Callable[..., object], arguments: Callable[[Step], Any]) -> None:
        self._push, self._arguments = push, map(arguments, _single_steps(self._feed))
        for args in itertools.islice(self._arguments, self._capacity):
            push(*args)

    def push(self) -> Fed:
        return _calls(self._push, self._arguments, _ADDS_PER_TIMING)


def _compat(name: str) -> Any:
    return importlib.import_module(f"goreplay.compat.{name}")


class ReplayMemory(_FilledSingly):
    """Any of the three classes of `replay_memory`, fed float32 tensors as their callers do."""

    def __init__(self, data: str, name: str, *options: Any) -> None:
        import torch

        def arguments(step: Step) -> tuple[Any, ...]:
            state, after = (torch.from_numpy(x[None]).float() for x in (step.obs, step.next_obs))
            reward = torch.tensor([step.reward])
            return state, torch.tensor([[1]]), None if step.terminated else after, reward

        super().__init__(data)
        self._memory = getattr(_compat("replay_memory"), name)(self._capacity, *options)
        self._fill(self._memory.push, arguments)

    def _updating(self, sample: Callable[[int], Any]) -> Fed:
        update = self._memory.update_priority_on_tree
        return Fed(_errors(_BATCH).__next__, lambda errors: update(sample(_BATCH)[1], errors))

    def sample(self) -> Fed:
        return _call(self._memory.sample, _BATCH)

    def sample_batch(self) -> Fed:
        return _call(self._memory.sample_batch, _BATCH)

    def sample_update(self) -> Fed:
        return self._updating(self._memory.sample)

    def sample_batch_update(self) -> Fed:
        return self._updating(self._memory.sample_batch)


class TDMemory(_FilledSingly):
    def __init__(self, data: str) -> None:
        import torch

        def arguments(step: Step) -> tuple[Any, ...]:
            state, after = (torch.from_numpy(x[None]) for x in (step.obs, step.next_obs))
            return state, np.int64(1), step.reward, step.terminated, after, random.random()

        super().__init__(data)
        self._memory = _compat("td_memory").ReplayMemory(self._capacity)
        self._fill(self._memory.add_memory, arguments)

    def sample_update(self) -> Fed:
        memory, errors = self._memory, _errors(_BATCH)
        return Fed(
            lambda: next(errors).tolist(),
            lambda tds: memory.update_memory(memory.get_memory(_BATCH)[0], tds),
        )


class PrioritizedMemory(_FilledSingly):
    def __init__(self, data: str) -> None:
        super().__init__(data)
        args = SimpleNamespace(
            gamma=0.99, priority_weight=0.4, priority_exponent=0.6, absolute_error_upper=1.0
        )
        self._memory = _compat("prioritized_memory").PrioritizedReplayMemory(args, self._capacity)
        self._fill(self._memory.append, lambda x: (x.obs, 1, x.reward, x.next_obs, x.terminated))

    def sample_update(self) -> Fed:
        memory = self._memory
        return Fed(
            _errors(_BATCH, 1).__next__,
            lambda errors: memory.update_priorities(memory.sample(_BATCH)[0], errors),
        )


class MXNetMemory(_FilledSingly):
    def __init__(self, data: str) -> None:
        super().__init__(data)
        kind = _compat("mxnet_memory").ReplayMemory
        self._memory = kind(DEPTH, self._capacity, 100, state_dim=(84, 84))
        self._fill(self._memory.append, lambda x: (x.next_obs[-1], 1, x.reward, x.terminated))

    def sample(self) -> Fed:
        return _call(self._memory.sample, _BATCH)


class UtilsMemory(_FilledSingly):
    def __init__(self, data: str) -> None:
        import torch

        def arguments(step: Step) -> tuple[Any, ...]:
            five_frames = np.concatenate([step.obs, step.next_obs[-1:]])
            return torch.from_numpy(five_frames[None]), 1, 0, step.terminated

        super().__init__(data)
        kind = _compat("utils_memory").Prioritized_ReplayMemory
        self._memory = kind(DEPTH + 1, self._capacity, 0.6, "cpu")
        self._fill(self._memory.push, arguments)

    def sample_update(self) -> Fed:
        import torch

        memory = self._memory
        return Fed(
            map(torch.from_numpy, _errors(_BATCH, 1)).__next__,
            lambda errors: memory.update_priorities(memory.sample(_BATCH, 0.4)[5], errors),
        )


class SB3Buffer(_FilledSingly):
    def __init__(self, data: str) -> None:
        from gymnasium.spaces import Box, Discrete

        from goreplay.integrations.sb3 import ReplayBuffer

        def arguments(step: Step) -> tuple[Any, ...]:
            obs, action, reward, next_obs, done = (np.asarray(field)[None] for field in step)
            return obs, next_obs, action, reward, done, [{}]

        super().__init__(data)
        example = self._feed.steps(np.zeros(1, int))
        observations = Box(0, 255, example.obs.shape[1:], example.obs.dtype)
        actions = Discrete(6) if self._feed.images else Box(-1, 1, example.action.shape[1:])
        self._buffer = ReplayBuffer(self._capacity, observations, actions, "cpu")
        self._fill(self._buffer.add, arguments)

    add = _FilledSingly.push

    def sample(self) -> Fed:
        return _call(self._buffer.sample, _BATCH)


class Interpreter:
    """A new Python for each call. It starts, and loads NumPy, before the timing begins."""

    def _timing(self, statement: str) -> Fed:
        program = f"import numpy, os; print(); input(); {statement}; print('done'); os._exit(0)"
        pipe, started = subprocess.PIPE, list[Any]()

        def start() -> Any:
            while started:
                started.pop().communicate()
            command = [sys.executable, "-u", "-c", program]
            started.append(process := subprocess.Popen(command, stdin=pipe, stdout=pipe))
            assert process.stdout
            process.stdout.readline()
            return process

        def run(process: Any) -> None:
            process.stdin.write(b"\n")
            process.stdin.flush()
            if process.stdout.readline() != b"done\n":
                raise RuntimeError(f"`{statement}` failed")

        return Fed(start, run)

    def first_add(self) -> Fed:
        """The import, and the first step, which loads Go's runtime."""
        return self._timing("import goreplay; goreplay.ReplayBuffer(1).add(0, 0, 0, 0, False)")

    def alone(self) -> Fed:
        return self._timing("import goreplay")


class Subject(NamedTuple):
    """Something to set up once, and the names of its methods that each make a path."""

    make: Callable[[], object]
    methods: str


def _on(data: str, name: str, kind: Any, methods: str, *args: Any, **options: Any) -> Any:
    """The subject for each kind of data named."""
    return {
        f"{name}/{x}": Subject(partial(kind, x, *args, **options), methods) for x in data.split()
    }


_BOTH, _SCHEDULE = "floats atari", (1e8, 0)
_READS = "sample sample_256 sample_n_step sample_sequences"
_PLAIN, _UPDATING = "push sample sample_batch", "push sample_update sample_batch_update"
_SUBJECTS: dict[str, Subject] = {
    "import": Subject(Interpreter, "alone first_add"),
    **_on("floats", "uniform", Buffer, f"{_READS} len save load add extend"),
    **_on("atari", "uniform", Buffer, f"{_READS} save load add extend"),
    **_on(_BOTH, "vector", VectorBuffer, "add_vector"),
    **_on(_BOTH, "prioritized", Buffer, "add sample_update", prioritized=True),
    **_on("atari", "compress", Buffer, "add sample", compress=True),
    **_on(_BOTH, "shared", Buffer, "add sample", shared=True),
    # The rest load PyTorch.
    **_on("floats", "tensors", Buffer, "sample", device="cpu"),
    **_on("atari", "tensors", Buffer, "sample", device="cpu", obs_divisor=255),
    **_on(_BOTH, "compat/plain", ReplayMemory, _PLAIN, "ReplayMemory"),
    **_on("atari", "compat/low_footprint", ReplayMemory, _PLAIN, "ReplayMemory", True),
    **_on(_BOTH, "compat/tree", ReplayMemory, _UPDATING, "PrioritizedReplayBuffer", *_SCHEDULE),
    **_on(
        "floats", "compat/slow", ReplayMemory, _UPDATING, "PrioritizedReplayBuffer_slow", *_SCHEDULE
    ),
    **_on("floats", "compat/td_memory", TDMemory, "push sample_update"),
    **_on("floats", "compat/prioritized_memory", PrioritizedMemory, "push sample_update"),
    **_on("atari", "compat/mxnet_memory", MXNetMemory, "push sample"),
    **_on("atari", "compat/utils_memory", UtilsMemory, "push sample_update"),
    **_on(_BOTH, "sb3", SB3Buffer, "add sample"),
}
NAMES = [f"{name}/{x}" for name, subject in _SUBJECTS.items() for x in subject.methods.split()]


class Paths:
    """Sets up paths by name. Consecutive paths of one subject share it, as filling it is slow."""

    def __init__(self, build: Path) -> None:
        import goreplay

        if not Path(goreplay.__file__).is_relative_to(build):
            raise RuntimeError(f"goreplay was imported from {goreplay.__file__}, not from {build}")
        self._subjects: dict[str, object] = {}

    def prepare(self, name: str) -> Fed:
        subject, _, method = name.rpartition("/")
        if subject not in self._subjects:
            self._subjects.clear()
            self._subjects[subject] = _SUBJECTS[subject].make()
        fed: Fed = getattr(self._subjects[subject], method)()
        return fed
