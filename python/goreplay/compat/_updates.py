"""Checks of the arguments to the drop-in classes' samples and priority updates."""

from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Array
from .._native import store
from .._native.store import Masses
from .._records.rows import Rows
from .._schema.arrays import to_array, to_indices, to_vector

_PYTHON_NUMBERS = (int, float)


# These are also AssertionErrors, because the originals assert and their callers may catch that.
class BadValueError(ValueError, AssertionError):
    pass


class BadIndexError(IndexError, AssertionError):
    pass


def check_sample(rows: Rows, batch_size: Any, every_priority_positive: bool = False) -> int:
    """Check that a prioritized sample is possible, and return the batch size.

    Call it before drawing any random number, so that a failed sample leaves the generator alone.
    """
    count = checks.integer("batch_size", batch_size, 1, checks.MAX_BATCH)
    if not (rows.layout and store.positive(rows.engine)):
        cause = "whose priorities are all 0" if rows.size() else "that is empty"
        raise BadValueError(f"cannot sample from a memory {cause}")
    if every_priority_positive:
        check_all_positive(rows.masses())
    return count


def check_all_positive(masses: Masses) -> None:
    if masses.positive < masses.size:
        raise BadValueError("cannot sample while a priority is 0: keep e above 0")


def scalar(name: str, value: Any) -> Any:
    """The one number in a scalar, list, array or tensor."""
    if isinstance(value, _PYTHON_NUMBERS):
        return value
    array = to_array(name, value)
    if array.size != 1 or array.dtype.kind == "c":
        raise BadValueError(f"{name}: expected one real number, got {value!r:.80}")
    return array.item()


def _vector(name: str, values: Any) -> Array:
    try:
        return to_vector(name, values)
    except ValueError:
        if not isinstance(values, list | tuple):
            raise
    # Some callers assign tensors into the list of floats that sampling gave them. NumPy cannot read
    # such a mixed list, so read it one item at a time.
    return np.array([scalar(name, value) for value in values])


def paired(indices: Any, values: Any) -> tuple[Array, Array]:
    """Indices and their errors or priorities, each of shape (B,). The values keep their dtype."""
    indices, values = _vector("indices", indices), _vector("priorities", values)
    if len(indices) != len(values):
        raise BadValueError(f"{len(indices)} indices came with {len(values)} priorities")
    if values.dtype.kind == "c":
        raise TypeError(f"priorities: expected real numbers, got {values.dtype}")
    return to_indices("indices", indices), values


def set_priorities(rows: Rows, indices: Array, priorities: Any, first: int = 0) -> None:
    """Set all of the priorities, or raise and set none. `first` is the index of slot 0."""
    try:
        rows.set_priorities(indices - first, priorities)
    except IndexError:
        size = rows.size()
        bad = indices[np.argmax((indices < first) | (indices >= first + size))]
        filled = f"indices {first} to {first + size - 1} are" if size else "none is"
        raise BadIndexError(f"index {bad} holds no step: {filled} filled") from None


def check_not_negative(priorities: Array) -> None:
    if len(priorities) and not priorities.min() >= 0:
        raise BadValueError(f"a priority cannot be {priorities[~(priorities >= 0)][0]}")
