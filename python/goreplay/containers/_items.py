"""The few operations that deque and List are made of, on one list of an ItemTable."""

import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from .._native.constants import NO_LIMIT
from .._native.records import ANY_LENGTH, LOOPED, SAMPLED, STACKED, FlatItem, Pattern, RecordList
from .._records.batches import Batches
from .._records.items import ItemTable

# Steps often take turns between a few forms, as when a reward is an int or a float.
_RECENT_FORMS = 4
# A loop reads ahead once it has done a few items, and as far as stays in the cache.
_FEWEST_AHEAD, _MOST_AHEAD, _BYTES_AHEAD = 8, 256, 48 << 10


class Items:
    """An index may be negative. A bad one raises IndexError, and a failed write changes nothing.

    All but `length` first raise if the program has changed something that the watch has.
    """

    def __init__(self, table: ItemTable, records: RecordList) -> None:
        self.table, self.records, self._flattener = table, records, table.flattener
        self.length, self.checked_length = records.length, records.checked_length
        self._watch = table.flattener.watch
        self.batches = Batches(table.flattener.forms, table.flattener.copied)
        self._recent: list[tuple[int, Pattern]] = []
        self.check = self._watch.check
        self.read: Callable[..., Any] = records.read
        self.read_many: Callable[[Iterable[int]], list[Any]] = records.read_many

    def sample(self, indices: Any) -> list[Any]:
        """As `read_many`, for a buffer of int64, and small tensors may share a storage."""
        return list(self.records.gather_items(indices, SAMPLED))

    def stack(self, indices: Any, join: Any, optional: tuple[Any, ...]) -> Any:
        return self.batches.make(self.records.gather_items(indices, STACKED), join, optional)

    def each(self, indices: range) -> Iterator[Any]:
        """Read each item as it is when its turn comes, up to an index that is out of range."""
        records, done, in_a_row, most = self.records, 0, 0, 0
        while done < len(indices):
            revision = records.revision
            if in_a_row == _FEWEST_AHEAD and not most:
                most = self._most_ahead()
            try:
                if in_a_row < _FEWEST_AHEAD or most < _FEWEST_AHEAD:
                    items: Iterable[Any] = [self.read(indices[done])]
                else:
                    items = self._read_ahead(indices[done : done + min(in_a_row, most)])
            except IndexError:
                if indices[done] >= self.length():
                    return
                items = [self.read(indices[done])]  # it came from the item's class, and comes again
            for item in items:
                yield item
                done, in_a_row = done + 1, in_a_row + 1
                if records.revision != revision:
                    in_a_row = 0
                    break

    def _most_ahead(self) -> int:
        largest = max((form.size for form in self._flattener.forms.copy().values()), default=0)
        return min(max(_BYTES_AHEAD // (largest + 1), 1), _MOST_AHEAD)

    def _read_ahead(self, indices: range) -> Iterable[Any]:
        if indices.step > 0:  # the first stays, so that it raises if it is out of range
            indices = indices[: max(self.length() - indices.start, 1)]
        try:
            return self.records.gather_items(array.array("q", indices), LOOPED)
        except IndexError:  # another thread has just removed some
            return [self.read(indices[0])]

    def _check_write(
        self, items: Sequence[FlatItem], going: Collection[int], replaced: bool
    ) -> Any:
        """Return the keys of the watched items that a write is to remove.

        A change to an item that is being `replaced` is harmless, and is the way to store one.
        """
        watch, keys = self._watch, self.records.keys(going) if going else []
        if changed := watch.changes(keys):
            watch.judge(changed, keys if replaced else (), [item.dicts for item in items])
        return keys

    def _write(
        self,
        write: Callable[..., int],
        *args: Any,
        items: Sequence[FlatItem] = (),
        going: Collection[int] = (),
        replaced: bool = False,
    ) -> None:
        """`going` has the indices of the items that the write removes."""
        gone = None
        try:
            gone = self._check_write(items, going, replaced) if self._watch else ()
            made = write(*args)
        except BaseException as error:
            # Only these are sure to come from the write. After a Ctrl-C the items may be stored.
            if gone is None or isinstance(error, IndexError | OverflowError | MemoryError):
                for item in items:
                    self._flattener.objects.pop(item.token, None)
            raise
        finally:
            self.records.revision += 1
        for key in gone:
            self._watch.forget(key)
        self.table.after_write(self.records, made, items)

    def _watch_dicts(self, indices: list[int], items: Sequence[FlatItem]) -> None:
        for key, item in zip(self.records.keys(indices), items, strict=True):
            for place, each in enumerate(item.dicts if key else ()):
                self._watch.add(key, each, None, 0, place)

    def put(self, index: int, item: Any, limit: int | None = NO_LIMIT) -> None:
        """Insert as `list.insert` does or, if `limit` is None, replace an item.

        If that makes more than `limit` items, the one at the far end goes.
        """
        if (made := self.records.put(self._recent, index, item, limit)) is not None:
            if made:
                self.table.after_write(self.records, made)
            return
        flat = self._flattener.flatten(item)
        if pattern := self._flattener.patterns.get(flat.form):  # so that C stores the next like it
            others = [each for each in self._recent if each[0] != flat.form]
            self._recent = [(flat.form, pattern), *others[: _RECENT_FORMS - 1]]
        going = [index] if (replaced := limit is None) else []
        if self._watch and limit not in (None, NO_LIMIT) and self.length() == limit:
            going = [-1 if index == 0 else 0]
        store = self.records.put_flat
        self._write(store, index, flat, limit, items=[flat], going=going, replaced=replaced)
        if flat.dicts:
            if not replaced:
                last = self.length() - 1
                index = min(index, last) if index >= 0 else max(last + index, 0)
            self._watch_dicts([index], [flat])

    def replace_many(self, indices: Sequence[int], items: Sequence[Any]) -> None:
        """The indices must be valid."""
        self._splice(0, 0, 0, indices, zip(indices, items, strict=True))

    def splice(self, start: int, stop: int, items: Sequence[Any]) -> None:
        """Replace a range, which must be valid, by any number of items."""
        found = [(at, item) for at, item in enumerate(items, start) if item is not None]
        self._splice(start, stop, len(items), range(start, stop), found)
        if not items:
            self.records.shrink()

    def _splice(
        self, start: int, stop: int, length: int, going: Collection[int], items: Iterable[Any]
    ) -> None:
        placed = [(index, self._flattener.flatten(item)) for index, item in items]
        flat = [item for _, item in placed]
        splice, replaced = self.records.splice, length > 0 or bool(flat)
        self._write(splice, start, stop, length, placed, items=flat, going=going, replaced=replaced)
        if any(item.dicts for item in flat):
            self._watch_dicts([index for index, _ in placed], flat)

    def take(self, index: int) -> Any:
        """Remove an item and return it. It is the caller's own, so nothing in it is read-only."""
        gone = self._check_write((), [index], False) if self._watch else ()
        item = self.records.take(index)
        for key in gone:
            self._watch.forget(key)
        self.table.after_write(self.records, 0)
        return item

    def rotate(self, count: int) -> None:
        self._write(self.records.rotate, count)

    def select(self, indices: Sequence[int], length: int) -> None:
        """Keep only the items at these indices, in this order, if the length is still `length`."""
        going = {*range(length)} - {*indices} if self._watch and len(indices) < length else ()
        self._write(self.records.select, indices, length, going=going)

    def clear(self) -> None:
        self.check(None)
        self._write(self.records.select, [], ANY_LENGTH)
        for key in self._watch.keys():  # noqa: SIM118 (it cannot be iterated)
            self._watch.forget(key)
        self.records.shrink()
