"""Carries the real array behind a dense `zeros` in a table, which is what pickles and files hold.

Its bytes go in as chunks, since small rows would each take a record. A chunk of zeros is a blank.
"""

import numpy as np

from .._base.types import Array
from .._records.items import ItemTable
from .._records.saving import row_form
from ._checkout import flat_bytes

_CHUNK_BYTES = 1 << 14
_CHUNKS_AT_ONCE = 64
_STRETCH = _CHUNK_BYTES * _CHUNKS_AT_ONCE


def to_table(array: Array, compress: bool) -> tuple[ItemTable, int, int]:
    """A new table with a copy of the array, the number of its list, and the size of a chunk."""
    flat = flat_bytes(array)
    size = max(min(_CHUNK_BYTES, len(flat)), 1)
    table = ItemTable.new(count := -(-len(flat) // size), compress)
    chunks, form = table.new_list(), row_form(table, size)
    chunks.splice(0, 0, count)
    for first in range(0, count, _CHUNKS_AT_ONCE):
        some = flat[first * size : (first + _CHUNKS_AT_ONCE) * size]
        block = np.pad(some, (0, -len(some) % size)).reshape(-1, size)
        if len(used := np.flatnonzero(block.max(1))):
            chunks.set_rows(first + used, form, block[used])
    return table, chunks.number, size


def from_table(table: ItemTable, number: int, size: int, array: Array) -> None:
    """Fill an array of zeros from what `to_table` made. Pages that stay zero are not touched."""
    flat, chunks, form = (
        flat_bytes(array),
        table.flattener.record_list(number),
        row_form(table, size),
    )
    if (count := chunks.length()) != -(-len(flat) // size):
        raise ValueError("the stored chunks do not add up to the array")
    for first in range(0, count, _CHUNKS_AT_ONCE):
        numbers = np.arange(first, min(first + _CHUNKS_AT_ONCE, count))
        block = np.empty((len(numbers), size), np.uint8)
        if not chunks.gather(numbers, form, [block], blanks=True):
            raise ValueError("the stored chunks have another size")
        for at in np.flatnonzero(block.max(1)).tolist():
            place = flat[(first + at) * size :][:size]
            place[:] = block[at, : len(place)]


def rows_in_use(array: Array) -> int:
    """The number of rows up to the last that is not all zeros."""
    flat = flat_bytes(array)
    for start in reversed(range(0, len(flat), _STRETCH)):
        if (some := flat[start : start + _STRETCH]).max():
            last = start + len(some.tobytes().rstrip(b"\0")) - 1
            return last // array[:1].nbytes + 1
    return 0
