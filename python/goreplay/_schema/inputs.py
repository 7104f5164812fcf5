"""Takes the arguments of `add`, `add_vector` and `extend` apart into the arrays that Go wants."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._native.replay import Input, Steps
from .arrays import BOOL, FLOAT64, INT64, conform, to_vector
from .parts import Leaf, Part

_Convert: TypeAlias = Callable[[str, Leaf, Any, int | None], Any]
_FLAG = Leaf((), BOOL)


class StepInputs:
    """For one layout: what each array must be, and how to convert one that is something else."""

    def __init__(self, obs: Part, action: Part, extras: Part, reward: Leaf) -> None:
        self._obs, self._action, self._extras = obs, action, extras
        self.flat = obs.skeleton is None and action.skeleton is None and not extras.leaves
        self.by_argument = {
            "obs": _inputs("obs", obs),
            "action": _inputs("action", action),
            "reward": [_input("reward", reward)],
            "next_obs": _inputs("next_obs", obs),
            "terminated": [_input("terminated", _FLAG)],
            "truncated": [_input("truncated", _FLAG, _truncated)],
            "error": [_input("error", Leaf((), FLOAT64), _errors, optional=True)],
            "extras": _inputs("extras", extras),
        }
        self.ids = _input("ids", Leaf((), INT64))
        self.where = _input("where", _FLAG, optional=True)

    def leaves(self, steps: Steps) -> list[Any]:
        """The value for each input of `by_argument`, as the caller gave it."""
        obs, action, reward, next_obs, terminated, truncated, error, extras = steps
        return [
            *self._obs.flattened("obs", obs),
            *self._action.flattened("action", action),
            reward,
            *self._obs.flattened("next_obs", next_obs),
            terminated,
            truncated,
            error,
            *(() if extras is None else self._extras.flattened("extras", extras)),
        ]

    def columns(self, steps: Steps, rows: int) -> list[Any]:
        """Each leaf of many steps as an array, to slice. Raises as adding the steps would."""
        inputs = (each for group in self.by_argument.values() for each in group)
        return [
            None if value is None and each.optional else each.convert(value, rows)
            for each, value in zip(inputs, self.leaves(steps), strict=True)
        ]

    def steps(self, leaves: list[Any]) -> Steps:
        """The reverse of `leaves`."""
        rest = iter(leaves)
        obs, action, reward = self._obs.build(rest), self._action.build(rest), next(rest)
        next_obs, terminated, truncated = self._obs.build(rest), next(rest), next(rest)
        error, extras = next(rest), self._extras.build(rest) if self._extras.leaves else None
        return obs, action, reward, next_obs, terminated, truncated, error, extras


def _convert(name: str, leaf: Leaf, value: Any, rows: int | None) -> Any:
    if rows is None:
        return leaf.converted(name, value)
    return conform(name, value, (rows, *leaf.shape), leaf.dtype)


def _truncated(name: str, leaf: Leaf, value: Any, rows: int | None) -> Any:
    if rows is not None and value is False:
        return np.zeros(rows, BOOL)
    return _convert(name, leaf, value, rows)


def _errors(name: str, leaf: Leaf, value: Any, rows: int | None) -> Any:
    return _convert(name, leaf, value if rows is None else to_vector(name, value), rows)


def _input(name: str, leaf: Leaf, convert: _Convert = _convert, optional: bool = False) -> Input:
    return Input(leaf.shape, leaf.dtype, functools.partial(convert, name, leaf), optional)


def _inputs(name: str, part: Part) -> list[Input]:
    return [_input(path, leaf) for path, leaf in zip(part.paths(name), part.leaves, strict=True)]
