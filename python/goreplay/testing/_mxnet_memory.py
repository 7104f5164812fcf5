"""Scenarios and known faults for mxnet_memory.py."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _steps
from ._outcomes import Outcome
from ._scenario import (
    Family,
    Fault,
    Op,
    Probe,
    Scenario,
    Side,
    adding,
    hung,
    raised,
    reading,
    rounds,
    sampling,
)
from ._steps import Episodes

_SAMPLERS = ("sample", "sample_inplace", "sample_last", "sample_mix")


class _Setup(NamedTuple):
    history: int
    capacity: int
    start: int
    episodes: Episodes
    state_dim: tuple[int, ...] = (3,)
    action_dim: tuple[int, ...] = ()

    @property
    def state_dtype(self) -> str:
        return "float32" if self.state_dim == (3,) else "uint8"

    def scenario(self, ops: Sequence[Op], seed: int = 0) -> Scenario:
        keywords: dict[str, Any] = {
            "memory_size": self.capacity,
            "replay_start_size": self.start,
            "state_dim": self.state_dim,
        }
        if self.state_dtype != "uint8":
            keywords["state_dtype"] = self.state_dtype
        if self.action_dim:
            keywords |= {"action_dim": self.action_dim, "action_dtype": "float32"}
        return Scenario((self.history,), ops, keywords, seed, str(self.episodes))

    def append(self, steps: range) -> Op:
        def values(step: int) -> dict[str, Any]:
            # Float64 tests the memory's cast. Values are at least 1, so 0 means an unwritten slot.
            state = _steps.fractions(step, int(np.prod(self.state_dim))) * 254 + 1
            if self.state_dim == (84, 84):
                state = state.astype(np.uint8)
            action: Any = _steps.action(step)
            if self.action_dim:
                action = _steps.fractions(step + 1, *self.action_dim)
            return {
                "obs": state.reshape(self.state_dim),
                "action": action,
                "reward": _steps.reward(step),
                "terminate_flag": self.episodes.ends_at(step),
            }

        return adding("append", steps, values)

    def sample(self, method: str, count: int, offset: int = 0, back: int = 1, **options: Any) -> Op:
        if method == "sample":
            return sampling(method, count, **options)
        rest = (offset, -back) if method == "sample_mix" else (offset,)
        # The array has spare rows, to check that the sampler leaves them untouched.
        shape = (offset + count + 1, self.history + 1, *self.state_dim)

        def call(side: Side) -> Any:
            states = np.full(shape, 7, self.state_dtype)
            return states, getattr(side.memory, method)(count, states, *rest)

        text = (
            f"states = np.full({shape}, 7, {self.state_dtype!r}); "
            f"states, {method}({count}, states, {', '.join(map(str, rest))})"
        )
        return Op(text, call, needs=method, **options)


def _sample(rng: random.Random, setup: _Setup, stored: range, overruns: bool) -> list[Op]:
    """One call of a random sampler, or none if it would trigger a fault or never end.

    A window is `history + 1` steps in a row. It is valid unless an episode ends inside it.
    """
    method, count = rng.choice(_SAMPLERS), rng.choice(_steps.BATCH_SIZES)
    offset, back, history = rng.randint(0, 2), rng.randint(1, 3), setup.history
    if len(stored) < count or len(stored) <= setup.start:
        return [setup.sample(method, count, offset, back, may_raise=True)]
    ends, newest = [setup.episodes.ends_at(step) for step in stored], len(stored) - history - 1
    valid = [first for first in range(newest + 1) if not any(ends[first : first + history])]
    if method == "sample_last":
        possible = len(valid) >= count
    else:
        possible = any(first < newest for first in valid)  # the newest is never drawn
        if method != "sample_inplace" and overruns:
            possible = possible and valid[0] == 0  # so stepping back stops at the oldest step
        if method == "sample_mix":
            possible = possible and valid[0] <= newest + 1 - back
    return [setup.sample(method, count, offset, back)] if possible else []


def _copy(side: Side) -> None:
    side.memory = side.memory.copy()


def _calling(method: str, **options: Any) -> Op:
    return Op(f"{method}()", lambda side: getattr(side.memory, method)(), needs=method, **options)


_COPY = Op("memory = memory.copy()", _copy, needs="copy")


def _scenario(rng: random.Random, avoid: Sequence[Fault]) -> Scenario:
    history = rng.choice([1, 2, 4, 3])
    setup = _Setup(
        history,
        history + rng.choice([2, 3, 4, 7, 12, 29]),
        history + rng.choice([0, 1, 3]),
        Episodes.chosen(rng, [*_steps.SHORT, 12, 40]),
        rng.choice([(3,), (2, 3), (), (84, 84)]),
        rng.choice([(), (4,), () if ACTION_DIM in avoid else (1,)]),
    )
    ops, first = [], 0
    for steps in rounds(rng, setup.capacity):
        stored = range(max(first, steps.stop - setup.capacity), steps.stop)
        ops += [setup.append(steps), *map(reading, ("top", "size", "sample_enabled"))]
        ops.append(_calling("latest_slice", may_raise=len(stored) < history))
        for _ in range(4):
            ops += _sample(rng, setup, stored, OVERRUN in avoid)
        event = rng.choice([""] * 8 + ["copy", "copy", "clear", "reset"])
        if event == "copy" and (setup.state_dim or SCALAR_COPY not in avoid):
            ops.append(_COPY)
        elif event in ("clear", "reset"):
            ops.append(_calling(event, if_missing="stop"))
            first = steps.stop
    return setup.scenario(ops, rng.randint(0, 9999))


def _probing(setup: _Setup, pushes: int, op: Op) -> Scenario:
    return setup.scenario([setup.append(range(pushes)), op])


def _read_unwritten(outcome: Outcome) -> bool:
    return bool((outcome.data("result[0]") == 0).any())


# The original steps backwards from an invalid window until it finds a valid one. Here the first
# four steps each end an episode, so it steps past the oldest step.
_EARLY_ENDS = _Setup(2, 32, 2, Episodes((1, 1, 1, 1, 20)))
_ALL_ENDS = _Setup(2, 6, 2, Episodes((1,)))
_PLAIN = _Setup(2, 16, 2, Episodes((20,)))

OVERRUN = Fault(
    "a walk back from an episode's end can pass the oldest step, and return slots that were "
    "never written or that cross the write head. Seeded runs will change from the first such walk.",
    [
        Probe(_probing(_EARLY_ENDS, 9, _EARLY_ENDS.sample(method, 8)), _read_unwritten)
        for method in ("sample", "sample_mix", "sample_last")
    ],
    refused=True,
)
NO_WINDOW = Fault(
    "sampling hangs when no window is free of an episode's end.",
    [
        Probe(
            _probing(_ALL_ENDS, 6, _ALL_ENDS.sample(method, 1, may_hang=True)),
            hung,
        )
        for method in _SAMPLERS
    ],
    refused=True,
)
ACTION_DIM = Fault(
    "sampling fails with action_dim=(1,).",
    [Probe(_probing(_PLAIN._replace(action_dim=(1,)), 9, _PLAIN.sample("sample", 2)), raised)],
)
SCALAR_COPY = Fault(
    "copy() fails with state_dim=().",
    [Probe(_probing(_PLAIN._replace(state_dim=()), 9, _COPY), raised)],
)

FAMILY = Family(
    "mxnet_memory",
    "ReplayMemory",
    {
        "append": ("obs", "action", "reward", "terminate_flag"),
        "sample": ("batch_size",),
        "latest_slice": (),
    },
    _probing(_PLAIN, 16, _PLAIN.sample("sample", 2)),
    _scenario,
    [OVERRUN, NO_WINDOW, ACTION_DIM, SCALAR_COPY],
    advice="  goreplay's class has its own RandomState(123456). To keep a seeded run the same,\n"
    "  give it the generator that yours uses, which your exploration may share:\n"
    "    memory.rng = get_numpy_rng()",
)
