"""goreplay.deque."""

import collections
import operator
import reprlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from .._native.constants import NO_LIMIT
from ._sequence import Sequence, clamped

__all__ = ["deque"]

_T = TypeVar("_T")


class deque(Sequence[_T]):
    """A `collections.deque` that copies its arrays and numbers, and stores each frame once.

    It has the built-in's methods and errors, and a few more. Indexing takes constant time.
    What you read is a copy, so changing it raises, at once or at the next call. So does changing a
    dict that you have stored. Assign a new item instead.
    Threads may share it, and it can be pickled.

    Args:
        iterable: the first items.
        maxlen: the most items to keep, or None for no limit.
        compress: keep frames compressed, without loss.
        by_value: further types to take apart and copy, such as `list` or a class of your own.
            Subclasses count too. A frozen dataclass need not be named, unless it has `eq=False` or
            is a plain subclass of one.
    """

    _BUILT_IN = collections.deque

    def __init__(
        self,
        iterable: Iterable[_T] = (),
        maxlen: int | None = None,
        *,
        compress: bool = False,
        by_value: Iterable[type] = (),
    ) -> None:
        if maxlen is not None and (maxlen := operator.index(maxlen)) < 0:
            raise ValueError("maxlen must be non-negative")
        self._limit = NO_LIMIT if maxlen is None else min(maxlen, NO_LIMIT - 1)
        self._changes = 0  # lets an iterator notice that items have come or gone
        self._open(self.maxlen, compress, by_value)
        deque.extend(self, iterable)

    @property
    def maxlen(self) -> int | None:
        """The most items that it keeps, or None."""
        return None if self._limit == NO_LIMIT else self._limit

    def _most_items(self) -> int | None:
        return self.maxlen

    @reprlib.recursive_repr("[...]")
    def __repr__(self) -> str:
        limit = "" if self.maxlen is None else f", maxlen={self.maxlen}"
        return f"{type(self).__name__}({list(self)}{limit})"

    def __getitem__(self, index: Any) -> Any:
        at = index if type(index) is int and index >> 62 == 0 else _at(index)
        return self._items.read(at, sys._getframe(1).f_lasti)

    def __setitem__(self, index: Any, item: Any) -> None:
        self._items.put(_at(index), item, None)

    def __delitem__(self, index: Any) -> None:
        self._take(_at(index))

    def __iter__(self) -> Iterator[_T]:
        return self._forwards(len(self), self._changes)

    def _forwards(self, length: int, changes: int) -> Iterator[_T]:
        if (start := (yield from self._from_snapshot())) is not None:
            yield from self._each(range(start, length), changes)

    def __reversed__(self) -> Iterator[_T]:
        return self._each(range(len(self) - 1, -1, -1), self._changes)

    def _each(self, indices: range, changes: int) -> Iterator[_T]:
        items: Any = self._items.each(indices)
        for _ in indices:
            if self._changes != changes or (item := next(items, items)) is items:
                raise RuntimeError(_MUTATED)
            yield item
        # Only the built-in's forward iterator looks once more, at its end.
        if indices.step > 0 and self._changes != changes:
            raise RuntimeError(_MUTATED)

    def append(self, item: _T) -> None:
        """Add an item on the right. If the deque is full, it drops the one on the left."""
        self._changes += 1
        self._items.put(sys.maxsize, item, self._limit)

    def appendleft(self, item: _T) -> None:
        """Add an item on the left. If the deque is full, it drops the one on the right."""
        self._changes += 1
        self._items.put(0, item, self._limit)

    def extend(self, iterable: Iterable[_T]) -> None:
        """`append` each item."""
        for item in list(self) if iterable is self else iterable:
            deque.append(self, item)

    def extendleft(self, iterable: Iterable[_T]) -> None:
        """`appendleft` each item, which reverses their order."""
        for item in list(self) if iterable is self else iterable:
            deque.appendleft(self, item)

    def insert(self, index: int, item: _T) -> None:
        """Add an item before an index. Raises IndexError if the deque is full."""
        index = clamped(index)
        if self._items.length() == self._limit:
            raise IndexError("deque already at its maximum size")
        self._changes += 1
        self._items.put(index, item, self._limit)

    def pop(self) -> _T:  # type: ignore[override]
        """Remove and return the item on the right. Raises IndexError if there is none."""
        return self._take(-1, "pop from an empty deque")

    def popleft(self) -> _T:
        """Remove and return the item on the left. Raises IndexError if there is none."""
        return self._take(0, "pop from an empty deque")

    def _take(self, index: int, problem: str = "deque index out of range") -> _T:
        try:
            item: _T = self._items.take(index)
        except IndexError:
            raise IndexError(problem) from None
        self._changes += 1
        return item

    def rotate(self, n: int = 1) -> None:
        """Move the last `n` items to the left end, or for a negative `n` the first to the right."""
        n = operator.index(n)
        if (length := len(self)) > 1:
            self._changes += 1
            self._items.rotate(n % length)

    def clear(self) -> None:
        """Remove every item, and give back the memory."""
        self._changes += len(self) > 0
        super().clear()

    def reverse(self) -> None:
        """Reverse the order in place."""
        self._changes += 1
        super().reverse()

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, collections.deque):
            return NotImplemented
        return other + collections.deque(self)


_MUTATED = "deque mutated during iteration"


def _at(index: Any) -> int:
    if not hasattr(index, "__index__"):
        raise TypeError(f"sequence index must be integer, not {type(index).__name__!r}")
    return clamped(index)
