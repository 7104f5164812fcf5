"""Scenarios and known faults for td_memory.py."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.devices import import_torch
from .._base.types import Array
from . import _steps
from ._scenario import (
    Family,
    Fault,
    Op,
    Probe,
    Scenario,
    Side,
    adding,
    one_slot,
    reading,
    returned,
    rounds,
    sampling,
)
from ._steps import Episodes

_EPISODES = Episodes((3, 1, 9))


def _step(step: int) -> dict[str, Any]:
    tensor = import_torch("the parity check").from_numpy
    state, after = (tensor(_steps.vector(number)[None]) for number in (step, step + 1))
    action, reward = np.int64(_steps.action(step)), _steps.reward(step)
    return {
        "state": state,
        "action": action,
        "reward": reward,
        "done": _EPISODES.ends_at(step),
        "next_state": after,
        "td": abs(reward) + 0.01,
    }


def _add(steps: range, **options: Any) -> Op:
    return adding("add_memory", steps, _step, **options)


def _update(priorities: Array) -> Op:
    def call(side: Side) -> None:
        indices, tds, _ = side.sample
        for at, priority in enumerate(priorities.tolist()):
            tds[at] = priority
        side.memory.update_memory(indices, tds)

    return Op(f"update_memory(the sampled indices, {priorities.tolist()})", call)


def _scenario(rng: random.Random, avoid: Sequence[Fault]) -> Scenario:
    capacity, ops = rng.choice([*_steps.CAPACITIES, 200]), []
    capacity = max(capacity, 2) if ONE_SLOT in avoid else capacity
    # Set at most one priority to 0, so that the total stays positive.
    zero_to_come = SEGMENT not in avoid
    for steps in rounds(rng, capacity):
        ops.append(_add(steps))
        if COUNT not in avoid or steps.stop <= capacity:
            ops.append(reading("count"))
        # With the fault, larger batches reach the last slot, which is empty until the memory fills.
        sizes = [1] if SEGMENT in avoid and steps.stop < capacity else [*_steps.BATCH_SIZES, 32]
        count = rng.choice(sizes)
        priorities = _steps.priorities(rng, count)
        if zero_to_come and min(steps.stop, capacity) > 1 and rng.randint(0, 3) == 3:
            priorities[-1], zero_to_come = 0, False
        ops += [sampling("get_memory", count), _update(priorities)]
        ops.append(sampling("get_memory", rng.choice(sizes)))
    return Scenario((capacity,), ops, seed=rng.randint(0, 9999))


def _signed(sign: int) -> list[Scenario]:
    tds, sample = (sign * _steps.ERRORS).tolist(), sampling("get_memory", 4)
    add = adding("add_memory", range(4), lambda step: {**_step(step), "td": tds[step]})
    update = Op(
        f"update_memory([3, 4, 5, 6], {tds})",
        lambda side: side.memory.update_memory([3, 4, 5, 6], tds.copy()),
    )
    return [
        Scenario((4,), [add, sample], data=f"the tds {tds}"),
        Scenario((4,), [_add(range(4)), update, sample]),
    ]


def _with_drifting_segments(ours: type) -> type:
    def get_memory(self: Any, batch_size: int) -> tuple[list[Any], ...]:
        # The original overwrites the segment width with each draw, and uses that for the next one.
        masses = [self.memory.total / batch_size]
        for stratum in range(batch_size):
            masses.append(random.uniform(masses[-1] * stratum, masses[-1] * (stratum + 1)))
        return tuple(map(list, zip(*map(self.memory.get, masses[1:]), strict=True)))

    return type(ours.__name__, (ours,), {"get_memory": get_memory})


SEGMENT = Fault(
    "`segment` is reassigned inside get_memory's loop, so most of a batch is one step. "
    "Seeded runs will change.",
    [
        Probe(
            Scenario((16,), [_add(range(16)), sampling("get_memory", 8)]),
            lambda outcome: bool(outcome.leaves),
        )
    ],
    _with_drifting_segments,
)
COUNT = Fault(
    "`count` reaches the capacity plus one.",
    [Probe(Scenario((4,), [_add(range(11)), reading("count")]), returned(5))],
)
ONE_SLOT = one_slot(Scenario((1,), [_add(range(1), may_hang=True)]))

FAMILY = Family(
    "td_memory",
    "ReplayMemory",
    {
        "add_memory": ("state", "action", "reward", "done", "next_state", "td"),
        "get_memory": ("batch_size",),
        "update_memory": ("tree_indexes", "tds"),
    },
    Scenario((8,), [_add(range(8)), sampling("get_memory", 2)]),
    _scenario,
    [SEGMENT, COUNT, ONE_SLOT],
    _signed,
)
