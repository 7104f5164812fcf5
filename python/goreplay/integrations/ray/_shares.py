"""A shard's share of a batch: made small for the network, and joined with the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..._base.types import Array, Shape
from ..._native import wire
from ..._schema.layout import Layout
from ..._schema.skeletons import map_leaves
from ...batch import Batch
from ...ragged import RaggedArray, concatenated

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
        if frame < _MIN_ENCODED_FRAME_BYTES or "varying" in field:
            return _Pair(obs, next_obs)
        return _Encoded(wire.encode(obs, next_obs, frame, empty), obs.shape[1:], obs.dtype, frame)

    return replace(batch, obs=map_leaves(pair, batch.obs, batch.next_obs), next_obs=None)


def join(count: int, places: list[Array], shares: list[Batch], empty: Empty) -> Batch:
    """Put each share in its rows of one batch.

    It copies even a single share, because Ray's arrays are read-only and pin its object store.
    """

    def arrays(*parts: Any) -> Any:
        if isinstance(parts[0], RaggedArray):
            return concatenated(parts)[np.argsort(np.concatenate(places))]
        allocate = np.empty if parts[0].dtype.kind == "O" else empty
        whole = allocate((count, *parts[0].shape[1:]), parts[0].dtype)
        for rows, part in zip(places, parts, strict=True):
            whole[rows] = part
        return whole

    def leaves(*parts: Any) -> Any:
        # Each shard cuts frames by its own first step, so only some may have encoded this leaf.
        if encoded := next((x for x in parts if isinstance(x, _Encoded)), None):
            obs, next_obs = (empty((count, *encoded.row), encoded.dtype) for _ in range(2))
            for rows, part in zip(places, parts, strict=True):
                if isinstance(part, _Encoded):
                    wire.decode(part.data, part.frame_bytes, obs, next_obs, rows)
                else:
                    obs[rows], next_obs[rows] = part.obs, part.next_obs
            return _Pair(obs, next_obs)
        if isinstance(parts[0], _Pair):
            return _Pair(arrays(*(x.obs for x in parts)), arrays(*(x.next_obs for x in parts)))
        return arrays(*parts)

    batch = Batch(**map_leaves(leaves, *map(vars, shares)))
    batch.next_obs = map_leaves(lambda pair: pair.next_obs, batch.obs)
    batch.obs = map_leaves(lambda pair: pair.obs, batch.obs)
    return batch
