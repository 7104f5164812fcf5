"""The few operations that deque and List are made of, on one list of an ItemTable."""

from collections.abc import Callable, Sequence
from typing import Any

from .._base.types import Array
from .._native.constants import NO_LIMIT
from .._native.records import Packed, RecordList
from .._records import stacking
from .._records.items import ItemTable


class Items:
    """An index may be negative. A bad one raises IndexError, and a failed write changes nothing."""

    def __init__(self, table: ItemTable, records: RecordList) -> None:
        self.table, self.records, self._packer = table, records, table.packer
        self.length, self.read_many = records.length, records.read_many
        self.read: Callable[[int], Any] = records.read

    def stack(self, indices: Array) -> Any:
        return stacking.stack(self.table, self.records, indices)

    def _write(self, items: Sequence[Packed], write: Callable[..., int], *args: Any) -> None:
        try:
            made = write(*args)
        except (IndexError, OverflowError, MemoryError):
            # Only these are sure to come from the write. After a Ctrl-C the items may be stored.
            for item in items:
                self._packer.forget(item)
            raise
        self.table.after_write(self.records, made, items)

    def insert(self, index: int, item: Any, limit: int = NO_LIMIT) -> None:
        """As `list.insert`. If that makes more than `limit` items, the one at the far end goes."""
        packed = self._packer.pack(item)
        self._write([packed], self.records.insert, index, packed, limit)

    def replace(self, index: int, item: Any) -> None:
        packed = self._packer.pack(item)
        self._write([packed], self.records.set, index, packed)

    def replace_many(self, indices: Sequence[int], items: Sequence[Any]) -> None:
        """The indices must be valid."""
        packed = [self._packer.pack(item) for item in items]
        self._write(packed, self.records.splice, 0, 0, 0, list(zip(indices, packed, strict=True)))

    def splice(self, start: int, stop: int, items: Sequence[Any]) -> None:
        """Replace a range, which must be valid, by any number of items."""
        found = [(at, self._packer.pack(x)) for at, x in enumerate(items, start) if x is not None]
        self._write([x for _, x in found], self.records.splice, start, stop, len(items), found)

    def take(self, index: int) -> Any:
        """Remove an item and return it. It is the caller's own, so nothing in it is read-only."""
        item = self.records.take(index)
        self.table.after_write(self.records, 0)
        return item

    def rotate(self, count: int) -> None:
        self._write([], self.records.rotate, count)

    def select(self, indices: Sequence[int], length: int) -> None:
        """Keep only the items at these indices, in this order, if the length is still `length`."""
        self._write([], self.records.select, indices, length)
