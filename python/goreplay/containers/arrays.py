"""goreplay.zeros."""

import copy
import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Array, Self, Shape
from .._native.constants import MAX_LIST_LENGTH
from .._records import forms
from .._records.columns import ArrayColumn, Column, TensorColumn, column_of_description
from .._records.comparing import is_tensor
from .._records.items import ItemTable
from .._records.packing import MAX_BYTES
from .._schema.arrays import NUMERIC_KINDS
from . import _verifying
from ._indexing import as_index, split
from ._lock import LOCK
from ._views import Origin, array_view

__all__ = ["zeros"]

# Attributes that say nothing of the content, so that a stand-in with no memory can answer.
_METADATA = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "device"}
_METADATA |= {"dim", "numel", "element_size", "is_cuda", "is_cpu", "requires_grad"}
_CHANGES_THE_OBJECT = {"resize", "setflags", "resize_", "resize_as_", "set_", "as_strided_"}
_CHANGES_THE_OBJECT |= {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_"}
_CHANGES_THE_OBJECT |= {"share_memory_", "requires_grad_"}


class zeros:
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

    def __len__(self) -> int:
        return self._length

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

    def _typed(self, array: Array) -> Any:
        return self._column.tensor(array) if isinstance(self._column, TensorColumn) else array

    def _empty(self, count: int) -> Array:
        return self._table.engine.empty((count, *self._column.shape), self._column.dtype)

    def _read(self, rows: Array, into: Array | None = None) -> Array:
        block = self._empty(len(rows)) if into is None else into
        self._rows.gather(rows, self._form, [block], blanks=True)
        return block

    def _store(self, rows: Array, block: Array) -> None:
        self._table.after_write(self._rows, self._rows.set_rows(rows, self._form, block))

    def __getitem__(self, key: Any) -> Any:
        if self._real is None:
            return self._get(key)
        with LOCK:
            found = self._get(key)
            _verifying.check(copy.deepcopy(found), copy.deepcopy(self._real[key]), f"[{key}]")
            return found

    def _get(self, key: Any) -> Any:
        rows, local, whole_rows = split(key, self._length, self._is_torch)
        block = self._read(rows)
        if whole_rows and np.ndim(local[0]):
            # The block already has these rows in this order, so spare a second copy.
            return self._typed(block.reshape(*local[0].shape, *self._column.shape))

        def store() -> None:
            if self._real is not None:
                self._real[as_index(rows, self._is_torch)] = self._typed(block)
            self._store(rows, block)

        origin = Origin(block, functools.partial(self._read, rows, block), store)
        if not self._is_torch:
            return array_view(block[local], origin)
        from ._tensor_views import tensor_view

        return tensor_view(self._typed(block)[local], origin)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, zeros):
            value = value[:]
        if self._is_torch and is_tensor(value):
            value = value.detach()
        with LOCK:
            self._set(key, value)
            if self._real is not None:
                self._real[key] = value

    def _set(self, key: Any, value: Any) -> None:
        rows, local, whole_rows = split(key, self._length, self._is_torch)
        column = self._column
        block = column.bytes_of(value) if type(key) is int and not self._is_torch else None
        if block is None:  # it is not already exactly one row
            if isinstance(key, slice) and np.ndim(value) <= len(column.shape):
                block = self._empty(1)  # every row gets the same value, so one will do for all
            else:
                block = self._empty(len(rows)) if whole_rows else self._read(rows)
            self._typed(block)[local] = value
        self._store(rows, block)

    def _fill(self, value: Any = 0) -> Self | None:
        self[:] = value
        return self if self._is_torch else None

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(self._length))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the rows of goreplay.zeros cannot be viewed without a copy")
        array = np.asarray(np.asarray(self[:]), dtype)
        # With a real array this could be the array itself, and a write to it must not be lost.
        return array.copy() if copy else array

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = _whole(options["out"])
        return getattr(ufunc, method)(*_whole(inputs), **options)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        return function(*_whole(args), **{k: _whole(x) for k, x in (options or {}).items()})

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and hasattr(type(self._typed(self._empty(0))), name):
            raise _cannot_change(name)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _CHANGES_THE_OBJECT:
            raise _cannot_change(name)
        one = self._typed(np.zeros((), self._column.dtype))
        shape = (self._length, *self._column.shape)
        stand_in = one.expand(shape) if self._is_torch else np.broadcast_to(one, shape)
        if name in _METADATA or not hasattr(type(stand_in), name):
            return getattr(stand_in, name)
        if name in ("fill", "fill_", "zero_"):  # these need not read what they are to replace
            return self._fill
        return getattr(self[:], name)


def _cannot_change(name: str) -> AttributeError:
    return AttributeError(
        f"`{name}` would change only a copy of goreplay.zeros, whose shape and memory are fixed. "
        "To change its numbers, assign them: `a[:] = value`"
    )


def _whole(value: Any) -> Any:
    """The value, with each `zeros` in it replaced by a view of all its rows."""
    if type(value) in (tuple, list):
        return type(value)(map(_whole, value))
    return value[:] if isinstance(value, zeros) else value


def _forward(name: str, in_place: bool = False) -> None:
    def method(self: zeros, *others: Any) -> Any:
        result = getattr(self[:], name)(*_whole(others))
        return self if in_place else result

    method.__name__ = name
    setattr(zeros, name, method)


# Without these, `a == 0` and `if a:` would answer for the object and not for its numbers.
_PLAIN = "eq ne lt le gt ge neg pos abs invert bool contains"
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor"
for _name in _PLAIN.split():
    _forward(f"__{_name}__")
for _name in _ARITHMETIC.split():
    _forward(f"__{_name}__")
    _forward(f"__r{_name}__")
    _forward(f"__i{_name}__", in_place=True)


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
