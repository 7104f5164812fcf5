"""Finds the sliding window in an observation whose shape does not give it away.

A flat stack looks like any other vector, but its `next_obs` is its `obs` moved along an axis.
"""

import math
from collections.abc import Iterator

import numpy as np

from .._base.checks import MAX_HISTORY
from .._base.types import Array, Shape
from .fields import Field

# What a cut costs for each step, beside the bytes that are new.
_FRAME_HEAD_BYTES, _REFERENCES_BYTES = 24, 16
_WORTHWHILE = 0.75  # of the bytes of the whole value
_STEPS_TO_TRY = 8


def sliding_field(usual: Field, obs: Array, next_obs: Array) -> Field:
    """The cut for a leaf, given its first steps. `usual` is the one for its shape."""
    shape = obs.shape[1:]
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    if not usual["frames"] or not axes:
        return usual
    # The axes along which the usual cut already finds a window's frames again.
    leading = [x for x in axes if usual["frames"] % math.prod(shape[: x + 1]) == 0]
    usual_axes = axes[-1:] if usual["interleaved"] else leading
    for before, after in zip(obs[:_STEPS_TO_TRY], next_obs, strict=False):
        shifts = {axis: by for axis in axes if (by := _shift(before, after, axis))}
        # A step in which nothing moves still shows a window that was padded by repeating its first
        # frame. But any blank or plain picture repeats too.
        if before.tobytes() == after.tobytes() and not _is_padding(before, shifts):
            continue
        if (
            len(axes) > 3
            and shifts.get(axes[0]) == 1
            and _cuts_planes_in_vain(usual, shape[axes[0]])
        ):
            return _recut(usual, shape[axes[0]], False)
        if any(axis in shifts for axis in usual_axes):
            break
        cuts = [cut for axis, by in shifts.items() for cut in _cuts(usual, shape, axis, by)]
        cost, frames, interleaved = min(cuts, default=(math.inf, 0, False))
        if cost <= _WORTHWHILE * usual["size"]:
            return _recut(usual, frames, interleaved)
    return usual


def _recut(usual: Field, frames: int, interleaved: bool) -> Field:
    field = usual | {"frames": frames, "interleaved": interleaved}
    field.pop("groups", None)
    return field


def _cuts_planes_in_vain(usual: Field, depth: int) -> bool:
    """Whether a stack of pictures is faster with each kept whole, and as small.

    Planes of floats stay apart, since each may have a scaling of its own.
    """
    return depth < usual["frames"] and (usual["interleaved"] or not usual["float"])


def _is_padding(value: Array, shifts: dict[int, int]) -> bool:
    return len(shifts) == 1 and bool((value != value.flat[0]).any())


def _divisors(number: int) -> list[int]:
    small = [x for x in range(1, math.isqrt(number) + 1) if number % x == 0]
    return sorted({*small, *(number // x for x in small)})


def _shift(before: Array, after: Array, axis: int) -> int:
    """The fewest entries by which an axis has moved, in either direction, or 0."""
    old, new = (np.moveaxis(x, axis, 0) for x in (before, after))
    still = old.tobytes() == new.tobytes()
    for by in _divisors(len(old))[:-1]:
        for first, then in ((old, new), (old[::-1], new[::-1])):
            kept, moved = first[by:], then[:-by]
            # The ends are compared first, since nearly every guess is wrong.
            fits = all(kept[at].tobytes() == moved[at].tobytes() for at in (0, -1, slice(None)))
            if fits and (still or _brings_news(first[:by], kept, then[-by:])):
                return by
    return 0


def _brings_news(dropped: Array, kept: Array, entered: Array) -> bool:
    """False for a mark that moves over a blank background, which also shifts the whole picture."""
    changed = dropped != entered
    return bool(changed.mean() > 0.5 or (changed.any() and (kept != kept.flat[0]).any()))


def _cuts(usual: Field, shape: Shape, axis: int, by: int) -> Iterator[tuple[float, int, bool]]:
    """Each way to cut such a window: its bytes a step, its frames, and whether they interleave."""
    size, rows, depth = usual["size"], math.prod(shape[:axis]), shape[axis] // by
    # A frame may span several steps of the window. Each step then brings one new frame for each
    # row, and finds the others in earlier steps. That takes fewer references in a deep window.
    options = [(rows * depth // span, rows, False) for span in _divisors(depth)[:-1]]
    if rows * shape[axis] * usual["item_size"] == size and usual["item_size"] in (1, 2, 4, 8):
        options.append((shape[axis], by, True))
    for frames, new, interleaved in options:
        if frames <= MAX_HISTORY:
            cost = new * (size / frames + _FRAME_HEAD_BYTES) + frames * _REFERENCES_BYTES
            yield cost, frames, interleaved
