"""goreplay.List."""

import itertools
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from .._records.comparing import is_tensor
from .._records.forms import object_array
from ._indexing import rows_of
from ._sequence import Sequence, clamped

__all__ = ["List"]

_T = TypeVar("_T")


class List(Sequence[_T]):
    """A `list` that copies its arrays and numbers, and stores each frame once.

    It has the built-in's methods and errors, and a few more. Removing from either end
    takes constant time, and None takes no memory. A slice is a plain list. To stand in for an
    object array, it also takes a list, array or tensor of indices or a mask, and returns one.

    What you read is a copy, so changing it raises, at once or at the next call. So does changing a
    dict that you have stored. Assign a new item instead.
    Threads may share it, and it can be pickled.

    Args:
        iterable: the first items.
        compress: keep frames compressed, without loss.
        by_value: further types to take apart and copy, such as `list` or a class of your own.
            Subclasses count too. A frozen dataclass need not be named, unless it has `eq=False` or
            is a plain subclass of one.
    """

    _BUILT_IN = list

    def __init__(
        self, iterable: Iterable[_T] = (), *, compress: bool = False, by_value: Iterable[type] = ()
    ) -> None:
        self._open(None, compress, by_value)
        List.extend(self, iterable)

    @reprlib.recursive_repr("[...]")
    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self)})"

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and index >> 62 == 0:
            return self._items.read(index, sys._getframe(1).f_lasti)
        if isinstance(index, slice):
            return self._items.read_many(range(len(self))[index])
        if _is_many(index):
            rows = rows_of(index, len(self))
            return object_array(self._items.read_many(rows.ravel().tolist())).reshape(rows.shape)
        return self._items.read(_at(index), sys._getframe(1).f_lasti)

    def __setitem__(self, index: Any, item: Any) -> None:
        if type(index) is int and index >> 62 == 0:
            self._items.put(index, item, None)
        elif isinstance(index, slice):
            chosen, items = range(self._items.length())[index], list(item)
            if chosen.step == 1:
                self._items.splice(chosen.start, max(chosen.start, chosen.stop), items)
                return
            self._replace_each(chosen, items, "extended slice")
        elif _is_many(index):
            rows = rows_of(index, self._items.length())
            self._replace_each(rows.ravel().tolist(), list(item), "an index")
        else:
            self._items.put(_at(index), item, None)

    def _replace_each(self, indices: Any, items: list[Any], what: str) -> None:
        if len(items) != len(indices):
            raise ValueError(
                f"attempt to assign sequence of size {len(items)} to {what} of size {len(indices)}"
            )
        self._items.replace_many(indices, items)

    def __delitem__(self, index: Any) -> None:
        if not isinstance(index, slice):
            self._items.take(_at(index))
            return
        length = len(self)
        if (gone := range(length)[index]).step == 1:
            self._items.splice(gone.start, max(gone.start, gone.stop), [])
        else:
            self._items.select([at for at in range(length) if at not in gone], length)

    def __iter__(self) -> Iterator[_T]:
        if (start := (yield from self._from_snapshot())) is not None:
            yield from self._items.each(range(start, sys.maxsize))

    def __reversed__(self) -> Iterator[_T]:
        return self._items.each(range(len(self) - 1, -1, -1))

    def append(self, item: _T) -> None:
        """Add an item at the end."""
        self._items.put(sys.maxsize, item)

    def extend(self, iterable: Iterable[_T]) -> None:
        """`append` each item."""
        items = list(self) if iterable is self else iterable
        for nones, run in itertools.groupby(items, lambda item: item is None):
            if nones:  # in one call, since `[None] * capacity` is how many memories start
                blanks, end = list(run), self._items.length()
                self._items.splice(end, end, blanks)
                continue
            for item in run:
                self._items.put(sys.maxsize, item)

    def insert(self, index: int, item: _T) -> None:
        """Add an item before an index."""
        self._items.put(clamped(index), item)

    def pop(self, index: int = -1) -> _T:
        """Remove and return an item. Raises IndexError if there is none at that index."""
        item: _T = self._items.take(clamped(index))
        return item

    def sort(self, *, key: Callable[[_T], Any] | None = None, reverse: bool = False) -> None:
        """Sort in place, and keep equal items in their order."""
        keys: list[Any] = [item if key is None else key(item) for item in self]
        order = sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)
        self._items.select(order, len(keys))

    def __radd__(self, other: Any) -> Any:
        return [*other, *self] if isinstance(other, list) else NotImplemented


def _is_many(index: Any) -> bool:
    if isinstance(index, np.ndarray) or is_tensor(index):
        return bool(index.ndim)
    return isinstance(index, list | range)


def _at(index: Any) -> int:
    if not hasattr(index, "__index__"):
        raise TypeError(f"list indices must be integers or slices, not {type(index).__name__}")
    return clamped(index)
