"""The engine's store, for steps made of any Python values."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.types import Array, Shape
from .._base.warnings import warn
from .._checkpoint import descriptions, storing
from .._native import records, store, transfer
from .._native.growth import GrowthWatch
from .._native.records import RecordList
from .._native.store import Masses, Selection
from .._native.table import Table
from .._schema.fields import Field, inline_field, observation_field
from .columns import Column, column_for, column_of_description
from .flattening import Flattener
from .plans import value_pattern
from .watching import Watch

_UINT8 = np.dtype("uint8")
_STATES = ("state", "next_state")
# A memory warns when it has kept this many states by reference, in under twice as many pushes.
_ODD_STATES = 100
_MOST_HELD = 1024  # steps of the last sample


class RowLayout(NamedTuple):
    columns: list[Column]
    fields: list[Field]  # one for each column, and last one for the bits of Gathered.absent


class Gathered(NamedTuple):
    """Some rows: an array for each column, with zeros where a value is not in the ring."""

    arrays: list[Array]
    absent: Array  # for each row, bit n is set if the value of column n is not in the ring
    kept: dict[int, dict[int, Any]]  # the absent values other than None, by row and then by column
    references: Collection[int] = ()  # the ids of those among them that are no copies
    apart: bool = False  # whether even small tensors get a storage each


class Rows(Table[RowLayout]):
    """A ring of steps. The first step sets each column's type, shape and dtype.

    A value that does not fit its column is copied into a record beside the ring if it is an array,
    a tensor or a number, and is otherwise kept by reference. `state` and `next_state` are the
    numbers of the two columns that share frames.
    """

    __module__ = "goreplay._stored"  # which is where pickles seek it

    def __init__(
        self,
        capacity: Any,
        state: int,
        next_state: int | None,
        *,
        prioritized: bool = False,
        rotated: bool = False,
        compress: bool = False,
    ) -> None:
        """`rotated` orders the slots' priorities as a tree of 2 * capacity - 1 nodes does.

        Such a tree has its leaves on two levels, so for a capacity of 5 it draws through the slots
        in the order 3, 4, 0, 1, 2. A seeded run is the same only with that order.
        """
        self.capacity = checks.count("capacity", capacity, checks.MAX_CAPACITY)
        self._options = {
            "state": state,
            "next_state": next_state,
            "prioritized": prioritized,
            "rotated": rotated,
        }
        if checks.flag("compress", compress):  # format 1 has the key only when it is on
            self._options["compress"] = True
        super().__init__()
        self._growth = GrowthWatch()
        self._warned = False
        self.watch = Watch("A stored step cannot be changed: finish it before you push it.")
        self._start_empty()

    def _start_empty(self) -> None:
        self._kept: dict[int, dict[int, Any]] = {}  # by step id, then by column
        self._flattener = Flattener(self.engine)
        self._last_gatherer: tuple[Any, Callable[[Selection], list[Array]]] | None = None
        self._last_values: dict[int, Sequence[Any]] = {}  # by column
        self._most_read = 0  # steps, in one call of `values`
        self.variants: RecordList | None = None  # by slot, the values of other types than the first
        self._ever_odd = False  # while it is False, reads skip `_kept` and `variants`
        self._odd_states = self._odd_since = 0  # steps with a kept state, and the first one's id

    @property
    def columns(self) -> list[Column]:
        return self.layout.columns if self.layout else []

    @property
    def head(self) -> int:
        """The slot of the next step."""
        return store.head(self.engine) if self.layout else 0

    @property
    def first_leaf(self) -> int:
        """The index of slot 0 in a tree of 2 * capacity - 1 nodes."""
        return self.capacity - 1

    def size(self) -> int:
        if self.watch:
            self.watch.check()
        return super().size()

    def layout_of(self, columns: Sequence[Column]) -> RowLayout:
        states = [self._options[name] for name in _STATES]
        fields = [
            (observation_field if number in states else inline_field)(column.shape, column.dtype)
            for number, column in enumerate(columns)
        ]
        return RowLayout(list(columns), [*fields, inline_field((), _UINT8)])

    def _prepare(self, layout: RowLayout) -> dict[str, Any]:
        self._start_empty()  # an earlier first step may have been interrupted half way
        self._patterns = tuple(map(value_pattern, layout.columns))
        options = self._options
        pair = [options[name] for name in _STATES]
        deepest_level = 1 << (self.capacity - 1).bit_length()
        self.row_bytes = sum(field["size"] for field in layout.fields)
        spec = {
            "capacity": self.capacity,
            "fields": layout.fields,
            "pairs": [] if None in pair else [pair],
            "prioritized": options["prioritized"],
            "rotation": deepest_level - self.capacity if options["rotated"] else 0,
        }
        compress = {"compress": "compress" in options}
        return {"store": spec | compress, "records": {"frames": 2 * self.capacity, **compress}}

    def append(self, values: tuple[Any, ...], priority: float = 0.0, highest: bool = False) -> None:
        """Add a step. With `highest` it gets the highest stored priority, if one is positive."""
        if self.layout:
            if self.watch:
                self.watch.check([slot := self.head])
                self.watch.forget(slot)
            self._append(self.layout, values, priority, highest)
            return
        columns = [column_for(value) for value in values]
        state, next_state = self._options["state"], self._options["next_state"]
        if state is not None and next_state is not None and values[next_state] is None:
            columns[next_state] = columns[state]
        self.first_write(
            self.layout_of(columns), lambda layout: self._append(layout, values, priority, highest)
        )

    def _append(
        self, layout: RowLayout, values: tuple[Any, ...], priority: float, highest: bool
    ) -> None:
        step = store.put_row(self.engine, self._patterns, values, priority, highest)
        if step is None:
            step = self._append_converted(layout, values, priority, highest)
        if self._kept:
            self._kept.pop(step - self.capacity, None)
        if step >= self._growth.next_check:
            self._growth.check(self.engine, self.capacity)

    def _append_converted(
        self, layout: RowLayout, values: Sequence[Any], priority: float, highest: bool
    ) -> int:
        """Add a step that has values which are not in C order, or do not fit their columns."""
        cells: list[Any] = []
        absent, odd = 0, {}
        for column, value in zip(layout.columns, values, strict=True):
            cell = column.bytes_of(value)
            if cell is None:
                absent |= 1 << len(cells)
                if value is not None:
                    odd[len(cells)] = value
            cells.append(cell)
        cells.append(bytes([absent]))
        if not odd:
            return store.append(self.engine, cells, priority, highest)
        record = self._flattener.flatten_copyable(odd, len(cells) - 1)
        if odd and not self._warned:
            self._count_odd_states(self.added, odd)
        if record and self.variants is None:
            self._open_variants()
        self._ever_odd = True
        return store.append_with_more(
            self.engine, cells, priority, highest, record, self._kept, odd
        )

    def _open_variants(self) -> None:
        self.variants = self._flattener.record_list(records.list_beside_store(self.engine))

    def _count_odd_states(self, step: int, kept: dict[int, Any]) -> None:
        number = next((x for x in map(self._options.get, _STATES) if x in kept), None)
        if number is None:
            return
        if self._odd_states == 0 or step - self._odd_since >= 2 * _ODD_STATES - 1:
            self._odd_states, self._odd_since = 0, step
        self._odd_states += 1
        if self._odd_states == _ODD_STATES:
            self._warned = True
            warn(
                "most states are being kept by reference, so no memory is saved and they are not "
                f"copied. The latest is {_described(kept[number])}. This memory copies only "
                "numbers, and plain arrays and tensors without grad."
            )

    def gather(self, selection: Selection, skip: tuple[int, ...] = ()) -> Gathered:
        """Read live slots. The arrays of the columns in `skip` come back with no rows.

        The rows of `kept` are those of the selection's sources, which are usually its slots.
        """
        gathered = self._gather(selection, skip)
        if self.watch:
            self.watch.check(selection.sources.ravel().tolist())
        return gathered

    def _gather(self, selection: Selection, skip: tuple[int, ...]) -> Gathered:
        if not self._ever_odd:
            *arrays, absent = self._gatherer(len(selection.slots), skip)(selection)
            if not self._ever_odd:  # another thread may have added the first odd value just now
                return Gathered(arrays, absent, {})
        engine, beside, size = self.engine, self.variants, self.row_bytes
        *arrays, absent = outputs = [
            engine.empty(*x) for x in self._arrays(len(selection.slots), skip)
        ]
        copies, kept = store.gather_with_more(engine, selection, outputs, size, beside, self._kept)
        if beside is not self.variants:  # likewise, the first that is copied
            return self._gather(selection, skip)
        odd = {row: values for row, values in enumerate(kept) if values}
        for row, values in enumerate(copies):
            if values is not None:
                odd[row] = odd.get(row, {}) | {
                    at: x for at, x in enumerate(values) if x is not None
                }
        return Gathered(arrays, absent, odd, {id(x) for row in kept if row for x in row.values()})

    def _arrays(self, count: int, skip: tuple[int, ...]) -> list[tuple[Shape, np.dtype[Any]]]:
        found = enumerate(self.columns)
        arrays = [((0 if at in skip else count, *x.shape), x.dtype) for at, x in found]
        return [*arrays, ((count,), _UINT8)]

    def _gatherer(self, count: int, skip: tuple[int, ...]) -> Callable[[Selection], list[Array]]:
        """It is kept for the next call, since most programs ask for one size again and again."""
        last = self._last_gatherer
        if last is None or last[0] != (count, skip):
            last = (count, skip), store.gatherer(self.engine, self._arrays(count, skip))
            self._last_gatherer = last
        return last[1]

    def gather_into(
        self, selection: Selection, outputs: Sequence[Array | None], widened: int = 0
    ) -> None:
        """Read the first columns, except where the output is None, and ignore kept values.

        The first `widened` columns are bytes, and are read as float32.
        """
        store.gather(self.engine, selection, outputs, self.row_bytes, widened=widened)

    def values(self, gathered: Gathered) -> list[Sequence[Any]]:
        """For each column, the values of the gathered rows as they were added."""
        columns: list[Sequence[Any]] = []
        if len(gathered.absent) > self._most_read:
            self._most_read = len(gathered.absent)
            _expect_joins(sum(array.nbytes for array in gathered.arrays))
        flags, kept = gathered.absent.tobytes(), gathered.kept
        odd_rows = gathered.absent.nonzero()[0].tolist()
        for number, (column, array) in enumerate(zip(self.columns, gathered.arrays, strict=True)):
            if gathered.apart:
                values = column.values_apart(array)
            else:
                values = column.values(array) if len(array) else []
                if column.is_light and len(array) <= _MOST_HELD:
                    # Python collects garbage whenever it has made some hundreds of objects more
                    # than it has freed, which took as long as the rest of a sample. Freeing the
                    # last sample's tensors only now, a column at a time, keeps the two in balance.
                    self._last_values[number] = values
            if odd_rows and (rows := [row for row in odd_rows if flags[row] >> number & 1]):
                values = list(values)
                for row in rows:
                    values[row] = kept[row].get(number) if row in kept else None
            columns.append(values)
        return columns

    def masses(self) -> Masses:
        return store.masses(self.engine) if self.layout else Masses()

    def priorities(self) -> Array:
        """The priority of every slot, filled or not."""
        if not self.layout:
            return np.zeros(self.capacity)
        return store.priorities(self.engine, Selection(np.arange(self.capacity)))

    def set_priorities(self, slots: Array, priorities: Any) -> None:
        self.watch.check()
        if self.layout:
            store.set_priorities(self.engine, slots, np.ascontiguousarray(priorities, np.float64))
        elif len(slots):
            raise IndexError("the memory is empty")

    def refuse_references(self, names: Sequence[str]) -> None:
        stored = self.engine.ids() if self.layout else range(0)
        for step, kept in self._kept.copy().items():
            if step in stored:  # after a Ctrl-C, an overwritten step's values can linger
                number, value = next(iter(kept.items()))
                raise TypeError(
                    f"cannot save: `{names[number]}` of push {step} is {_described(value)}, which "
                    "the memory keeps by reference, and only pickle can store. It copies only "
                    "numbers, and plain arrays and tensors without grad"
                )

    def describe(self, names: Sequence[str]) -> tuple[dict[str, Any], list[transfer.SavedColumn]]:
        """What `restore` needs beside the engine's content, and the columns of that content."""
        description: dict[str, Any] = {
            "options": {"capacity": self.capacity, **self._options},
            "columns": [column.description() for column in self.columns],
            "fields": self.layout.fields if self.layout else [],
        }
        if self.variants:
            description["variants"] = self._flattener.description()
        found = enumerate(self.columns)
        columns = [transfer.column(names[at], at, x.shape, x.dtype) for at, x in found]
        if columns:
            columns.append(transfer.column("absent", len(columns), (), _UINT8))
        return description, columns

    def restore(self, description: dict[str, Any], content: transfer.Source) -> None:
        Rows.__init__(self, **description["options"])
        if not description["columns"]:
            return
        columns = [column_of_description(column) for column in description["columns"]]
        fields = description["fields"]
        for field, column in zip(fields[:-1], columns, strict=True):
            descriptions.check_field(field, column.shape, column.dtype)
        states = {self._options[name] for name in _STATES}
        if fields[-1] != inline_field((), _UINT8) or not states <= {None, *range(len(columns))}:
            raise ValueError("a memory lacks its states, or the bits of its absent values")
        variants = description.get("variants", [])
        descriptions.check_variants(variants, len(columns))
        self.load(
            RowLayout(columns, fields), content, lambda: self._flattener.restore(variants, {})
        )
        if variants:
            self._open_variants()
            self._ever_odd = True

    def __getstate__(self) -> dict[str, Any]:
        def describe() -> tuple[dict[str, Any], list[transfer.SavedColumn]]:
            description, columns = self.describe([*map(str, range(len(self.columns)))])
            return {**description, "kept": self._kept.copy()}, columns

        self.watch.check(None)
        return storing.pickled(self.engine, describe)

    def __setstate__(self, state: dict[str, Any]) -> None:
        with storing.unpickling(state):
            self.restore(state, transfer.of_pieces(state["content"]))
            self._kept = state["kept"]
            self._ever_odd |= bool(self._kept)


def _expect_joins(size: int) -> None:
    """Have malloc reuse the memory of the caller's `torch.cat`, which fresh pages slow tenfold.

    glibc keeps twice as much free memory as the largest block that it has been given back, and
    counts blocks of up to 32 MiB. Ours come from a pool, so it would never see one of a batch.
    """
    np.empty(min(size, 31 << 20), _UINT8)


def _described(value: Any) -> str:
    names = ("shape", "dtype", "device", "requires_grad")
    details = [f"{name}={getattr(value, name)}" for name in names if hasattr(value, name)]
    return f"{type(value).__name__}({', '.join(details)})"
