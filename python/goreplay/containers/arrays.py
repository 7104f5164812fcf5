"""goreplay.zeros."""

import copy
import operator
from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Array, Self, Shape
from .._native.constants import MAX_LIST_LENGTH
from .._records import forms
from .._records.columns import ArrayColumn, Column, TensorColumn, column_of_description
from .._records.items import ItemTable
from .._records.packing import MAX_BYTES
from .._schema.arrays import NUMERIC_KINDS
from . import _verifying
from ._indexing import as_index
from ._lock import LOCK
from ._row_array import RowArray

__all__ = ["zeros"]


class zeros(RowArray):
    """An array of zeros whose rows are stored as they are written, with each frame stored once.

    It stands in for `np.zeros`, `np.empty` or `torch.zeros`. Reading and assigning take the indices
    that a real array takes, and cast and broadcast as it does. A write into what an integer or a
    slice has read, such as `np.copyto(a[i], x)` or `a[i][0] = x`, reaches the array too. Any other
    attribute or operator reads all the rows first. Threads may share it, and it can be pickled.

    Args:
        shape: the number of rows, and then the shape of one.
        dtype: one of NumPy's, or one of torch's for tensors on the CPU.
        share: another such array, whose frames this one shares. The two are freed together.
        compress: keep frames compressed, without loss. With `share`, the other array decides.

    Raises:
        TypeError: the dtype is not numeric, or `share` is something else.
        ValueError: the shape has no axis or a negative one, or a row would be over 1 GiB.
    """

    def __init__(
        self,
        shape: Any,
        dtype: Any = np.float64,
        *,
        share: "zeros | None" = None,
        compress: bool = False,
    ) -> None:
        length, *row = _checked_shape(shape)
        column, compress = _column(tuple(row), dtype), checks.flag("compress", compress)
        if forms.size_of(column) > MAX_BYTES:
            raise ValueError(f"a row can have {MAX_BYTES} bytes, not {forms.size_of(column)}")
        if share is None:
            table = ItemTable.new(length, compress)
        elif not isinstance(share, zeros):
            raise TypeError(f"share must be another goreplay.zeros, not {type(share).__name__}")
        elif compress and not share._table.compress:
            raise ValueError(
                "arrays that share frames compress alike: pass `compress` to the first"
            )
        else:
            table = share._table
            table.capacity = (table.capacity or 0) + length
        rows = table.new_list()
        rows.splice(0, 0, length)
        self._adopt(table, rows.number, column)

    def _adopt(self, table: ItemTable, number: int, column: Column) -> None:
        self._table, self._rows, self._column = table, table.packer.record_list(number), column
        self._form, self._length = table.packer.form_of([column]).number, self._rows.length()
        self._is_torch = isinstance(column, TensorColumn)
        self._writes = 0  # by which a copy of some rows can tell that it is out of date
        self._real: Any = None  # the real array, while verifying
        _verifying.watch(self)

    def _verify(self, on: bool) -> None:
        if not on:
            self._real = None
        elif self._real is None:
            real = np.zeros((self._length, *self._column.shape), self._column.dtype)
            if self._table.state().size:
                real[:] = self._read(np.arange(self._length))
            self._real = self._typed(real)

    def __getstate__(self) -> dict[str, Any]:
        column = self._column.description()
        return {"table": self._table, "list": self._rows.number, "column": column}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._adopt(state["table"], state["list"], column_of_description(state["column"]))

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"<goreplay.zeros: shape {tuple(self.shape)}, {self.dtype}>"

    def stats(self) -> dict[str, float]:
        """Numbers for a logger, which cover all the arrays that share this one's frames.

        Returns:
            The `size` in rows that have been written, the `frames` and `bytes` that are stored, and
            `bytes_per_step`, which is for each of those rows.
        """
        figures = self._table.stats()
        del figures["kept_by_reference"]
        return {"size": self._table.state().size, **figures}

    def _empty(self, count: int) -> Array:
        return self._table.engine.empty((count, *self._column.shape), self._column.dtype)

    def _read(self, rows: Array, into: Array | None = None) -> Array:
        block = self._empty(len(rows)) if into is None else into
        self._rows.gather(rows, self._form, [block], blanks=True)
        return block

    def _store(self, rows: Array, block: Array) -> None:
        self._table.after_write(self._rows, self._rows.set_rows(rows, self._form, block))
        self._writes += 1

    def __getitem__(self, key: Any) -> Any:
        if self._real is None:
            return self._get(key)
        with LOCK:
            found = self._get(key)
            _verifying.check(copy.deepcopy(found), copy.deepcopy(self._real[key]), f"[{key}]")
            return found

    def __setitem__(self, key: Any, value: Any) -> None:
        value = self._plain(value)
        with LOCK:
            self._set(key, value)
            if self._real is not None:
                self._real[key] = value

    def _store_view(self, rows: Array, block: Array) -> None:
        if self._real is not None:
            self._real[as_index(rows, self._is_torch)] = self._typed(block)
        self._store(rows, block)


def _checked_shape(shape: Any) -> Shape:
    lengths = [shape] if hasattr(shape, "__index__") and not np.ndim(shape) else shape
    try:
        checked = tuple(map(operator.index, lengths))
    except TypeError:
        raise TypeError(f"shape must be integers, not {shape!r:.80}") from None
    if not checked or min(checked) < 0 or checked[0] > MAX_LIST_LENGTH:
        raise ValueError(f"shape needs 0 to {MAX_LIST_LENGTH} rows and no negative axis: {checked}")
    return checked


def _column(shape: Shape, dtype: Any) -> Column:
    if type(dtype).__module__ == "torch":
        return TensorColumn(shape, str(dtype).removeprefix("torch."), "cpu")
    if np.dtype(dtype).kind not in NUMERIC_KINDS:
        raise TypeError(
            f"dtype must be numeric, not {np.dtype(dtype)}. For an array of objects, use "
            "`goreplay.List([None] * n)`"
        )
    return ArrayColumn(shape, np.dtype(dtype).str)
