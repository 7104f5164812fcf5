"""Decides how the engine cuts a value into frames.

Every cut gives back the same value. A good one lets steps share frames, and so saves memory.
"""

import math
from typing import Any, TypedDict

import numpy as np

from .._base.types import Shape

# Two copies of a value this small take no more room than a frame and two references to it.
_MAX_IN_ROW_BYTES = 24
_MAX_STACK, _MIN_SIDE = 32, 20
_MIN_STACKED_FRAME_BYTES = 64
# Each frame costs about 40 bytes, which a small picture in a large array would rarely earn back.
_MIN_INNER_FRAME_BYTES = 256
MAX_FRAMES = 1 << 14
_INTERLEAVED = (1, 2, 4, 8)  # the sizes of items that can be


class _Newer(TypedDict, total=False):
    """Keys that format 1 lacks, and that are left out unless they are needed."""

    varying: bool
    chained: bool  # whether a step's next_obs is read from the next step's row
    groups: int  # of interleaved frames, one after the other


class Field(_Newer):
    """How one array is kept in a row, as Go's store.Field reads it."""

    size: int
    item_size: int
    float: bool
    frames: int
    interleaved: bool


def inline_field(shape: Shape, dtype: np.dtype[Any]) -> Field:
    """A value that is kept in its row."""
    is_float = dtype.kind == "f" and dtype.isnative
    size = math.prod(shape) * dtype.itemsize
    return Field(size=size, item_size=dtype.itemsize, float=is_float, frames=0, interleaved=False)


def history_field(shape: Shape, dtype: np.dtype[Any], length: int) -> Field:
    """A stack of `length` frames of this shape, on a new first axis."""
    field = inline_field((length, *shape), dtype)
    field["frames"] = length if field["size"] else 0
    return field


def varying_field(length: int) -> Field:
    """A stack of `length` values of any size. To Go, its own size is that of their sizes."""
    return history_field((), np.dtype(np.int64), length) | {"varying": True}


def observation_field(shape: Shape, dtype: np.dtype[Any]) -> Field:
    """A value that other steps may share, whole or as the frames of a stack."""
    field = inline_field(shape, dtype)
    if field["size"] <= _MAX_IN_ROW_BYTES:
        return field
    field["frames"] = 1
    axes = [length for length in shape if length != 1]
    if len(axes) < 2 or _is_square_picture(axes):
        return field
    if len(axes) > 3 and (pictures := _cut_into_pictures(field, axes)):
        return pictures

    def could_stack(length: int) -> bool:
        return length <= _MAX_STACK and field["size"] // length >= _MIN_STACKED_FRAME_BYTES

    first, last = axes[0], axes[-1]
    # A last axis of three is taken for colour, not time. Its planes would never repeat in the next
    # step, so cutting along it would save nothing.
    on_last = could_stack(last) and last != 3 and dtype.itemsize in _INTERLEAVED
    if could_stack(first) and (len(axes) > 3 or not on_last or first <= last):
        field["frames"] = first
    elif on_last:
        field["frames"], field["interleaved"] = last, True
    return field


def _is_square_picture(axes: list[int]) -> bool:
    """Its rows are no stack, and would each be too short for a palette."""
    return axes[0] == axes[1] >= _MIN_SIDE and axes[2:] in ([], [3])


def _cut_into_pictures(field: Field, axes: list[int]) -> Field | None:
    """Take the last three axes for a stack or a picture, and the others for a batch of those."""
    *leading, first, middle, last = axes
    count = math.prod(leading)
    cuts = [field | {"frames": count}]
    if first <= _MAX_STACK and first < min(middle, last):
        cuts.insert(0, field | {"frames": count * first})
    elif (
        last <= _MAX_STACK
        and last != 3
        and last < min(first, middle)
        and field["item_size"] in _INTERLEAVED
    ):
        cuts.insert(0, field | {"frames": count * last, "interleaved": True, "groups": count})
    most = min(field["size"] // _MIN_INNER_FRAME_BYTES, MAX_FRAMES)
    return next((cut for cut in cuts if cut["frames"] <= most), None)
