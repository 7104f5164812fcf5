"""All that makes rows which are stored elsewhere behave as one array or tensor."""

import functools
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.compiling import untraced
from .._base.devices import call_and_wait
from .._base.types import Array, Self, Shape
from .._base.warnings import callers_frame
from .._records.columns import Column, TensorColumn
from .._records.comparing import is_tensor
from ._checkout import IDLE_BYTES, Checkout
from ._grids import split_grid
from ._indexing import Split, picks_a_copy, row_numbers, split
from ._lock import LOCK

if TYPE_CHECKING:
    from ._tensors import Aliases

# Attributes that say nothing of the content, so that a stand-in with no memory can answer.
_METADATA = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "device"}
_METADATA |= {"dim", "numel", "element_size", "is_cuda", "is_cpu", "requires_grad"}
CHANGES_THE_OBJECT = {"resize", "setflags", "resize_", "resize_as_", "set_", "as_strided_"}
CHANGES_THE_OBJECT |= {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_"}
CHANGES_THE_OBJECT |= {"share_memory_", "requires_grad_"}


# The array that has lent the latest large view. Without this, a program that goes through several
# arrays in turn would have all of them unpacked at once.
_large_lender: "weakref.WeakValueDictionary[None, RowArray]" = weakref.WeakValueDictionary()


class RowArray(ABC):
    """A subclass sets these attributes, and loads and saves whole rows, counted from the start."""

    _name = "goreplay.zeros"  # for messages
    _length: int
    _column: Column  # one row
    _leading: Shape = ()  # the axes along which the rows lie, if there are several
    _checkout: Checkout
    _aliases: "Aliases | None" = None  # if it stands for a tensor
    _last_read: "LastRead | None" = None

    @abstractmethod
    def _empty(self, count: int) -> Array:
        """Room for so many rows."""

    @abstractmethod
    def _load(self, rows: Array, into: Array | None = None) -> Array:
        """The rows as they are stored, which leaves out what views have written since."""

    @abstractmethod
    def _save(self, rows: Array, block: Array) -> None:
        """The block has a value for each row, or one for all."""

    def _save_from_views(self, rows: Array, block: Array) -> None:
        self._save(rows, block)

    def _read(self, rows: Array) -> Array:
        """A copy of the rows."""
        if not self._checkout.windows:
            return self._load(rows)
        with LOCK:
            self._checkout.tidy(self, eager=True)
            self._checkout.patch(rows, block := self._load(rows))
            return block

    def _write(self, rows: Array, block: Array, before: Array | None = None) -> None:
        with LOCK:
            # Rows that were read for this write must stay out. A view may have written to them
            # since, and the block would replace that once it was checked in.
            if self._checkout.windows and before is None:
                self._checkout.tidy(self)
            self._save(rows, block)
            if self._checkout.windows:
                self._checkout.show(rows, block, before)
        if self._aliases:
            self._aliases.count_write()

    def _lend(self, span: range, rows: Array | None = None) -> Array:
        """A view of a range of rows. If `rows` are given, only those may be used through it."""
        if not span or 0 in self._column.shape:
            return self._empty(len(span))
        if span.step < 0:
            return self._lend(span[::-1])[::-1]
        with LOCK:
            if len(span) > 1 and len(span) * self._empty(1).nbytes >= IDLE_BYTES:
                if (other := _large_lender.get(None, self)) is not self:
                    other._checkout.tidy(other)
                _large_lender[None] = self
            return self._checkout.lend(self, span, rows)

    def _lend_grid(self, numbers: Array) -> Array:
        """A view of the rows with these numbers, which are evenly spaced along each axis."""
        shape, rows = (*numbers.shape, *self._column.shape), numbers.reshape(-1)
        if not rows.size:
            return self._empty(0).reshape(shape)
        first, low, high = rows.item(0), int(rows.min()), int(rows.max())
        lent = self._lend(range(low, high + 1), None if high - low < len(rows) else rows)
        size, strides = lent[:1].nbytes, []
        for axis in range(numbers.ndim):
            next_on_axis = rows.item(math.prod(numbers.shape[axis + 1 :]) % len(rows))
            strides.append((next_on_axis - first) * size)
        strides += lent.strides[1:]
        return np.ndarray(shape, lent.dtype, lent, (first - low) * size, strides)

    def _sync(self) -> None:
        """Store all that has been written through views."""
        with LOCK:
            if self._checkout.windows:
                self._checkout.tidy(self, eager=True)
                self._checkout.sync(self)

    def __len__(self) -> int:
        return self._leading[0] if self._leading else self._length

    def _shape(self) -> Shape:
        return *(self._leading or (self._length,)), *self._column.shape

    @untraced
    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and not self._aliases:
            vars(self)["_last_read"] = LastRead(_caller())  # `__setattr__` is slow
        return self._get(key)

    @untraced
    def __setitem__(self, key: Any, value: Any) -> None:
        if (read := self._last_read) and isinstance(value, np.ndarray | np.void):
            if read.by == _caller():
                self._swap(key, np.asarray(value), read)
                return
            vars(self)["_last_read"] = None
        self._set(key, value)

    def _swap(self, key: Any, value: Array, read: "LastRead") -> None:
        """Assign for native code that has just read from us too, as NumPy's `shuffle` does.

        That swaps the rows of a real array through a copy. It takes this one for a list, whose swap
        would overwrite a row while a view of it is still to be assigned.
        """
        if read.overwritten == value.__array_interface__:
            value = read.saved
        else:
            view = np.asarray(self._get(key))
            read.overwritten, read.saved = view.__array_interface__, view.copy()
        self._set(key, value)

    def _typed(self, array: Array) -> Any:
        return self._column.tensor(array) if isinstance(self._column, TensorColumn) else array

    def _split(self, key: Any) -> Split:
        if self._leading:
            return split_grid(key, self._leading, bool(self._aliases))
        return split(key, self._length, bool(self._aliases))

    def _get(self, key: Any) -> Any:
        rows, local, _, grid, is_view, shape = self._split(key)
        if is_view and not self._is_copied(local, len(grid)):
            if isinstance(rows, range):
                view = self._lend(rows)
                view = view.reshape(*grid, *self._column.shape) if self._leading else view
            else:
                view = self._lend_grid(rows.reshape(grid))
            return (self._aliases.view(view) if self._aliases else view)[local]
        block = self._read(row_numbers(rows))
        if shape:  # the block already has these rows in this order, so spare a second copy
            return self._typed(block.reshape(*shape, *self._column.shape))
        return self._typed(block.reshape(*grid, *self._column.shape))[local]

    def _is_copied(self, local: tuple[Any, ...], leading_axes: int) -> bool:
        """Whether the real array is sure to give a copy or a number, which needs no view."""
        has_every_axis = not self._aliases and len(local) >= leading_axes + len(self._column.shape)
        if has_every_axis and all(isinstance(part, int | np.integer) for part in local):
            return not self._column.dtype.names  # a structured element is a view
        return len(local) > 1 and any(map(picks_a_copy, local))

    def _set(self, key: Any, value: Any) -> None:
        if isinstance(value, RowArray):
            value = value[:]
        if self._aliases and is_tensor(value):
            value = value.detach()
        found, column = self._split(key), self._column
        rows, grid, before = row_numbers(found.rows), found.grid, None
        if found.shape is not None:  # a value that needs no cast and no broadcast is the block
            given: Any = self._aliases.numbers(value) if self._aliases else value
            is_plain = type(given) is np.ndarray and given.dtype == column.dtype
            if is_plain and given.shape == found.shape + column.shape:
                self._write(rows, np.ascontiguousarray(given).reshape(len(rows), *column.shape))
                return
        with LOCK:
            if isinstance(key, slice) and _axes_of(value, column) <= len(column.shape):
                # Every row gets the same value, so one will do for all.
                block, grid = self._empty(1), (1,) * len(grid)
            elif found.whole_rows:
                block = self._empty(len(rows))
            else:
                block = self._read(rows)
                before = block.copy() if self._checkout.windows else None
            self._typed(block.reshape(*grid, *column.shape))[found.local] = value
            self._write(rows, block, before)

    def _fill(self, value: Any = 0) -> Self | None:
        self[:] = value
        return self if self._aliases else None

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(np.asarray(self[:]), dtype) if copy else np.asarray(self[:], dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self[:].__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._typed(self._empty(0)).__dlpack_device__()

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.shape, np.ndim, np.size) and args:  # these need no row
            return function(np.broadcast_to(0, tuple(self.shape)), *args[1:], **options)
        # What lies in other collections than `_whole` knows is converted by `__array__`.
        return function._implementation(*_whole(args), **{k: _whole(x) for k, x in options.items()})

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = _whole(options["out"])
        return getattr(ufunc, method)(*_whole(inputs), **options)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        options = {k: _whole(x) for k, x in (options or {}).items()}
        return call_and_wait(function, *_whole(args), **options)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and hasattr(type(self._typed(self._empty(0))), name):
            raise _cannot_change(name, self._name)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in CHANGES_THE_OBJECT:
            raise _cannot_change(name, self._name)
        one = self._typed(np.zeros((), self._column.dtype))
        shape = self._shape()
        stand_in = one.expand(shape) if self._aliases else np.broadcast_to(one, shape)
        if name in ("strides", "stride", "is_contiguous") and hasattr(stand_in, name):
            if self._aliases:
                return getattr(one.new_empty(shape, device="meta"), name)
            return tuple(math.prod(shape[at + 1 :]) * one.itemsize for at in range(len(shape)))
        if name in _METADATA or not hasattr(type(stand_in), name):
            return getattr(stand_in, name)
        if name in ("fill", "fill_", "zero_"):  # these need not read what they are to replace
            return self._fill
        if name in ("to", "type"):  # the view's memory is freed with it, unlike a real tensor's
            return functools.partial(call_and_wait, getattr(self[:], name))
        return getattr(self[:], name)


class LastRead:
    # Where the row lay that `_swap` has overwritten since, and what it held.
    overwritten: Any = None
    saved: Array

    def __init__(self, by: tuple[Any, int]) -> None:
        self.by = by


def _axes_of(value: Any, column: Column) -> int:
    """To a structured dtype, a tuple is one element, and a list is at least one axis of them."""
    if column.dtype.names and isinstance(value, tuple | list):
        return int(isinstance(value, list))
    return int(np.ndim(value))


def _caller() -> tuple[Any, int]:
    """The instruction of the program that has called us."""
    frame, _ = callers_frame()
    return frame.f_code, frame.f_lasti


def _cannot_change(name: str, array: str) -> AttributeError:
    return AttributeError(
        f"`{name}` cannot change {array}, whose shape and memory are fixed. "
        "To change its numbers, assign them: `a[:] = value`"
    )


def _whole(value: Any) -> Any:
    """The value, with each RowArray in it replaced by a view of all its rows."""
    if type(value) in (tuple, list):
        return type(value)(map(_whole, value))
    return value[:] if isinstance(value, RowArray) else value


def _forward(name: str, in_place: bool = False) -> None:
    def method(self: RowArray, *others: Any) -> Any:
        if any(map(callable, others)):  # torch 2.0's compiler looks for us in lists of functions
            return NotImplemented
        result = getattr(self[:], name)(*_whole(others))
        return self if in_place else result

    method.__name__ = name
    setattr(RowArray, name, method)


# Without these, `a == 0` and `if a:` would answer for the object and not for its numbers.
_PLAIN = "eq ne lt le gt ge neg pos abs invert bool contains divmod rdivmod"
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
for _name in _PLAIN.split():
    _forward(f"__{_name}__")
for _name in _ARITHMETIC.split():
    _forward(f"__{_name}__")
    _forward(f"__r{_name}__")
    _forward(f"__i{_name}__", in_place=True)
