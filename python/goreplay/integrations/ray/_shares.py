"""A shard's share of a batch: made small for the network, and joined with the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..._base.types import Array, Shape
from ..._native import loader
from ..._native._bridge import call
from ..._schema.layout import Layout
from ...batch import Batch

Empty: TypeAlias = Callable[[Shape, np.dtype[Any]], Array]
_MIN_CHAINED_FRAME_BYTES, _LENGTH_BYTES = 256, 4  # the latter is frames.lengthSize, in Go


@dataclass
class _Pair:
    """One leaf of the observations."""

    obs: Array
    next_obs: Array


@dataclass
class _Encoded:
    """A _Pair in which each frame is told by how it differs from the one before."""

    data: Array
    row: Shape
    dtype: np.dtype[Any]
    sizes: tuple[int, int]  # of a row and a frame


def pack(batch: Batch, layout: Layout, empty: Empty) -> Batch:
    """The result's `obs` stands for `next_obs` too."""
    fields = iter(layout.obs_fields)

    def pair(obs: Array, next_obs: Array) -> _Pair | _Encoded:
        field = next(fields)
        frame = field["size"] // (1 if field["interleaved"] else max(field["frames"], 1))
        if frame < _MIN_CHAINED_FRAME_BYTES:
            return _Pair(obs, next_obs)
        sizes = math.prod(obs.shape[1:]) * obs.itemsize, frame
        room = empty((2 * obs.nbytes // frame * (frame + _LENGTH_BYTES),), np.dtype(np.uint8))
        spans = [obs, next_obs, np.arange(len(obs)), room]
        length = call(loader.bindings().EncodeLong, spans, *sizes)
        return _Encoded(room[:length], obs.shape[1:], obs.dtype, sizes)

    return replace(batch, obs=each_array(pair, batch.obs, batch.next_obs), next_obs=None)


def join(count: int, places: list[Array], shares: list[Batch], empty: Empty) -> Batch:
    """Put each share in its rows. Always a copy: Ray's arrays are read-only, and pin its store."""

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
            both = [empty((count, *first.row), first.dtype) for _ in range(2)]
            for rows, chain in zip(places, parts, strict=True):
                call(loader.bindings().DecodeLong, [*both, rows, chain.data], *chain.sizes)
            return _Pair(*both)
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
