"""A reward that is a dict. The engine sums one vector, so its leaves lie side by side."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from .._native.constants import NO_AGENT, NOT_GIVEN
from .parts import Part
from .skeletons import key_paths


def shape_of(reward: Part) -> Shape:
    """The shape of the engine's one array for a step's reward."""
    if reward.skeleton is None:
        return reward.leaves[0].shape
    return (sum(math.prod(leaf.shape) for leaf in reward.leaves),)


def joined(reward: Part, value: Any, leading: Shape, name: str = "reward") -> Array:
    if reward.skeleton is None:
        return reward.leaves[0].column(name, value, leading)
    return _side_by_side(reward, reward.columns(name, value, leading), leading)


def update(reward: Part, agents: Sequence[Any], value: Any, leading: Shape) -> tuple[Array, Array]:
    """The `owners` and the `rewards` of Go's UpdateRewards. A dict may leave keys out."""
    found = [*zip(reward.columns("rewards", value, leading, True), reward.leaves, strict=True)]
    numbers = {(name,): number for number, name in enumerate(agents)}
    by_leaf = [
        NOT_GIVEN if column is None else numbers.get(keys[:1], NO_AGENT)
        for (column, _), keys in zip(found, key_paths(reward.skeleton), strict=True)
    ]
    owners = np.repeat(np.array(by_leaf, np.int64), [math.prod(leaf.shape) for _, leaf in found])
    columns = [leaf.blank(leading) if x is None else x for x, leaf in found]
    return owners, _side_by_side(reward, columns, leading)


def _side_by_side(reward: Part, columns: list[Array], leading: Shape) -> Array:
    found = zip(columns, reward.leaves, strict=True)
    return np.concatenate([x.reshape(*leading, math.prod(leaf.shape)) for x, leaf in found], -1)


def apart(reward: Part, array: Array) -> Any:
    """The reverse of `joined`."""
    if reward.skeleton is None:
        return array
    ends = np.cumsum([math.prod(leaf.shape) for leaf in reward.leaves])
    found = zip(np.split(array, ends[:-1], -1), reward.leaves, strict=True)
    return reward.build(x.reshape(array.shape[:-1] + leaf.shape).copy() for x, leaf in found)
