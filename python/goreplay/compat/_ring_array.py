"""One column of the ring, to be read like a NumPy array with a row for each slot."""

import operator
from typing import Any, NoReturn

import numpy as np

from .._base.types import Array
from .._native.store import Selection
from .._records.rows import Rows
from ..containers._row_array import RowArray


def read_column(rows: Rows, number: int, selection: Selection) -> Array:
    column = rows.columns[number]
    array = rows.engine.empty((len(selection.slots), *column.shape), column.dtype)
    rows.gather_into(selection, [*[None] * number, array])
    return array


class RingArray(RowArray):
    """A read-only view of a column.

    Indexing reads only the rows that it names. Any other use reads the whole column.
    """

    _name = "this view of the replay memory"
    _rows: Rows
    _number: int

    def __init__(self, rows: Rows, number: int) -> None:
        # `__setattr__` is slow, and a loop may make a view for each read.
        vars(self).update(_rows=rows, _number=number)
        vars(self).update(_length=rows.capacity, _column=rows.columns[number])

    def __repr__(self) -> str:
        return f"<read-only view of a replay memory: shape {self.shape}, {self.dtype}>"

    def __reduce__(self) -> Any:
        """A pickle or a copy is an ordinary NumPy array."""
        return np.asarray, (self[:].copy(),)

    def _empty(self, count: int) -> Array:
        return np.empty((count, *self._column.shape), self._column.dtype)

    def _load(self, rows: Array, into: Array | None = None) -> Array:
        return read_column(self._rows, self._number, Selection(rows))

    def _lend(self, span: range, rows: Array | None = None) -> Array:
        # This is a copy, so a write to it would never reach the memory. It must raise instead.
        (copied := self._load(np.arange(span.start, span.stop, span.step))).flags.writeable = False
        return copied

    def _save(self, *_: Any) -> NoReturn:
        raise ValueError(f"{self._name} is read-only: write with `append`")

    _read = _load  # no row is ever checked out
    _set: Any = _save
    __getitem__ = RowArray._get

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        axes = 1 + len(self._column.shape)
        by_row = axes == 1 if axis is None else operator.index(axis) in (0, -axes)
        if out is not None or not by_row:
            return np.asarray(self).take(indices, axis, out, mode)
        slots = np.asarray(indices, np.int64)
        if mode != "raise":
            slots = slots % len(self) if mode == "wrap" else slots.clip(0, len(self) - 1)
        return self[slots].copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the rows of a replay memory cannot be viewed without a copy")
        return super().__array__(dtype, copy)
