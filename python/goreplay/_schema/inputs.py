"""Turns the arguments of `add`, or of `add_vector` and `extend`, into a table of spans for Go."""

import functools
import math
from collections.abc import Callable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from .._native._bridge import Packer
from .arrays import BOOL, FLOAT64, INT64, conform, to_vector
from .parts import Leaf, Part

# obs, action, reward, next_obs, terminated, truncated, error, extras. Naming them would slow `add`.
Steps: TypeAlias = tuple[Any, Any, Any, Any, Any, Any, Any, Any]
_Convert: TypeAlias = Callable[[str, Leaf, Any, int | None], Any]
_FLAG = Leaf((), BOOL)


class StepInputs:
    def __init__(self, obs: Part, action: Part, extras: Part, reward: Leaf) -> None:
        self._obs, self._action, self._extras = obs, action, extras
        self._flat = obs.skeleton is None and action.skeleton is None and not extras.leaves
        # In the order in which they are checked, which is that of the arguments.
        groups = {
            "obs": _entries("obs", obs),
            "action": _entries("action", action),
            "reward": [_entry("reward", reward)],
            "next_obs": _entries("next_obs", obs),
            "terminated": [_entry("terminated", _FLAG)],
            "truncated": [_entry("truncated", _FLAG, _truncated)],
            "error": [_entry("error", Leaf((), FLOAT64), _errors, optional=True)],
            "extras": _entries("extras", extras),
        }
        order = [
            "terminated",
            "truncated",
            "error",
            "next_obs",
            "obs",
            "action",
            "extras",
            "reward",
        ]
        self._one = _packer(groups, order).pack
        groups["ids"] = [_entry("ids", Leaf((), INT64))]
        groups["where"] = [_entry("where", _FLAG, optional=True)]
        self._many = _packer(groups, ["ids", "where", *order]).pack

    def one(self, step: Steps) -> SupportsIndex:
        """For the facade's Add."""
        obs, action, reward, next_obs, terminated, truncated, error, extras = step
        if self._flat and extras is None:
            return self._one(None, obs, action, reward, next_obs, terminated, truncated, error)
        return self._one(None, *self._leaves(step))

    def many(self, steps: Steps, ids: Any, where: Any) -> SupportsIndex:
        """For the facade's AddMany."""
        values = steps[:-1] if self._flat and steps[-1] is None else self._leaves(steps)
        return self._many(len(ids), *values, ids, where)

    def _leaves(self, steps: Steps) -> list[Any]:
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


def _convert(name: str, leaf: Leaf, value: Any, rows: int | None) -> Any:
    if rows is None:
        return leaf.span(name, value)
    return conform(name, value, (rows, *leaf.shape), leaf.dtype)


def _truncated(name: str, leaf: Leaf, value: Any, rows: int | None) -> Any:
    if rows is not None and value is False:
        return bytes(rows)
    return _convert(name, leaf, value, rows)


def _errors(name: str, leaf: Leaf, value: Any, rows: int | None) -> Any:
    return _convert(name, leaf, value if rows is None else to_vector(name, value), rows)


def _entry(
    name: str, leaf: Leaf, convert: _Convert = _convert, optional: bool = False
) -> tuple[Any, ...]:
    code, size = np.empty(1, leaf.dtype).data.format, math.prod(leaf.shape) * leaf.dtype.itemsize
    return code, leaf.shape, size, optional, leaf.dtype.type, functools.partial(convert, name, leaf)


def _entries(name: str, part: Part) -> list[tuple[Any, ...]]:
    return [_entry(path, leaf) for path, leaf in zip(part.paths(name), part.leaves, strict=True)]


def _packer(groups: dict[str, list[tuple[Any, ...]]], order: list[str]) -> Packer:
    """`order` is that of the spans."""
    places = [(name, at) for name in order for at in range(len(groups[name]))]
    return Packer(
        np.ndarray,
        tuple(
            (places.index((name, at)), *entry)
            for name, entries in groups.items()
            for at, entry in enumerate(entries)
        ),
    )
