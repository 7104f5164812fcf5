"""Weighs preallocated arrays, and tries their real content in `zeros`."""

import bisect
import math
from typing import Any

from ....containers.arrays import zeros
from .probes import is_blank

_LOOK = 1 << 18  # bytes of each row that are read to see if it was written
_RUN = 8  # one row may be all zeros by chance


def full_size(array: Any) -> int:
    return math.prod(array.shape) * int(array[:0].itemsize)


def written(array: Any) -> tuple[int, int]:
    """The axis along which the array is being filled, and how far."""
    shape = array.shape
    width = max(2, _LOOK * math.prod(shape[:2]) // max(full_size(array), 1))
    across = (slice(width),) * (len(shape) > 1)
    rows = _extent(shape[0], lambda part: array[(part, *across)])
    # The second axis is time if every environment has been written to, but not to its end.
    if rows == shape[0] and len(shape) > 1 and shape[1] > shape[0]:
        times = _extent(shape[1], lambda part: array[:_RUN, part])
        if len(shape) > 2 or times < shape[1] / 2:  # and not flat frames that end in zeros
            return 1, times
    return 0, rows


def _extent(length: int, read: Any) -> int:
    return bisect.bisect(range(length), False, key=lambda i: is_blank(read(slice(i, i + _RUN))))


def filled(array: Any) -> float:
    axis, extent = written(array)
    return float(extent / array.shape[axis])


def forecast(arrays: list[Any], most: float, compress: bool, share: bool) -> float:
    """The bytes that these arrays would take as full `zeros`, from at most so many of theirs."""
    ours: list[zeros] = []
    for x in arrays:
        first = ours[0] if ours and share else None
        ours.append(zeros(tuple(x.shape), x.dtype, compress=compress, share=first))
    extents = [written(x) for x in arrays]
    weight = sum(full_size(x) * n / x.shape[a] for x, (a, n) in zip(arrays, extents, strict=True))
    scale, readings = min(1, most / max(weight, 1)), []
    # The growth after the first steps leaves out what a container takes however little it holds.
    for start, stop in (0, scale / 8), (scale / 8, scale):
        copied = 0.0
        for array, container, (axis, extent) in zip(arrays, ours, extents, strict=True):
            rows = slice(math.ceil(extent * start), math.ceil(extent * stop))
            index = (slice(None),) * axis + (rows,)
            container[index] = array[index]
            copied += full_size(array) * rows.stop / array.shape[axis]
        readings.append((copied, sum(x.stats()["bytes"] for x in (ours[:1] if share else ours))))
    copied, taken = (last - first for first, last in zip(*readings, strict=True))
    ratio = taken / copied if copied > 0 and taken > 0 else 1
    return ratio * sum(map(full_size, arrays))


def share_kept(containers: list[zeros]) -> float:
    """What these take, as a share of the full size of their written rows."""
    # Those that share frames all give the same figures.
    taken = sum(
        size for size, _ in {(s["bytes"], s["frames"]) for s in map(zeros.stats, containers)}
    )
    return float(taken / max(sum(full_size(x) * filled(x) for x in containers), 1))
