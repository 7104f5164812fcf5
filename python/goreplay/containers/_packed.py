"""The rows of a `zeros` while they are in the engine, and the quick ways to and from them.

It is a class of its own because `__getattr__` makes every attribute of a `zeros` slow to read.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base.types import Array, Shape
from .._records import cuts
from .._records.columns import Column, column_of_description
from .._records.forms import Group
from .._records.items import ItemTable
from . import _layouts, _verifying
from ._checkout import Checkout, flat_bytes
from ._indexing import plain_rows
from ._lock import LOCK
from ._structured import StructuredColumn, leaves

if TYPE_CHECKING:
    from ._tensors import Aliases

_ALL = slice(None)


class PackedRows:
    """One list of a table. Whoever changes it holds `LOCK`."""

    def __init__(
        self,
        table: ItemTable,
        number: int,
        shape: Shape,
        column: Column,
        checkout: Checkout,
        aliases: "Aliases | None",
    ) -> None:
        self.table, self.list = table, table.flattener.record_list(number)
        self._shape, self._column, self._checkout, self._aliases = shape, column, checkout, aliases
        self._is_structured = isinstance(column, StructuredColumn)
        parts: list[Any] = [column]
        if isinstance(column, StructuredColumn):
            parts = [*column.leaves, Group(tuple, len(column.leaves))]
        self._form, self._length = table.flattener.form_of(parts).number, self.list.length()
        self._lines = (None, None) if self._is_structured else _lines_of(shape, column)
        self.real: Array | None = None  # what the rows must be, while verifying
        self.is_blank = True  # until a row is stored
        self.is_closed = False  # once the rows have moved to a real array
        self.is_due = False  # to be judged
        self._next_judgement = 0  # as a number of records that the table has ever stored

    def verify(self, on: bool) -> None:
        if not on:
            self.real = None
        elif self.real is None:
            real = np.zeros((self._length, *self._column.shape), self._column.dtype)
            if self.table.state().size:
                self.load(np.arange(self._length), real)
            self.real = real

    def close(self) -> None:
        self.is_closed, self.real = True, None
        self.list.splice(0, self._length, 0)
        self.table.capacity = (self.table.capacity or 0) - self._length
        self.list.shrink()

    def load(self, rows: Array, block: Array) -> bool:
        """False if an index is bad, or if another thread has just closed the rows."""
        try:
            if self.real is None and not self._is_structured:
                self.list.gather(rows, self._form, [block], blanks=True)
                return not self.is_closed
            with LOCK:
                self._gather(rows, block)
                if self.real is not None:
                    for ours, real in zip(leaves(block), leaves(self.real), strict=True):
                        _verifying.check_rows(rows, ours, real)
        except IndexError:
            return False
        return not self.is_closed

    def _gather(self, rows: Array, block: Array) -> None:
        if not self._is_structured:
            self.list.gather(rows, self._form, [block], blanks=True)
            return
        places = [*leaves(block)]
        fields = [self.table.engine.empty(x.shape, x.dtype) for x in places]
        self.list.gather(rows, self._form, fields, blanks=True)
        if sum(x.nbytes for x in fields) < block.nbytes:  # or else stray padding looks like a write
            flat_bytes(block)[:] = 0
        for place, field in zip(places, fields, strict=True):
            place[...] = field

    def save(self, rows: Array, block: Array) -> None:
        self.is_blank = False
        if self._is_structured:
            made = self.list.set_fields(rows, self._form, [x.copy() for x in leaves(block)])
        else:
            made = self.list.set_rows(rows, self._form, block)
        if self.real is not None:
            self.real[rows] = block
        self._count(made)

    def _count(self, made: int) -> None:
        # The judgement waits, since the caller may be in the middle of a check-in.
        if made >= self._next_judgement:
            self.is_due, self._next_judgement = True, _layouts.next_judgement(made, self._length)
        if made > self.table.growth.next_check:
            self.table.after_write(self.list, made)

    def get(self, key: Any) -> Array | None:
        """`a[indices]`, or None if that takes more than a read of the engine."""
        if self._checkout.windows or self.real is not None:
            return None
        if (found := plain_rows(key, self._shape, self._length, self._aliases is not None)) is None:
            return None
        block = self.table.engine.empty(found[1], self._column.dtype)
        return block if self.load(found[0], block) else None

    def put(self, key: Any, value: Any) -> bool:
        """Do `a[i] = x` or `a[:, i] = x`, or return False if that takes more than one write."""
        axis = 0
        if type(key) is not int:
            if type(key) is tuple and len(key) == 2 and type(key[0]) is slice and key[0] == _ALL:
                axis, key = 1, key[1]
            if not (type(key) is int or isinstance(key, np.signedinteger)):
                return False
            key = int(key)
        if (line := self._lines[axis]) is None or not 0 <= key < self._shape[axis]:
            return False
        column, size, gap, step, count = line
        if (cells := column.bytes_of(value)) is None:
            return False
        if count == 1:
            rows: Array | bytes = (key * gap).to_bytes(8, "little")
        else:
            rows = np.arange(key * gap, key * gap + count * step, step, dtype=np.int64)
        return self.put_cells(rows, cells, size)

    def put_cells(self, rows: Array | bytes, cells: Any, size: int) -> bool:
        """The same for rows by their numbers, and the result of a column's `bytes_of`."""
        with LOCK:
            if self._checkout.windows or self.real is not None or self.is_closed:
                return False
            self.is_blank = False
            self._count(self.list.set_rows(rows, self._form, cells, size))
        if self._aliases:
            self._aliases.count_write()
        return True


class _Line(NamedTuple):
    """The rows that an integer on one axis picks."""

    column: Column  # all of them as one value
    size: int
    gap: int  # between the first rows of two lines
    step: int  # between two rows of one line
    rows: int


def _lines_of(shape: Shape, row: Column) -> tuple[_Line | None, _Line | None]:
    """The lines of the first two axes, where their rows are evenly spaced."""
    leading = shape[: len(shape) - len(row.shape)]

    def line(others: Shape, gap: int, step: int) -> _Line | None:
        kind, _, *details = row.description()
        column = column_of_description((kind, others + row.shape, *details))
        size = cuts.size_of(column)
        return _Line(column, size, gap, step, math.prod(others)) if size else None

    first = line(leading[1:], math.prod(leading[1:]), 1)
    return first, line(leading[:1], 1, leading[1]) if len(leading) == 2 else None
