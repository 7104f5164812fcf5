"""How a record's values are cut into frames, and which pool each frame goes to."""

import math
from typing import Any

from .._schema.fields import observation_field
from .columns import Column

# Below this size, sharing a value would save less than finding and counting it costs.
_MIN_FRAME_BYTES = 64
# Each size of frame has a pool of its own. Once there are this many, values of further sizes are
# cut into chunks of one size, so that arrays of any length can be stored.
_MAX_POOLS, _CHUNK_BYTES = 32, 4096


def size_of(column: Column) -> int:
    return math.prod(column.shape) * column.dtype.itemsize


def cut_for(column: Column, pools: set[tuple[int, int]]) -> dict[str, Any]:
    """How to cut a column's values into frames. The pool that this needs is added to `pools`."""
    field = observation_field(column.shape, column.dtype)
    size, frames = field["size"], field["frames"]
    if size < _MIN_FRAME_BYTES:
        return _cut(0, 0)
    cut = _cut(frames, size // frames, field["item_size"], field["float"], field["interleaved"])
    if "groups" in field:
        cut["groups"] = field["groups"]
    if pool_of(cut) not in pools and len(pools) >= _MAX_POOLS:
        cut = _cut(size // _CHUNK_BYTES, _CHUNK_BYTES)
    pools.add(pool_of(cut))
    return cut


def _cut(
    frames: int, size: int, item_size: int = 1, is_float: bool = False, interleaved: bool = False
) -> dict[str, Any]:
    return {
        "frames": frames,
        "frame_size": size,
        "item_size": item_size,
        "float": is_float,
        "interleaved": interleaved,
    }


def pool_of(cut: dict[str, Any]) -> tuple[int, int]:
    return cut["frame_size"], cut["item_size"] if cut["float"] else 0
