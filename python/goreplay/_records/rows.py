"""The engine's store, for steps made of any Python values."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import checks, free_memory
from .._base.types import Array
from .._base.warnings import warn
from .._checkpoint import descriptions, storing
from .._native import transfer
from .._native._bridge import call
from .._native.handle import LONG_CALL_BYTES, POOLED_BYTES, Engine
from .._schema.arrays import INT64
from .._schema.fields import Field, inline_field, observation_field
from .columns import Column, column_for, column_of_description

_UINT8 = np.dtype("uint8")
_ONE_BYTE = [bytes([bits]) for bits in range(256)]
_STATES = ("state", "next_state")
_ODD_STATES = 100  # so many, in under twice as many pushes, earn a warning


class Gathered(NamedTuple):
    """Some rows: an array for each column, with zeros where a value is not in the ring."""

    arrays: list[Array]
    absent: Array  # for each row, a bit for each such value
    kept: dict[int, dict[int, Any]]  # by row and column, those of them that are not None
    apart: bool = False  # whether even small tensors get a storage each


class Masses(NamedTuple):
    total: float
    smallest: float  # of the positive priorities
    largest: float
    before_last: float  # of all slots but the last that is filled
    positive: int  # how many priorities are


class Rows:
    """A ring of steps. The first step sets each column's type, shape and dtype.

    A value that does not fit its column is kept by reference beside the ring. `state` and
    `next_state` are the numbers of the two columns that share frames.

    Stored pickles name this class: it must stay where it is.
    """

    def __init__(
        self,
        capacity: Any,
        state: int,
        next_state: int | None,
        *,
        prioritized: bool = False,
        rotated: bool = False,
    ) -> None:
        """With `rotated`, mass runs through the slots as in a tree of 2 * capacity - 1 nodes."""
        self.capacity = checks.count("capacity", capacity, checks.MAX_CAPACITY)
        self._options = {
            "state": state,
            "next_state": next_state,
            "prioritized": prioritized,
            "rotated": rotated,
        }
        self.engine = Engine()
        self.columns: list[Column] = []
        self.fields: list[Field] = []
        self._kept: dict[int, dict[int, Any]] = {}  # by step id, then by column
        self._odd_states = self._odd_since = 0  # steps with a kept state, and the first one's id
        self._warned = False

    def __len__(self) -> int:
        return self.engine.size()

    @property
    def added(self) -> int:
        with self.engine.lock:
            return int(self.engine.go.Added(self.engine.root)) if self.columns else 0

    @property
    def head(self) -> int:
        """The slot of the next step."""
        with self.engine.lock:
            return int(self.engine.go.Head(self.engine.root)) if self.columns else 0

    @property
    def first_leaf(self) -> int:
        """The index of slot 0 in a tree of 2 * capacity - 1 nodes."""
        return self.capacity - 1

    def open(self, columns: list[Column], fields: list[Field] | None = None) -> None:
        options = self._options
        pair = [options["state"], options["next_state"]]
        fields = fields or [
            *(
                (observation_field if number in pair else inline_field)(column.shape, column.dtype)
                for number, column in enumerate(columns)
            ),
            inline_field((), _UINT8),  # the bits of Gathered.absent
        ]
        deepest_level = 1 << (self.capacity - 1).bit_length()
        spec = {
            "capacity": self.capacity,
            "fields": fields,
            "pairs": [] if None in pair else [pair],
            "prioritized": options["prioritized"],
            "rotation": deepest_level - self.capacity if options["rotated"] else 0,
        }
        self.engine.open({"store": spec})
        self.row_bytes = sum(field["size"] for field in fields)
        self.fields, self.columns = fields, columns

    def append(self, values: Sequence[Any], priority: float = 0.0, highest: bool = False) -> None:
        """Add a step. With `highest` it gets the highest stored priority, if one is positive."""
        engine = self.engine
        with engine.lock:
            if self.columns:
                self._append(values, priority, highest)
                return
            try:
                self.open(self._columns_for(values))
                self._append(values, priority, highest)
            finally:
                if len(self) == 0:
                    self.columns = []
                    engine.discard()

    def _columns_for(self, values: Sequence[Any]) -> list[Column]:
        columns = [column_for(value) for value in values]
        state, next_state = self._options["state"], self._options["next_state"]
        if state is not None and next_state is not None and values[next_state] is None:
            columns[next_state] = columns[state]
        return columns

    def _append(self, values: Sequence[Any], priority: float, highest: bool) -> None:
        spans: list[Any] = []
        engine, absent, kept = self.engine, 0, {}
        for column, value in zip(self.columns, values, strict=True):
            span = column.span(value)
            if span is None:
                absent |= 1 << len(spans)
                if value is not None:
                    kept[len(spans)] = value
            spans.append(span)
        spans.append(_ONE_BYTE[absent])
        if kept or self._kept:
            # First, so that Ctrl-C cannot leave a step without its values.
            step = self.added
            if kept and not self._warned:
                self._count_odd_states(step, kept)
            self._kept.pop(step, None)
            if kept:
                self._kept[step] = kept
        step = call(engine.go.Append, spans, engine.root, priority, highest)
        if self._kept:
            self._kept.pop(step - self.capacity, None)
        if step >= engine.next_check:
            free_memory.check_growth(engine, self.capacity)

    def _count_odd_states(self, step: int, kept: dict[int, Any]) -> None:
        number = next((x for x in map(self._options.get, _STATES) if x in kept), None)
        if number is None:
            return
        if self._odd_states == 0 or step - self._odd_since >= 2 * _ODD_STATES - 1:
            self._odd_states, self._odd_since = 0, step
        self._odd_states += 1
        if self._odd_states == _ODD_STATES:
            self._warned, column = True, self.columns[number].description()
            takes = "none" if column == ("none",) else f"only values like its first, {column}"
            warn(
                "most states are being kept by reference, so no memory is saved and they are not "
                f"copied. The latest is {_described(kept[number])}, and this memory copies "
                f"{takes}. From the first push on, give it plain arrays or tensors of one shape, "
                "dtype and device, without grad."
            )

    def gather(self, slots: Array, skip: Sequence[int] = ()) -> Gathered:
        """Read live slots, but for the columns in `skip`, whose arrays come back with no rows."""
        engine, count = self.engine, len(slots)
        empty: Any = np.empty if count * self.row_bytes < POOLED_BYTES else engine.empty
        arrays = [
            empty((0 if number in skip else count, *column.shape), column.dtype)
            for number, column in enumerate(self.columns)
        ]
        absent = np.empty(count, _UINT8)
        with engine.lock:
            self.gather_into(slots, [*arrays, absent])
            return Gathered(arrays, absent, self._kept_in(slots))

    def gather_into(self, slots: Array, outputs: Sequence[Array | None], widened: int = 0) -> None:
        """Read the first columns, but for None. The first `widened` go from uint8 to float32."""
        engine, long = self.engine, slots.size * self.row_bytes > LONG_CALL_BYTES
        with engine.lock:
            gather = engine.go.GatherLong if long else engine.go.Gather
            call(gather, [slots, *outputs], engine.root, widened)

    def _kept_in(self, slots: Array) -> dict[int, dict[int, Any]]:
        if not self._kept:
            return {}
        newest = self.added - 1
        steps = (newest - (newest - slots) % self.capacity).tolist()
        return {row: self._kept[step] for row, step in enumerate(steps) if step in self._kept}

    def keeps_references(self, slots: Array, columns: set[int]) -> bool:
        """Whether any of these slots has a value in one of these columns outside the ring."""
        return any(columns & kept.keys() for kept in self._kept_in(slots).values())

    def values(self, gathered: Gathered) -> list[Sequence[Any]]:
        """For each column, the values of the gathered rows as they were added."""
        found = zip(self.columns, gathered.arrays, strict=True)
        if gathered.apart:
            columns = [column.values_apart(array) for column, array in found]
        else:
            columns = [column.values(array) if len(array) else [] for column, array in found]
        flags = gathered.absent.tolist()
        for row in itertools.compress(range(len(flags)), flags):
            for number, values in enumerate(columns):
                if flags[row] >> number & 1:
                    patched = columns[number] = values if isinstance(values, list) else list(values)
                    patched[row] = gathered.kept.get(row, {}).get(number)
        return columns

    def masses(self) -> Masses:
        figures, positive = np.zeros(4), 0
        with self.engine.lock:
            if self.columns:
                positive = call(self.engine.go.Masses, [figures], self.engine.root)
        total, smallest, largest, before_last = figures.tolist()
        return Masses(total, smallest, largest, before_last, positive)

    def find(self, masses: Array) -> tuple[Array, Array]:
        """The slot at each mass, and its priority."""
        return self.find_in_segments(0, np.array(masses, np.float64))

    def find_in_segments(self, total: float, uniforms: Array) -> tuple[Array, Array]:
        """Cut the mass into equal segments, and `find` a point in each. Uses `uniforms` up."""
        engine, slots = self.engine, np.empty(len(uniforms), INT64)
        with engine.lock:
            call(engine.go.Find, [uniforms, slots], engine.root, total)
        return slots, uniforms

    def priorities(self) -> Array:
        """The priority of every slot, filled or not."""
        priorities = np.zeros(self.capacity)
        with self.engine.lock:
            if self.columns:
                call(self.engine.go.Priorities, [priorities], self.engine.root)
        return priorities

    def set_priorities(self, slots: Array, priorities: Any) -> None:
        engine, spans = self.engine, [slots, np.ascontiguousarray(priorities, np.float64)]
        with engine.lock:
            if self.columns:
                call(engine.go.SetPriorities, spans, engine.root)
            elif len(slots):
                raise IndexError("the memory is empty")

    def refuse_references(self, names: Sequence[str]) -> None:
        added = self.added
        for step, kept in self._kept.items():
            if added - self.capacity <= step < added:  # Ctrl-C can leave one outside
                number, value = next(iter(kept.items()))
                raise TypeError(
                    f"cannot save: `{names[number]}` of push {step} is {_described(value)}, which "
                    "the memory keeps by reference, and only pickle can store. It copies only "
                    f"values like the first push's, {self.columns[number].description()}"
                )

    def describe(self, names: Sequence[str]) -> tuple[dict[str, Any], list[transfer.Column]]:
        """What `restore` needs beside the engine's content, and that content's columns."""
        description = {
            "options": {"capacity": self.capacity, **self._options},
            "columns": [column.description() for column in self.columns],
            "fields": self.fields,
        }
        found = enumerate(self.columns)
        columns = [transfer.column(names[at], at, x.shape, x.dtype) for at, x in found]
        return description, columns and [
            *columns,
            transfer.column("absent", len(columns), (), _UINT8),
        ]

    def restore(self, description: dict[str, Any], content: transfer.Source) -> None:
        Rows.__init__(self, **description["options"])
        if not description["columns"]:
            return
        columns, fields = (
            [*map(column_of_description, description["columns"])],
            description["fields"],
        )
        for field, column in zip(fields[:-1], columns, strict=True):
            descriptions.check_field(field, column.shape, column.dtype)
        states = {self._options[name] for name in _STATES}
        if fields[-1] != inline_field((), _UINT8) or not states <= {None, *range(len(columns))}:
            raise ValueError("a memory lacks its states, or the bits of its absent values")
        with self.engine.lock:
            try:
                self.open(columns, fields)
                content.load_into(self.engine)
            except BaseException:
                self.columns = []
                self.engine.discard()  # now, since a traceback may keep the memory for long
                raise

    def __getstate__(self) -> dict[str, Any]:
        with self.engine.lock:
            description, columns = self.describe([*map(str, range(len(self.columns)))])
            return {
                "format": storing.PICKLE_FORMAT,
                **description,
                "content": columns and transfer.to_pieces(self.engine, columns),
                "kept": dict(self._kept),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        with storing.unpickling(state):
            self.restore(state, transfer.of_pieces(state["content"]))
            self._kept = state["kept"]


def _described(value: Any) -> str:
    names = ("shape", "dtype", "device", "requires_grad")
    details = [f"{name}={getattr(value, name)}" for name in names if hasattr(value, name)]
    return f"{type(value).__name__}({', '.join(details)})"


# New pickles use the name that stored ones have, so that this module is free to move.
Rows.__module__ = "goreplay.compat._rows"
