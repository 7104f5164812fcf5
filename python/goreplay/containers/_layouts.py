"""Decides how a `zeros` keeps its numbers. Every choice gives the same values.

A *packed* array has its rows in the engine, which stores each frame once. A *dense* one has a real
array behind it. A packed array can turn dense, and never the reverse.
"""

import math
from typing import Any

from .._base.types import Shape
from .._records.flattening import MAX_BYTES
from ._indexing import is_integer, picks_a_copy

# Sharing a smaller row saves little beside its bookkeeping, and takes many times as long as a copy.
SMALL_ROW_BYTES = 512
_SMALL_COMPRESSED_ROW_BYTES = 64
# The most frames in a stack or channels in an image, and the most lines in a frame.
_FEW, _MOST_LINES = 32, 1024
# Packing is judged once this share of the rows has been written. Before that, the rows may be only
# the first steps of many environments, which have nothing to share yet.
_JUDGED_SHARE, _FEWEST_JUDGED = 1 / 8, 64
_TOLERATED = 1.02


def leading_axes(shape: Shape, item_size: int) -> int:
    """How many axes count steps, such as environments and time. The rest make one stored row."""
    count = 1
    while _has_steps(row := shape[count:]) and math.prod(row[1:]) * item_size >= SMALL_ROW_BYTES:
        count += 1
    return count


def _has_steps(row: Shape) -> bool:
    """Whether the first axis of a value is more likely to count observations than to be in one."""
    axes = [length for length in row if length != 1]
    if len(axes) < 3 or (min(axes[:2]) > _FEW and max(axes[2:]) <= _FEW):  # an image, channels last
        return False
    if len(axes) == 3:
        return axes[0] > _FEW
    is_colour_stack = len(axes) == 4 and axes[0] <= 4 and axes[-1] == 3
    return not is_colour_stack


def starts_dense(row: Shape, item_size: int, compress: bool) -> bool:
    size = math.prod(row) * item_size
    if size < (min(_SMALL_COMPRESSED_ROW_BYTES, SMALL_ROW_BYTES) if compress else SMALL_ROW_BYTES):
        return True
    return (is_series(row) and not compress) or (len(row) > 1 and size > MAX_BYTES)


def is_series(row: Shape) -> bool:
    """Whether a row is the vectors of one environment over time, being too long for a picture."""
    return len(row) == 2 and row[0] > _MOST_LINES


def has_steps_in_rows(key: Any, shape: Shape, is_blank: bool, for_torch: bool) -> bool:
    """Whether a write shows that the second axis counts steps, as in `a[:, t] = x`.

    Each such write would unpack whole rows, and store them again, for a sliver of each.
    """
    if type(key) is not tuple or len(key) < 2 or len(shape) < 2:
        return False
    first, second = key[:2]
    if first is ... or not (is_integer(second, for_torch) or picks_a_copy(second)):
        return False
    if len(shape) == 3 and isinstance(first, slice) and first == slice(None):
        return True
    return shape[1] > _FEW and (is_blank or (len(shape) <= 3 and shape[1] > shape[0]))


def picks_small_steps(key: Any, shape: Shape, item_size: int) -> bool:
    """Whether a read takes small vectors out of rows of many, as `a[times, environments]` does."""
    if len(shape) != 3 or shape[1] == 1 or shape[2] * item_size >= SMALL_ROW_BYTES:
        return False
    return type(key) is tuple and [*map(picks_a_copy, key)] in ([True, True], [True, True, False])


def next_judgement(writes: int, capacity: int) -> int:
    """Judging takes as long as several writes, so it gets rarer as the rows are written again."""
    return writes + max(int(max(capacity, writes) * _JUDGED_SHARE) // 2, _FEWEST_JUDGED // 4)


def is_thrifty(packed_bytes: int, frames: int, dense_bytes: int) -> bool:
    """Whether packing has saved more than it does by keeping each state of two arrays once."""
    return frames >= _FEWEST_JUDGED and 2.5 * packed_bytes < dense_bytes


def is_wasteful(packed_bytes: int, written: int, capacity: int, dense_bytes: int) -> bool:
    """Whether the rows that have been written take more room than they would in real arrays."""
    is_telling = written >= max(capacity * _JUDGED_SHARE, _FEWEST_JUDGED)
    return is_telling and packed_bytes > _TOLERATED * dense_bytes * written / capacity
