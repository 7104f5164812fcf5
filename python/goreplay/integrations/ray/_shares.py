"""A shard's share of a batch: made small for the network, and joined with the others."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array
from ..._native import wire
from ..._native.wire import Empty
from ..._schema.layout import Layout
from ..._schema.leaves import VaryingLeaf
from ..._steps.reader import Plan
from ...ragged import concatenated

_MIN_ENCODED_FRAME_BYTES = 256


class Share(NamedTuple):
    """Some rows of each array of a Plan."""

    # Bytes for an array of a fixed shape. For observations, also the size of a frame and a message
    # of Go's package wire. That has `obs` and `next_obs` together, and the second is then None.
    # So is an array that the caller will fill.
    arrays: list[Any]
    goals: list[Any] | None  # if hindsight has relabelled these rows


def _sides(plan: Plan, leaf: int) -> list[int]:
    """The places of a leaf of the observations, in `obs` and `next_obs` if they are wanted."""
    return [plan.places[name] + leaf for name in ("obs", "next_obs") if name in plan.places]


def pack(plan: Plan, arrays: list[Any], layout: Layout, empty: Empty) -> Share:
    goals = plan.relabelling.used(arrays) if plan.relabelling else None
    plain = {at for at, (_, leaf, _) in enumerate(plan.arrays) if not isinstance(leaf, VaryingLeaf)}
    for leaf, field in enumerate(layout.obs_fields):
        frame = field["size"] // (1 if field["interleaved"] else max(field["frames"], 1))
        if (
            frame >= _MIN_ENCODED_FRAME_BYTES
            and (sides := _sides(plan, leaf))
            and sides[0] in plain
        ):
            message = wire.encode([arrays[at] for at in sides], frame, empty)
            arrays[sides[-1]], arrays[sides[0]] = None, (frame, message)
            plain -= {*sides}
    plain -= {at for at, x in enumerate(arrays) if x is None}
    return Share([x.tobytes() if at in plain else x for at, x in enumerate(arrays)], goals)


def join(plan: Plan, shares: list[tuple[Array, Share]], empty: Empty) -> list[Any]:
    """The arrays of a batch, from shares with their rows. Rows count along all `batches`."""
    order = np.concatenate([rows for rows, _ in shares])
    drawn = plan.arrays[plan.places["weights"]][2]
    arrays, by_row = [], []
    for at, (name, leaf, axes) in enumerate(plan.arrays):
        if name == "hindsight":
            break
        parts, row = [share.arrays[at] for _, share in shares], axes[len(drawn) :] + leaf.shape
        if isinstance(leaf, VaryingLeaf):
            whole = flat = concatenated(parts)[np.argsort(order).reshape(drawn)]
        else:
            whole = empty(drawn + row, leaf.dtype)
            flat = whole.reshape(math.prod(drawn), *row)
            _put_plain(flat, order, shares, parts)
        arrays.append(whole)
        by_row.append(flat)
    first = plan.places.get("obs", plan.places.get("next_obs", 0))
    for rows, share in shares:
        for at, part in enumerate(share.arrays):
            if type(part) is tuple:
                wire.decode(part[1], part[0], [by_row[x] for x in _sides(plan, at - first)], rows)
    if plan.relabelling:
        found = [(rows, share.goals) for rows, share in shares if share.goals]
        arrays += plan.relabelling.joined([x for x, _ in found], [x for _, x in found])
    return arrays


def _put_plain(
    flat: Array, order: Array, shares: list[tuple[Array, Share]], parts: list[Any]
) -> None:
    # Each shard cuts frames by its own first step, so only some may have encoded this leaf.
    if plain := [x for x in parts if type(x) is bytes]:
        if len(plain) < len(parts):
            order = np.concatenate(
                [x[0] for x, part in zip(shares, parts, strict=True) if type(part) is bytes]
            )
        flat[order] = np.ndarray((len(order), *flat.shape[1:]), flat.dtype, b"".join(plain))
