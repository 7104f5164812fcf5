"""Decides which observations are vectors, which lie in an array by slot and have no frames.

A frame can be shared with any equal one, narrowed to bytes, compressed and kept on a disk. A vector
of measurements gains from none of that, and is smaller and far quicker to add without it.
"""

import numpy as np

from .._base.types import Array
from .._native.constants import MIN_INDEXED_SIZE
from .fields import Field

# A read copies rows while it holds the lock, so a wider vector would hold up the writers.
_MAX_BYTES = 4096


def by_shape(field: Field) -> Field:
    """The field for a leaf, given its usual cut. So small a frame would never be looked for."""
    return _chained(field) if field["frames"] == 1 and field["size"] < MIN_INDEXED_SIZE else field


def by_first_step(field: Field, obs: Array, next_obs: Array) -> Field:
    """The same, given a step. A larger frame stays one unless it looks like measurements."""
    if field["frames"] == 1 and field["float"] and MIN_INDEXED_SIZE <= field["size"] <= _MAX_BYTES:
        new = np.setdiff1d(next_obs, obs).astype(np.float64)
        new = new[np.abs(new) < 2**20]
        from_bytes = np.abs(new * 255 - np.round(new * 255)) < 1e-3
        if np.count_nonzero(~from_bytes) > obs.size / 4:
            return _chained(field)
    return by_shape(field)


def fitted(field: Field, on_disk: bool, compress: bool) -> Field:
    """The field under a buffer's options, which work only on frames."""
    if field.get("chained") and (on_disk or (compress and field["size"] >= MIN_INDEXED_SIZE)):
        field = field | {"frames": 1}
        del field["chained"]
    return field


def _chained(field: Field) -> Field:
    return field | {"frames": 0, "chained": True}
