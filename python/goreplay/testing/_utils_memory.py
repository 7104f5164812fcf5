"""Scenarios and known faults for utils_memory.py."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.devices import import_torch
from .._base.types import Array
from . import _steps
from ._outcomes import Outcome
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
    one_slot,
    returned,
    rounds,
    sampling,
)
from ._steps import Episodes

_WEIGHTS = "result[6]"


def _reward(step: int) -> float:
    """Alternately an int from the whole int8 range, and a float, which the memory truncates."""
    return _steps.reward(step) if step % 2 else (step * 37 + 128) % 256 - 128


def _push(
    steps: range, episodes: Episodes, reward: Callable[[int], Any] = _reward, **options: Any
) -> Op:
    def values(step: int) -> dict[str, Any]:
        folded = import_torch("the parity check").from_numpy(episodes.stack(step, 5)[None])
        return {
            "folded_state": folded,
            "action": _steps.action(step),
            "reward": reward(step),
            "done": episodes.ends_at(step),
        }

    return adding("push", steps, values, **options)


def _sample(count: int, beta: float) -> Op:
    return sampling("sample", count, beta, weights=_WEIGHTS)


def _update(priorities: Array, indices: Sequence[int] = ()) -> Op:
    def call(side: Side) -> None:
        torch = import_torch("the parity check")
        column = torch.tensor(priorities[:, None], dtype=torch.float32, requires_grad=not indices)
        side.memory.update_priorities(torch.tensor(indices) if indices else side.sample[5], column)

    where = f"torch.tensor({indices})" if indices else "the sampled indices"
    column = f"torch.tensor({priorities[:, None].tolist()}, requires_grad={not indices})"
    return Op(f"update_priorities({where}, {column})", call)


def _scenario(rng: random.Random, avoid: Sequence[Fault]) -> Scenario:
    capacity, episodes = rng.choice(_steps.CAPACITIES), Episodes.chosen(rng, _steps.SHORT)
    capacity = max(capacity, 2) if ONE_SLOT in avoid else capacity
    # Set at most one priority to 0, so that the total stays positive.
    ops, zero_to_come = [], ZERO_WEIGHTS not in avoid
    for steps in rounds(rng, capacity):
        count, beta = rng.choice(_steps.BATCH_SIZES), rng.choice([0.4, 1.0, 0.0, 0.75])
        priorities = _steps.priorities(rng, count)
        if FLOAT32_SUMS in avoid:
            priorities = np.ceil(priorities * 256) / 256  # float32 sums these exactly
        if zero_to_come and min(steps.stop, capacity) > 1 and rng.randint(0, 3) == 3:
            priorities[-1], zero_to_come = 0, False
        ops += [_push(steps, episodes), LENGTH, _sample(count, beta), _update(priorities)]
        ops.append(_sample(rng.randint(1, 3), beta))
    args = (5, capacity, rng.choice([0.6, 1.0]), "cpu", *rng.choice([(), (False,)]))
    return Scenario(args, ops, seed=rng.randint(0, 9999), data=str(episodes))


def _after_two(*ops: Op) -> Scenario:
    return Scenario((5, 4, 0.6, "cpu"), [_push(range(2), Episodes((9,))), *ops])


def _pushing(text: str, reward: Callable[[int], Any]) -> Probe:
    op = replace(_push(range(2, 3), Episodes((9,)), reward), text=f"push(step 2, reward {text})")
    return Probe(_after_two(op), lambda outcome: bool(outcome.leaves))


def _signed(sign: int) -> list[Scenario]:
    update = _update(sign * _steps.ERRORS, (0, 1, 2, 3))
    return [Scenario((5, 4, 0.6, "cpu"), [_push(range(4), Episodes((9,))), update, _sample(16, 1)])]


def _no_weights(outcome: Outcome) -> bool:
    return np.array_equal(outcome.data(_WEIGHTS), [0, 0])


WRAPPED_REWARD = Fault(
    "a reward outside -128..127 can wrap around silently.",
    [
        _pushing("200", lambda step: 200),
        _pushing("tensor(200)", lambda step: import_torch("the parity check").tensor(200)),
    ],
    refused=True,
)
ZERO_WEIGHTS = Fault(
    "one priority of 0 makes every weight 0.",
    [Probe(_after_two(_update(np.array([0.0, 2]), (0, 1)), _sample(2, 0.5)), _no_weights)],
)
FLOAT32_SUMS = Fault(
    "priorities that come as a tensor round the tree's sums to float32. Seeded runs will change.",
    [Probe(_after_two(_update(np.array([2.0**24]), (0,)), TREE_TOTAL), returned(2.0**24))],
)
ONE_SLOT = one_slot(Scenario((5, 1, 0.6, "cpu"), [_push(range(1), Episodes((9,)), may_hang=True)]))

FAMILY = Family(
    "utils_memory",
    "Prioritized_ReplayMemory",
    {
        "push": ("folded_state", "action", "reward", "done"),
        "sample": ("batch_size", "beta"),
        "update_priorities": ("batch_indice", "batch_priority"),
    },
    Scenario((5, 8, 0.6, "cpu"), [_push(range(8), Episodes((9,))), _sample(2, 0.5)]),
    _scenario,
    [WRAPPED_REWARD, ZERO_WEIGHTS, FLOAT32_SUMS, ONE_SLOT],
    _signed,
)
