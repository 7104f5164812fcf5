"""Scenarios and known faults for the three classes of replay_memory.py."""

import functools
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.devices import import_torch
from .._base.types import Array
from . import _steps
from ._scenario import (
    LENGTH,
    Family,
    Fault,
    Op,
    Probe,
    Scenario,
    Side,
    adding,
    one_slot,
    raised,
    reading,
    returned,
    rounds,
    sampling,
    setting,
    updating,
)
from ._steps import Episodes

_VECTORS, _PIXELS, _SCALED = "(1, 4) states", "frames of 0..255", "frames of 0..1"
_SETTINGS = [
    ("alpha", 0.7),
    ("beta", 0.9),
    ("e", 0.125),
    ("abs_error_clipUpper", 2.0),
    ("NORMALIZE_BY_BATCH", True),
]


class _Feed(NamedTuple):
    """The steps to push. `ahead` is how many steps after `state` the `next_state` is taken."""

    states: str = _VECTORS
    episodes: Episodes = Episodes((9,))
    ahead: int = 1

    def _state(self, step: int) -> Any:
        vectors = self.states == _VECTORS
        array = _steps.vector(step) if vectors else self.episodes.stack(step, 4).astype(np.float32)
        array = array / np.float32(255) if self.states == _SCALED else array
        return import_torch("the parity check").from_numpy(array[None])

    def step(self, step: int) -> dict[str, Any]:
        tensor, later = import_torch("the parity check").tensor, step + self.ahead
        after = self._state(later) if later in self.episodes.around(step) else None
        action, reward = tensor([[_steps.action(step)]]), tensor([_steps.reward(step)])
        return {"state": self._state(step), "action": action, "next_state": after, "reward": reward}

    def push(self, steps: range, **options: Any) -> Op:
        return adding("push", steps, self.step, **options)

    def __str__(self) -> str:
        return f"{self.states}, {self.episodes}, next_state {self.ahead} ahead"


def _setup(rng: random.Random, kinds: Sequence[str]) -> tuple[_Feed, int, Sequence[int]]:
    """Choose the steps to push, the capacity, and the batch sizes to sample."""
    feed = _Feed(rng.choice(kinds), Episodes.chosen(rng, _steps.SHORT), rng.choice([1, 3, 2]))
    if feed.states == _VECTORS and rng.randint(0, 4) == 4:
        return feed, 300, (16, 20, 32)  # random.sample changes algorithm for large populations
    return feed, rng.choice(_steps.CAPACITIES), _steps.BATCH_SIZES


def _uniform(rng: random.Random, avoid: Sequence[Fault]) -> Scenario:
    low = rng.choice([False, True])
    feed, capacity, batch_sizes = _setup(rng, [_PIXELS, _SCALED] + [_VECTORS] * (0 if low else 4))
    capacity += rng.choice([3, 0]) if low else 0  # low_footprint never samples three slots
    ops = []
    for steps in rounds(rng, capacity):
        ops += [feed.push(steps), LENGTH]
        for count in (rng.choice(batch_sizes), rng.randint(1, 2)):
            too_many = count > min(steps.stop, capacity) - (6 if low else 0)
            ops.append(sampling("sample", count, may_raise=too_many))
    keywords = {"low_footprint": True} if low else {}
    needs = "low_footprint" if low else None
    return Scenario((capacity,), ops, keywords, rng.randint(0, 9999), str(feed), needs)


def _update(errors: Array) -> Op:
    def call(side: Side) -> None:
        side.memory.update_priority_on_tree(side.sample[1], errors.copy())

    return updating("update_priority_on_tree", "the sampled indices", errors, call)


def _sample(count: int) -> Op:
    return sampling("sample", count, weights="result[2]")


def _prioritized(slow: bool, rng: random.Random, avoid: Sequence[Fault]) -> Scenario:
    feed, capacity, batch_sizes = _setup(rng, [_VECTORS] * 6 + [_PIXELS, _SCALED])
    capacity = max(capacity, 2) if ONE_SLOT in avoid else capacity
    least = capacity if WRONG_COUNT in avoid else 2 if ONE_STEP in avoid else 1
    dtype, ops = rng.choice(["float32", "float64"]), []
    for steps in rounds(rng, capacity):
        ops.append(feed.push(steps))
        if WRONG_COUNT not in avoid:
            ops.append(reading("count") if slow else LENGTH)
        if min(steps.stop, capacity) < least:
            continue
        count = rng.choice(batch_sizes)
        errors = _steps.priorities(rng, count).astype(dtype)
        errors[0] = rng.choice([errors[0], errors[0], 0, np.nan])
        ops += [_sample(count), _update(errors), _sample(rng.choice(batch_sizes)), reading("beta")]
        if rng.randint(0, 4) == 4:
            ops.append(setting(*rng.choice(_SETTINGS)))
    args = (capacity, rng.choice([1e8, 100.0, 12]), rng.choice([0, 5]))
    return Scenario(args, ops, seed=rng.randint(0, 9999), data=f"{feed}, {dtype} errors")


def _after(pushes: int, op: Op) -> Scenario:
    return Scenario((8, 100.0, 0), [_Feed().push(range(pushes)), op])


def _update_past_the_end(side: Side) -> None:
    side.memory.update_priority_on_tree([3], np.ones(1))


_BY_TENSOR = "indices = torch.tensor([1]); update_priority_on_tree(indices, np.ones(1)); indices"


def _update_by_tensor(side: Side) -> Any:
    indices = import_torch("the parity check").tensor([1])
    side.memory.update_priority_on_tree(indices, np.ones(1))
    return indices


def _signed(first: int, sign: int) -> list[Scenario]:
    indices, errors = range(first, first + 4), sign * _steps.ERRORS

    def call(side: Side) -> None:
        side.memory.update_priority_on_tree(list(indices), errors.copy())

    update = updating("update_priority_on_tree", str(list(indices)), errors, call)
    return [Scenario((4, 100.0, 0), [_Feed().push(range(4)), update, _sample(16)])]


ONE_STEP = Fault("sampling a memory of one step fails.", [Probe(_after(1, _sample(2)), raised)])
INDEX_PAST_END = Fault(
    "an update accepts the index len(memory), which holds no step.",
    [
        Probe(
            _after(3, updating("update_priority_on_tree", "[3]", np.ones(1), _update_past_the_end)),
            lambda outcome: bool(outcome.leaves),
        )
    ],
    refused=True,
)
TENSOR_INDICES = Fault(
    "an update overwrites indices that come as a tensor.",
    [
        Probe(
            _after(3, Op(_BY_TENSOR, _update_by_tensor)),
            lambda outcome: outcome.data("result").tolist() not in ([], [1]),
        )
    ],
)
WRONG_COUNT = Fault(
    "`count` is never below the capacity, so sampling fails until the memory is full.",
    [Probe(_after(3, reading("count")), returned(10)), Probe(_after(3, _sample(2)), raised)],
)
ONE_SLOT = one_slot(Scenario((1, 100.0, 0), [_Feed().push(range(1), may_hang=True)]))

_UNIFORM_METHODS = {"push": ("state", "action", "next_state", "reward"), "sample": ("batch_size",)}
_METHODS = {**_UNIFORM_METHODS, "update_priority_on_tree": ("tree_idx", "abs_TD_errors")}
UNIFORM = Family(
    "replay_memory",
    "ReplayMemory",
    _UNIFORM_METHODS,
    Scenario((8,), [_Feed().push(range(8)), sampling("sample", 2)]),
    _uniform,
)
PRIORITIZED = Family(
    "replay_memory",
    "PrioritizedReplayBuffer",
    _METHODS,
    _after(8, _sample(2)),
    functools.partial(_prioritized, False),
    [ONE_STEP, INDEX_PAST_END, TENSOR_INDICES],
    functools.partial(_signed, 0),
)
SLOW = Family(
    "replay_memory",
    "PrioritizedReplayBuffer_slow",
    _METHODS,
    _after(8, _sample(2)),
    functools.partial(_prioritized, True),
    [WRONG_COUNT, ONE_SLOT],
    functools.partial(_signed, 3),
)
