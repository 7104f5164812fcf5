"""Checks of the arguments that the originals' samples and priority updates take."""

from typing import Any

from .. import _checks
from .._arrays import to_indices, to_vector
from .._types import Array
from ._rows import Rows


# Where an original asserts, its callers may catch AssertionError.
class BadValueError(ValueError, AssertionError):
    pass


class BadIndexError(IndexError, AssertionError):
    pass


def batch_size_for(rows: Rows, batch_size: Any) -> int:
    """Check that a prioritized memory can be sampled."""
    count = _checks.integer("batch_size", batch_size, 1, _checks.MAX_BATCH)
    if len(rows) == 0:
        raise BadValueError("cannot sample from an empty memory")
    return count


def paired(indices: Any, values: Any) -> tuple[Array, Array]:
    """Indices and their errors or priorities, each of shape (B,). The values keep their dtype."""
    indices, values = to_vector("indices", indices), to_vector("priorities", values)
    if len(indices) != len(values):
        raise BadValueError(f"{len(indices)} indices came with {len(values)} priorities")
    if values.dtype.kind == "c":
        raise TypeError(f"priorities: expected real numbers, got {values.dtype}")
    return to_indices("indices", indices), values


def slots_of(rows: Rows, indices: Array, first: int = 0) -> Array:
    """The slots for indices that count from `first`."""
    size = len(rows)
    if len(indices) and not first <= indices.min() <= indices.max() < first + size:
        bad = indices[(indices < first) | (indices >= first + size)][0]
        filled = f"indices {first} to {first + size - 1} are" if size else "none is"
        raise BadIndexError(f"index {bad} holds no step: {filled} filled")
    return indices - first


def check_not_negative(priorities: Array) -> None:
    if len(priorities) and not priorities.min() >= 0:
        raise BadValueError(f"a priority cannot be {priorities[~(priorities >= 0)][0]}")
