"""What deque and List have in common."""

import array
import contextlib
import copy
import itertools
import operator
import random
import sys
import threading
from collections.abc import Callable, Generator, Iterable, MutableSequence
from typing import Any, ClassVar, TypeVar

from .._base import checks
from .._base.types import Self
from .._native import draws
from .._native.constants import MAX_LIST_LENGTH
from .._records.comparing import difference
from .._records.items import ItemTable
from .._schema.arrays import to_array, to_indices
from . import _sampling, _verifying
from ._checkpoints import Checkpointed
from ._items import Items

_T = TypeVar("_T")
# Copying more items at once would take memory that a program may not have.
_LONGEST_SNAPSHOT = 20_000


def clamped(index: Any) -> int:
    """An index for Go, which has 64 bits. Beyond those, it is out of range either way."""
    return max(min(operator.index(index), sys.maxsize), -sys.maxsize)


def matches(stored: Any, value: Any) -> bool:
    """The built-ins take an object to equal itself. Here its exact copy stands for it."""
    return difference(stored, value) is None or bool(stored == value)


def _names(optional: Any) -> tuple[Any, ...]:
    return tuple(optional) if isinstance(optional, tuple | list | set) else (optional,)


def _index_vector(indices: Any) -> Any:
    if type(indices) is list and indices and type(indices[0]) is int:
        with contextlib.suppress(TypeError, OverflowError):
            return array.array("q", indices)  # in half of NumPy's time
    vector = to_indices("indices", to_array("indices", indices))
    if vector.ndim != 1 or not len(vector):
        raise ValueError(f"indices: expected a vector of one or more, got shape {vector.shape}")
    return vector


class Sequence(Checkpointed, MutableSequence[_T]):
    _BUILT_IN: ClassVar[type]  # what it stands in for, and can be compared with
    _items: Items

    def _open(self, capacity: int | None, compress: Any, by_value: Any) -> None:
        table = ItemTable.new(capacity, checks.flag("compress", compress), by_value)
        self._items = Items(table, table.new_list())
        _verifying.watch(self)

    def _most_items(self) -> int | None:
        return None

    def _verify(self, on: bool) -> None:
        items = self._items
        if on != isinstance(items, _verifying.VerifiedItems):
            self._items = (
                _verifying.VerifiedItems(items) if on else Items(items.table, items.records)
            )

    def __getstate__(self) -> dict[str, Any]:
        # In a pickle, the attribute `_items` holds the table. Its one list has the number 0.
        return {**vars(self), "_items": self._items.table}

    def __setstate__(self, state: dict[str, Any]) -> None:
        table = state["_items"]
        vars(self).update(state, _items=Items(table, table.flattener.record_list(0)))
        _verifying.watch(self)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        # Unlike a deep copy, this one shares the objects that are kept by reference.
        twin.__setstate__({**vars(self), "_items": copy.copy(self._items.table)})
        return twin

    def copy(self) -> Self:
        """A container with the same items, and memory of its own."""
        return copy.copy(self)

    def __len__(self) -> int:
        return self._items.checked_length()

    def _from_snapshot(self) -> Generator[_T, None, int | None]:
        """Start a loop over the items of one moment, if other threads write to this container.

        No thread can interrupt `list(a_built_in)`, and code relies on that. Returns the index from
        which the caller must go on item by item, or None if the loop is complete.
        """
        self._items.check()
        writes, me = self._items.table.writes, threading.get_ident()
        own_writes, items = writes.get(me), None
        if len(writes) == (me in writes) or len(self) > _LONGEST_SNAPSHOT:
            return 0
        self._items.records.quiet_thread = 0  # so that each write of this thread is counted
        while items is None:
            with contextlib.suppress(IndexError):  # an item has gone since `len`
                items = self._items.read_many(range(len(self)))
        for done, item in enumerate(items, 1):
            yield item
            if writes.get(me) != own_writes:  # the loop's body must see its own changes
                return done
        return None

    def stats(self) -> dict[str, float]:
        """Numbers for a logger.

        Returns:
            `size`, the `frames` and `bytes` that are stored, `bytes_per_step`, and how many items
            have something `kept_by_reference`. The bytes include each such object once, and beyond
            384 such items that part is an estimate.
        """
        return {"size": len(self), **self._items.table.stats()}

    def sample(self, k: int, join: Any = None, *, optional: Any = ()) -> Any:
        """Draw `k` items as `random.sample(self, k)` does, and read them in one call.

        Args:
            k: how many.
            join: as for `stack`.
            optional: as for `stack`.

        Returns:
            The list of items. With `join` or `optional`, the batch that `stack` makes of them.

        Raises:
            ValueError: there are fewer than `k` items, or `stack` would raise it.
        """
        names = () if optional == () else _names(optional)
        is_batch = join is not None or bool(names)
        if is_batch and k == 0:
            raise ValueError("a batch needs one item or more")
        if not getattr(self, _sampling.HOOK):
            items = random.sample(self, k)
            return self._items.batches.of_items(items, join, names) if is_batch else items
        indices = draws.distinct_from_global(self._items.length(), k)
        return self._items.stack(indices, join, names) if is_batch else self._items.sample(indices)

    def _sample_with(self, generator: random.Random, k: int) -> list[_T]:
        return self._items.sample(draws.distinct(generator, self._items.length(), k))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass that changes what a read gives must be sampled through its own methods.
        reads = [getattr(cls, name) for name in ("__len__", "__getitem__", "__iter__")]
        is_plain = all(getattr(x, "__module__", "").startswith(f"{__package__}.") for x in reads)
        setattr(cls, _sampling.HOOK, Sequence._sample_with if is_plain else None)

    def stack(self, indices: Any, join: Any = None, *, optional: Any = ()) -> Any:
        """Read many items in one call, as a batch.

        Args:
            indices: a list, array or tensor of integers.
            join: the function that joins the values of each member, as in
                `map(join, zip(*items))`, or a tuple or dict with one for each member. Without one,
                values are stacked along a new first axis: tensors give a tensor, arrays and
                numbers an array, and all else an object array. The fast ones are NumPy's `stack`,
                `array`, `asarray`, `vstack` and `concatenate`, and torch's `stack`, `cat` and
                `vstack`. Any other is called with a tuple of the values.
            optional: the name or position of a member that is None in some items, or several.

        Returns:
            One item, in which each member has the values of all the chosen items. An optional
            member is a pair: the values that are not None, and the mask of the items that have one.

        Raises:
            IndexError: an index is out of range.
            ValueError: there is no index, or the items differ in structure or shape.
        """
        return self._items.stack(_index_vector(indices), join, _names(optional))

    def clear(self) -> None:
        """Remove every item, and give back the memory."""
        self._items.clear()

    def reverse(self) -> None:
        """Reverse the order in place."""
        length = len(self)
        self._items.select(range(length - 1, -1, -1), length)

    def __contains__(self, value: object) -> bool:
        return any(matches(item, value) for item in self)

    def count(self, value: Any) -> int:
        """The number of items that equal `value`."""
        return sum(matches(item, value) for item in self)

    def index(self, value: Any, start: int = 0, stop: int = sys.maxsize) -> int:
        """The index of the first item that equals `value`. Raises ValueError if there is none."""
        for at in range(len(self))[operator.index(start) : operator.index(stop)]:
            if matches(self._items.read(at), value):
                return at
        raise ValueError(f"{value!r:.200} is not in {type(self).__name__}")

    def _is_like(self, other: Any) -> bool:
        return isinstance(other, self._BUILT_IN) or (
            isinstance(other, Sequence) and other._BUILT_IN is self._BUILT_IN
        )

    def _compare(self, other: Any, test: Callable[[Any, Any], Any]) -> Any:
        if not self._is_like(other):
            return NotImplemented
        for mine, theirs in zip(self, other, strict=False):
            if not matches(mine, theirs):
                return test(mine, theirs)
        return test(len(self), len(other))

    def __eq__(self, other: Any) -> Any:
        if not self._is_like(other):
            return NotImplemented
        return len(self) == len(other) and all(map(matches, self, other))

    def __lt__(self, other: Any) -> Any:
        return self._compare(other, operator.lt)

    def __le__(self, other: Any) -> Any:
        return self._compare(other, operator.le)

    def __gt__(self, other: Any) -> Any:
        return self._compare(other, operator.gt)

    def __ge__(self, other: Any) -> Any:
        return self._compare(other, operator.ge)

    def __add__(self, other: Iterable[_T]) -> Self:
        if not self._is_like(other):
            return NotImplemented
        joined = self.copy()
        joined.extend(other)
        return joined

    def __imul__(self, times: int) -> Self:
        if (times := operator.index(times)) <= 0:
            self.clear()
        elif times > 1 and (length := len(self)):
            if (limit := self._most_items()) is not None:  # further rounds would change nothing
                times = min(times, limit // length + 1)
            if times * length > MAX_LIST_LENGTH:
                raise MemoryError(f"a container can have {MAX_LIST_LENGTH} items")
            self.extend(itertools.chain.from_iterable(itertools.repeat(list(self), times - 1)))
        return self

    def __mul__(self, times: int) -> Self:
        return self.copy().__imul__(times) if hasattr(times, "__index__") else NotImplemented

    __rmul__ = __mul__
