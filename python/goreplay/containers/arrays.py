"""goreplay.zeros."""

import copy
import operator
from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Array, Self, Shape
from .._native.constants import MAX_LIST_LENGTH
from .._records import cuts
from .._records.columns import ArrayColumn, Column, TensorColumn, column_of_description
from .._records.items import ItemTable
from .._records.packing import MAX_BYTES
from .._schema.arrays import NUMERIC_KINDS
from . import _verifying
from ._checkout import Checkout
from ._checkpoints import Checkpointed
from ._lock import LOCK
from ._row_array import RowArray

__all__ = ["zeros"]


class zeros(Checkpointed, RowArray):
    """An array of zeros whose rows are stored as they are written, with each frame stored once.

    It stands in for `np.zeros`, `np.empty` or `torch.zeros`. Reading and assigning take the indices
    that a real array takes, and cast and broadcast as it does. An integer or a slice gives a real
    view, whose rows take their full size while it lives. Any other attribute or operator works on a
    view of all the rows. Threads may share it, and it can be pickled.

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
        if cuts.size_of(column) > MAX_BYTES:
            raise ValueError(f"a row can have {MAX_BYTES} bytes, not {cuts.size_of(column)}")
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
        self._checkout, table.arrays[number] = Checkout(self._length, column), self
        if isinstance(column, TensorColumn):
            from ._tensors import Aliases

            self._aliases = Aliases(column)
        self._real: Array | None = None  # what the stored rows must be, while verifying
        _verifying.watch(self)

    def _take_content(self, other: "zeros") -> None:
        """Take the rows of an array of the same shape and dtype, and keep the views of this one."""
        with LOCK:
            self._table, self._rows, self._form = other._table, other._rows, other._form
            self._table.arrays[self._rows.number], self._real = self, other._real
            self._checkout.refresh(self)

    def _verify(self, on: bool) -> None:
        if not on:
            self._real = None
        elif self._real is None:
            real = np.zeros((self._length, *self._column.shape), self._column.dtype)
            if self._table.state().size:
                self._load(np.arange(self._length), real)
            self._real = real

    def _sync_table(self) -> None:
        for array in list(self._table.arrays.values()):
            array._sync()

    def __getstate__(self) -> dict[str, Any]:
        self._sync_table()  # a pickle holds the table once, for all the arrays that share it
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
        self._sync_table()
        figures = self._table.stats()
        del figures["kept_by_reference"]
        return {"size": self._table.state().size, **figures}

    def _empty(self, count: int) -> Array:
        return self._table.engine.empty((count, *self._column.shape), self._column.dtype)

    def _load(self, rows: Array, into: Array | None = None) -> Array:
        block = self._empty(len(rows)) if into is None else into
        if self._real is None:
            self._rows.gather(rows, self._form, [block], blanks=True)
            return block
        with LOCK:
            self._rows.gather(rows, self._form, [block], blanks=True)
            _verifying.check_rows(rows, block, self._real)
            return block

    def _save(self, rows: Array, block: Array) -> None:
        made = self._rows.set_rows(rows, self._form, block)
        if self._real is not None:
            self._real[rows] = block
        self._table.after_write(self._rows, made)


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
    return ArrayColumn(shape, dtype)
