"""Lends out real views of rows that are stored in another form.

Address space is reserved for the whole array. A row that somebody views is unpacked into its place
there, so NumPy and torch do all the aliasing. Such a row is *checked out*: its place is the truth,
and what is stored may be out of date. Some time after its last view has gone, it is *checked in*:
stored again if it has changed, and its pages given back.

The caller holds `_lock.LOCK`. A view's end only appends to a list, since a finalizer can run inside
any other call.
"""

import contextlib
import math
import mmap
import sys
import weakref
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from .._base.sizes import size_text
from .._base.types import Array
from .._native import system
from .._native.memory import Reservation
from .._records.columns import Column
from ._adopted import Adopted
from ._indexing import row_numbers

# Rows are moved and compared in pieces that stay in the cache.
_BYTES_AT_ONCE = 1 << 19
# Rows without views wait until there are this many bytes of them, which spreads a check-in's cost.
IDLE_BYTES = 1 << 21
# A program that samples with `a[:size][indices]` would unpack every row at each step. After
# this many such views, the rows stay out until so many calls have gone by without another.
_RELAPSES, _PATIENCE = 4, 256
_SMALL_RESERVATION = 1 << 26
_PAGE = mmap.PAGESIZE


class Backing(Protocol):
    """Where rows are while they are not checked out."""

    def _load(self, rows: Array, into: Array | None = None) -> Array: ...
    def _save(self, rows: Array, block: Array) -> None: ...
    def _save_from_views(self, rows: Array, block: Array) -> None: ...


def _untouched_flags(count: int) -> Array:
    """`np.zeros` would clear megabytes for a long array, of which a view uses a few bytes."""
    if count <= 16 * _PAGE:
        return np.zeros(count, bool)
    (memory := Reservation(count)).back(0, count)
    return np.ndarray(count, bool, memory)


class _Window:
    """The places of a range of rows. Its methods count rows from the start of that range."""

    def __init__(self, rows: range, memory: Reservation | None, home: Any) -> None:
        """`home` has the rows as its `array`."""
        self.rows, self.memory, self.home = rows, memory, home
        self.row_bytes = self.array[:1].nbytes
        self.is_out = _untouched_flags(len(rows))

    @property
    def array(self) -> Array:
        array: Array = self.home.array
        return array

    def back(self, start: int, stop: int) -> None:
        if self.memory:
            self.memory.back(start * self.row_bytes, stop * self.row_bytes)

    def give_back(self, rows: Array) -> None:
        """Free the pages of these sorted rows, but for those that a checked-out row has part of."""
        size = self.row_bytes
        for first, last in _runs(rows) if self.memory else ():
            start, stop = first * size // _PAGE * _PAGE, -(-(last + 1) * size // _PAGE) * _PAGE
            start += _PAGE * (1 in self.is_out[start // size : first].tobytes())
            stop -= _PAGE * (1 in self.is_out[last + 1 : -(-stop // size)].tobytes())
            assert self.memory
            self.memory.give_back(start, stop)


class _Lease(weakref.ref[Array]):
    """A claim on some rows. It refers to the array that is the base of every view made from it."""

    window: _Window
    rows: range | Array  # of the whole array
    bytes = 0  # until it is complete, which Ctrl-C can prevent


class Checkout:
    """The checked-out rows of one array. It has none unless it has `windows`.

    One window covers the whole array. If the system refuses that much address space, as under
    `ulimit -v`, there is one for each range that is viewed.
    """

    def __init__(self, length: int, column: Column) -> None:
        self.windows: list[_Window] = []
        self._length, self._column = length, column
        self._row_bytes = math.prod(column.shape) * column.dtype.itemsize
        self._at_once = max(_BYTES_AT_ONCE // max(self._row_bytes, 1), 1)
        self._leases: dict[int, _Lease] = {}  # by id, with those that have ended
        self._ended: list[_Lease] = []
        self._counted = self._idle_bytes = 0  # how many of those have been weighed, and the sum
        self._adopted: _Lease | None = None
        self._relapses = 0  # how many large views in a row had to unpack rows soon after the last
        self._calls_since_large = sys.maxsize
        self.stale: Array | None = None  # rows that the backing has changed, or is about to

    def lend(self, backing: Backing, span: range, rows: Array | None = None) -> Array:
        """A view of the rows in `span`, which rises and is not empty.

        If `rows` are given, which must differ, only those may be used through it.
        """
        window = self._window_for(backing, span)
        start = span.start - window.rows.start
        place = slice(start, start + (len(span) - 1) * span.step + 1, span.step)
        window.back(place.start, place.stop)
        # With a base that is no array, NumPy makes this one the base of all that derive from it.
        view = window.array[place]
        if view.dtype.names:  # a memoryview cannot describe every structured dtype
            base = np.asarray(view.view(f"S{view.itemsize}").data)
            view = base.view(view.dtype)
        else:
            view = base = np.asarray(view.data)
        lease = _Lease(base, self._ended.append)
        count = len(span if rows is None else rows)
        lease.window, lease.rows = window, span if rows is None else rows
        lease.bytes = max(count * self._row_bytes, _PAGE)
        self._leases[id(lease)] = lease
        if is_large := lease.bytes >= IDLE_BYTES:
            if self._calls_since_large > _PATIENCE:
                self._relapses = 0
            self._calls_since_large = 0
        # This comes only now, so that rows which are viewed again and again stay out.
        self.tidy(backing, patient=not is_large)
        is_out = window.is_out[place if rows is None else rows - window.rows.start]
        if rows is None and span.step == 1 and not is_large and 1 not in is_out.tobytes():
            assert window.memory is not None  # an adopted array's rows are all out
            window.memory.fill(place.start * self._row_bytes, place.stop * self._row_bytes)
            backing._load(row_numbers(span), view)
            is_out[:] = True
        elif not is_out.all():
            self._relapses += is_large and not is_out[0]
            self._unpack(backing, window, row_numbers(lease.rows)[~is_out] - window.rows.start)
        return view

    def _window_for(self, backing: Backing, span: range) -> _Window:
        for window in self.windows:
            if span.start in window.rows and span[-1] in window.rows:
                return window
        rows = range(span.start, span[-1] + 1)
        if self._overlaps(rows):
            self.check_in(backing)
        size = self._length * self._row_bytes
        if self._overlaps(rows):
            raise MemoryError(
                f"the system refuses the {size_text(size)} of address space that overlapping views "
                "of this array need. Raise `ulimit -v`, drop the other views of these rows, or "
                "index with a list, which copies them"
            )
        # Under a limit on address space, most of it has to stay free for the stored rows.
        if not self.windows and (
            size <= _SMALL_RESERVATION or system.has_address_space(min(4 * size, sys.maxsize))
        ):
            with contextlib.suppress(MemoryError):
                return self._reserve(range(self._length))
        return self._reserve(rows)

    def _overlaps(self, rows: range) -> bool:
        return any(x.rows.start < rows.stop and rows.start < x.rows.stop for x in self.windows)

    def _reserve(self, rows: range) -> _Window:
        memory = Reservation(len(rows) * self._row_bytes)
        array = np.ndarray((len(rows), *self._column.shape), self._column.dtype, memory)
        self.windows.append(window := _Window(rows, memory, SimpleNamespace(array=array)))
        return window

    def _unpack(self, backing: Backing, window: _Window, rows: Array) -> None:
        for some in self._pieces(rows):
            block = backing._load(some + window.rows.start)
            # Zeros need not be written over zeros, so rows that were never written stay free.
            if _has_bits(block) or _has_bits(window.array[some]):
                window.array[some] = block
            window.is_out[some] = True

    def unpack_all(self, backing: Backing, zeros: Array) -> None:
        """Write every row that is not all zeros into an array of zeros, which is the caller's."""
        for start in range(0, self._length, self._at_once):
            block = backing._load(np.arange(start, min(start + self._at_once, self._length)))
            if _has_bits(block):
                zeros[start : start + len(block)] = block

    def _pieces(self, rows: Array) -> Iterator[Array]:
        return (rows[at : at + self._at_once] for at in range(0, len(rows), self._at_once))

    def adopt(self, array: Array) -> None:
        """Use the caller's array as the place of every row, for as long as anybody else has it.

        There must be no windows yet, and the array must have what is stored.
        """
        window = _Window(range(self._length), None, Adopted(array))
        window.is_out[:] = True
        self._adopted = lease = _Lease(array)
        lease.window, lease.rows, lease.bytes = window, window.rows, IDLE_BYTES
        self._leases[id(lease)] = lease
        self.windows.append(window)

    def _find(self, rows: Array) -> Iterator[tuple[_Window, Array, Array]]:
        """For each window: where among `rows` its checked-out ones are, and their places in it."""
        for window in self.windows:
            places = rows - window.rows.start
            found = np.flatnonzero((places >= 0) & (places < len(window.rows)))
            if len(found := found[window.is_out[places[found]]]):
                yield window, found, places[found]

    def patch(self, rows: Array, block: Array) -> None:
        """Put into a block of stored rows the present values of those that are checked out."""
        for window, found, places in self._find(rows):
            block[found] = window.array[places]

    def show(self, rows: Array, block: Array, before: Array | None = None) -> None:
        """Let the views see rows that have just been stored, or one value for all of them.

        With what the rows held `before`, only the changes are written. That cannot undo another
        thread's write, through a view, to another part of a row.
        """
        for window, found, places in self._find(rows):
            if before is None:
                window.array[places] = block[found if len(block) > 1 else [0]]
            else:
                at, *inside = np.nonzero(_bits(block[found]) != _bits(before[found]))
                window.array[(places[at], *inside)] = block[(found[at], *inside)]

    def refresh(self, backing: Backing, rows: Array | None = None) -> None:
        """Let the views see these rows, or all, as the backing has them."""
        for window, _, places in self._find(self._leased() if rows is None else rows):
            for some in self._pieces(places):
                window.array[some] = backing._load(some + window.rows.start)
        self.stale = None

    def _leased(self) -> Array:
        return _all_rows(list(self._leases.values()))

    def bytes_out(self) -> int:
        """The size of the checked-out rows, but for those of zeros, which mostly take no memory."""
        count = 0
        for window, _, places in self._find(self._leased()):
            for some in self._pieces(places):
                highest = flat_bytes(window.array[some]).reshape(len(some), -1).max(1)
                count += int(np.count_nonzero(highest))
        return count * self._row_bytes

    def sync(self, backing: Backing, rows: Array | None = None) -> bool:
        """Store what has been written through views, to these rows or to any. True if there was."""
        changed = False
        for window, _, places in self._find(self._leased() if rows is None else rows):
            for some in self._pieces(places):
                stored = backing._load(numbers := some + window.rows.start)
                present = np.ascontiguousarray(window.array[some], stored.dtype)
                if (differs := flat_bytes(present) != flat_bytes(stored)).any():
                    differs, changed = differs.reshape(len(some), -1).any(1), True
                    backing._save_from_views(numbers[differs], present[differs])
        return changed

    def tidy(self, backing: Backing, eager: bool = False, patient: bool = True) -> bool:
        """`check_in` if enough rows are idle or, when `eager`, if that would leave none out.

        Every use of the checked-out rows starts with this.
        """
        if self.stale is not None:  # Ctrl-C has come between a change and its `refresh`
            self.refresh(backing, self.stale)
        if self._adopted is not None and not self._adopted.window.home.is_held():
            self._ended.append(self._adopted)
            self._adopted = None
        if len(self._ended) > self._counted:
            new = self._ended[self._counted :]
            self._counted += len(new)
            self._idle_bytes += sum([lease.bytes for lease in new])
        self._calls_since_large += 1
        if patient and self._relapses > _RELAPSES and self._calls_since_large <= _PATIENCE:
            return False
        # A check-in looks at every lease, so with many of them it waits for more.
        is_due = self._idle_bytes >= max(IDLE_BYTES, _PAGE // 8 * len(self._leases))
        is_due = is_due or (eager and self._counted >= len(self._leases))
        return is_due and self.check_in(backing)

    def check_in(self, backing: Backing) -> bool:
        """Store and free the rows that no view is left of. True if any had changed.

        It keeps no counts, so wherever it is cut short, it can be called again.
        """
        ended, changed = self._ended.copy(), False
        gone = {id(lease) for lease in ended}
        live = {key: lease for key, lease in self._leases.items() if key not in gone}
        idle = _without(_all_rows([lease for lease in ended if lease.bytes]), live.values())
        for window, found, places in list(self._find(idle)):
            changed |= self.sync(backing, idle[found])
            window.is_out[places] = False
            if live:  # or else the whole window goes
                window.give_back(places)
        for key in gone:
            self._leases.pop(key, None)
        self._counted = self._idle_bytes = 0
        del self._ended[: len(ended)]
        if len(self.windows) > 1 or not self._leases:
            self.windows = [*{id(x.window): x.window for x in self._leases.values()}.values()]
        return changed


def _all_rows(leases: Collection[_Lease]) -> Array:
    """The rows that the leases cover, sorted and each once."""
    single = [x.rows[0] for x in leases if len(x.rows) == 1]
    several = [row_numbers(x.rows) for x in leases if len(x.rows) > 1]
    rows = np.sort(np.concatenate([np.array(single, np.int64), *several]), kind="stable")
    return rows[np.diff(rows, prepend=-1) > 0]


def _without(rows: Array, leases: Collection[_Lease]) -> Array:
    """Those of some sorted rows that none of the leases covers."""
    is_free, short = np.ones(len(rows), bool), []
    for lease in leases:
        if isinstance(span := lease.rows, range) and len(span) > 64:  # too long to list each time
            inside = slice(*np.searchsorted(rows, [span.start, span.stop]))
            is_free[inside] &= (rows[inside] - span.start) % span.step != 0
        else:
            short.append(lease)
    return rows[is_free & ~np.isin(rows, _all_rows(short))]


def _runs(rows: Array) -> Iterator[tuple[int, int]]:
    """The first and the last of each run of consecutive rows."""
    firsts, lasts = np.diff(rows, prepend=-2) > 1, np.diff(rows, append=sys.maxsize) > 1
    return zip(rows[firsts].tolist(), rows[lasts].tolist(), strict=True)


def flat_bytes(block: Array) -> Array:
    flat = np.ascontiguousarray(block).reshape(-1)
    return flat.view(np.uint8)


def _bits(block: Array) -> Array:
    """The same numbers, in a type by which a NaN equals itself and 0.0 differs from -0.0."""
    size = block.dtype.itemsize
    return block.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def _has_bits(block: Array) -> bool:
    return bool(flat_bytes(block).max())
