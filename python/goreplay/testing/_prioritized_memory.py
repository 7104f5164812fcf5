"""Scenarios and known faults for prioritized_memory.py."""

import random
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._base.types import Array
from . import _steps
from ._scenario import (
    LENGTH,
    TREE_TOTAL,
    Family,
    Fault,
    Op,
    Probe,
    Scenario,
    Side,
    adding,
    hung,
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

_EPISODES = Episodes((3, 1, 9))
_SETTINGS = [("priority_weight", 0.8), ("priority_exponent", 0.3), ("absolute_error_upper", 4.0)]


def _args(weight: float, exponent: float, upper: float) -> SimpleNamespace:
    return SimpleNamespace(
        gamma=0.99, priority_weight=weight, priority_exponent=exponent, absolute_error_upper=upper
    )


def _append(steps: range, dtype: str = "float32", **options: Any) -> Op:
    def values(step: int) -> dict[str, Any]:
        state, after = (_steps.fractions(number, 4).astype(dtype) for number in (step, step + 1))
        return {
            "state": state,
            "action": _steps.action(step),
            "reward": _steps.reward(step),
            "next_state": after,
            "done": _EPISODES.ends_at(step),
        }

    return adding("append", steps, values, **options)


def _sample(count: int, **options: Any) -> Op:
    return sampling("sample", count, weights="result[6]", **options)


def _update(priorities: Array, indices: Sequence[int] = (), column: bool = False) -> Op:
    array = priorities.astype(np.float32).reshape((-1, 1) if column else -1)

    def call(side: Side) -> None:
        side.memory.update_priorities(indices or side.sample[0], array.copy())

    return updating("update_priorities", str(indices or "the sampled indices"), array, call)


def _scenario(rng: random.Random, avoid: Sequence[Fault]) -> Scenario:
    capacity, dtype = rng.choice([*_steps.CAPACITIES, 100]), rng.choice(["float32", "float64"])
    capacity = max(capacity, 2) if ONE_SLOT in avoid else capacity
    # Set at most one priority to 0, so that the total stays positive.
    ops, zero_to_come = [], True
    for steps in rounds(rng, capacity):
        ops += [_append(steps, dtype), reading("t")]
        if WRONG_LENGTH not in avoid or steps.stop >= capacity:
            ops.append(LENGTH)
        count = rng.choice([*_steps.BATCH_SIZES, 64])
        priorities = _steps.priorities(rng, count)
        if zero_to_come and min(steps.stop, capacity) > 1 and rng.randint(0, 3) == 3:
            priorities[-1], zero_to_come = 0, False
        update = _update(priorities, column=COLUMN not in avoid)
        ops += [_sample(count), update, _sample(rng.choice(_steps.BATCH_SIZES))]
        ops.append(reading("priority_weight"))
        if rng.randint(0, 4) == 4:
            ops.append(setting(*rng.choice(_SETTINGS)))
    args = _args(rng.choice([0.4, 0.1]), rng.choice([0.6, 0.5, 1.0]), rng.choice([1.0, 10.0]))
    return Scenario((args, capacity), ops, seed=rng.randint(0, 9999), data=f"{dtype} states")


def _after_two(*ops: Op) -> Scenario:
    """Append two steps, which get the tree indices 3 and 4, and then run `ops`."""
    return Scenario((_args(0.4, 1.0, 1e9), 4), [_append(range(2)), *ops])


def _signed(sign: int) -> list[Scenario]:
    ops = [_append(range(4)), _update(sign * _steps.ERRORS, (3, 4, 5, 6)), _sample(16)]
    return [Scenario((_args(0.4, 0.5, 1.0), 4), ops)]


WRONG_LENGTH = Fault("len() is always the capacity.", [Probe(_after_two(LENGTH), returned(4))])
ALL_ZERO = Fault(
    "sampling hangs when every priority is 0.",
    [Probe(_after_two(_update(np.zeros(2), (3, 4)), _sample(1, may_hang=True)), hung)],
    refused=True,
)
FLOAT32_SUMS = Fault(
    "priorities are summed in float32, which moves draws in a large memory. "
    "Seeded runs will change.",
    [Probe(_after_two(_update(np.array([2.0**24, 1]), (3, 4)), TREE_TOTAL), returned(2.0**24))],
)
COLUMN = Fault(
    "priorities of shape (B, 1) fail on a NumPy that no longer takes a row for a number.",
    [Probe(_after_two(_update(np.ones(2), (3, 4), column=True)), raised)],
)
ONE_SLOT = one_slot(Scenario((_args(0.4, 1.0, 1.0), 1), [_append(range(1), may_hang=True)]))

FAMILY = Family(
    "prioritized_memory",
    "PrioritizedReplayMemory",
    {
        "append": ("state", "action", "reward", "next_state", "done"),
        "sample": ("batch_size",),
        "update_priorities": ("idxs", "priorities"),
    },
    Scenario((_args(0.4, 0.5, 1.0), 8), [_append(range(8)), _sample(2)]),
    _scenario,
    [WRONG_LENGTH, ALL_ZERO, FLOAT32_SUMS, COLUMN, ONE_SLOT],
    _signed,
)
