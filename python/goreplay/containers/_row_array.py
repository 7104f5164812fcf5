"""All that makes rows which are stored elsewhere behave as one array or tensor."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.types import Array, Self
from .._records.columns import Column, TensorColumn
from .._records.comparing import is_tensor
from ._indexing import split
from ._lock import LOCK
from ._views import Origin, array_view

# Attributes that say nothing of the content, so that a stand-in with no memory can answer.
_METADATA = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "device"}
_METADATA |= {"dim", "numel", "element_size", "is_cuda", "is_cpu", "requires_grad"}
CHANGES_THE_OBJECT = {"resize", "setflags", "resize_", "resize_as_", "set_", "as_strided_"}
CHANGES_THE_OBJECT |= {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_"}
CHANGES_THE_OBJECT |= {"share_memory_", "requires_grad_"}


class RowArray(ABC):
    """A subclass sets these attributes, and reads and stores whole rows."""

    _name = "goreplay.zeros"  # for messages
    _length: int
    _column: Column  # one row
    _is_torch = False

    @abstractmethod
    def _empty(self, count: int) -> Array:
        """Room for so many rows."""

    @abstractmethod
    def _read(self, rows: Array, into: Array | None = None) -> Array:
        """A negative row counts from the end."""

    @abstractmethod
    def _store(self, rows: Array, block: Array) -> None:
        """The block has a value for each row, or one for all."""

    def _store_view(self, rows: Array, block: Array) -> None:
        self._store(rows, block)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, key: Any) -> Any:
        return self._get(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        value = self._plain(value)
        with LOCK:
            self._set(key, value)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, RowArray):
            value = value[:]
        return value.detach() if self._is_torch and is_tensor(value) else value

    def _typed(self, array: Array) -> Any:
        return self._column.tensor(array) if isinstance(self._column, TensorColumn) else array

    def _get(self, key: Any) -> Any:
        rows, local, whole_rows = split(key, self._length, self._is_torch)
        block = self._read(rows)
        if whole_rows and np.ndim(local[0]):
            # The block already has these rows in this order, so spare a second copy.
            return self._typed(block.reshape(*local[0].shape, *self._column.shape))

        store = functools.partial(self._store_view, rows, block)
        origin = Origin(block, functools.partial(self._read, rows, block), store)
        if not self._is_torch:
            return array_view(block[local], origin)
        from ._tensor_views import tensor_view

        return tensor_view(self._typed(block)[local], origin)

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
            raise ValueError(f"the rows of {self._name} cannot be viewed without a copy")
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
            raise _cannot_change(name, self._name)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in CHANGES_THE_OBJECT:
            raise _cannot_change(name, self._name)
        one = self._typed(np.zeros((), self._column.dtype))
        shape = (self._length, *self._column.shape)
        stand_in = one.expand(shape) if self._is_torch else np.broadcast_to(one, shape)
        if name in _METADATA or not hasattr(type(stand_in), name):
            return getattr(stand_in, name)
        if name in ("fill", "fill_", "zero_"):  # these need not read what they are to replace
            return self._fill
        return getattr(self[:], name)


def _cannot_change(name: str, array: str) -> AttributeError:
    return AttributeError(
        f"`{name}` would change only a copy of {array}, whose shape and memory are fixed. "
        "To change its numbers, assign them: `a[:] = value`"
    )


def _whole(value: Any) -> Any:
    """The value, with each RowArray in it replaced by a view of all its rows."""
    if type(value) in (tuple, list):
        return type(value)(map(_whole, value))
    return value[:] if isinstance(value, RowArray) else value


def _forward(name: str, in_place: bool = False) -> None:
    def method(self: RowArray, *others: Any) -> Any:
        result = getattr(self[:], name)(*_whole(others))
        return self if in_place else result

    method.__name__ = name
    setattr(RowArray, name, method)


# Without these, `a == 0` and `if a:` would answer for the object and not for its numbers.
_PLAIN = "eq ne lt le gt ge neg pos abs invert bool contains"
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor"
for _name in _PLAIN.split():
    _forward(f"__{_name}__")
for _name in _ARITHMETIC.split():
    _forward(f"__{_name}__")
    _forward(f"__r{_name}__")
    _forward(f"__i{_name}__", in_place=True)
