"""A shard's share of a batch: made small for the network, and joined with the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..._base.types import Array, Shape
from ..._native import wire
from ..._schema.layout import Layout
from ...batch import Batch

Empty: TypeAlias = Callable[[Shape, np.dtype[Any]], Array]
_MIN_ENCODED_FRAME_BYTES = 256


@dataclass
class _Pair:
    """One leaf of the observations."""

    obs: Array
    next_obs: Array


@dataclass
class _Encoded:
    """A _Pair in which each frame is stored as its difference from the one before."""

    data: Array
    row: Shape
    dtype: np.dtype[Any]
    frame_bytes: int


def pack(batch: Batch, layout: Layout, empty: Empty) -> Batch:
    """Shrink a batch for the network. The result's `obs` holds both `obs` and `next_obs`."""
    fields = iter(layout.obs_fields)

    def pair(obs: Array, next_obs: Array) -> _Pair | _Encoded:
        field = next(fields)
        frame = field["size"] // (1 if field["interleaved"] else max(field["frames"], 1))
        if frame < _MIN_ENCODED_FRAME_BYTES:
            return _Pair(obs, next_obs)
        return _Encoded(wire.encode(obs, next_obs, frame, empty), obs.shape[1:], obs.dtype, frame)

    return replace(batch, obs=each_array(pair, batch.obs, batch.next_obs), next_obs=None)


def join(count: int, places: list[Array], shares: list[Batch], empty: Empty) -> Batch:
    """Put each share in its rows of one batch.

    It copies even a single share, because Ray's arrays are read-only and pin its object store.
    """

    def arrays(*parts: Array) -> Array:
        whole = empty((count, *parts[0].shape[1:]), parts[0].dtype)
        for rows, part in zip(places, parts, strict=True):
            whole[rows] = part
        return whole

    def leaves(*parts: Any) -> Array | _Pair:
        first = parts[0]
        if isinstance(first, _Pair):
            return _Pair(arrays(*(x.obs for x in parts)), arrays(*(x.next_obs for x in parts)))
        if isinstance(first, _Encoded):
            obs, next_obs = (empty((count, *first.row), first.dtype) for _ in range(2))
            for rows, part in zip(places, parts, strict=True):
                wire.decode(part.data, part.frame_bytes, obs, next_obs, rows)
            return _Pair(obs, next_obs)
        return arrays(*parts)

    batch = Batch(**each_array(leaves, *map(vars, shares)))
    batch.next_obs = each_array(lambda pair: pair.next_obs, batch.obs)
    batch.obs = each_array(lambda pair: pair.obs, batch.obs)
    return batch


def each_array(function: Callable[..., Any], *values: Any) -> Any:
    """Apply a function to the matching leaves of values that nest alike."""
    first = values[0]
    if isinstance(first, dict):
        return {key: each_array(function, *(value[key] for value in values)) for key in first}
    if isinstance(first, list | tuple):
        return type(first)(each_array(function, *items) for items in zip(*values, strict=True))
    return None if first is None else function(*values)
