"""Typed calls on the rows of an engine, by slot: Go's store.Store and package compat.

Choosing slots and reading them is one operation, so that no other thread can write in between.
The functions that return a Selection only describe the choice, and `gather` carries it out.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Shape
from . import _bridge, constants
from ._bridge import put_row as put_row
from .handle import LONG_CALL_BYTES, POOLED_BYTES, Call, Engine
from .records import OWNED, FlatItem, RecordList

_INT64 = np.dtype("int64")


class Masses(NamedTuple):
    """A summary of the priorities."""

    total: float = 0.0
    smallest: float = 0.0  # of the positive priorities
    largest: float = 0.0
    before_last: float = 0.0  # the total of all slots but the last that is filled
    positive: float = 0  # how many priorities are above 0
    size: float = 0  # how many steps are stored


_in_order_of_masses = operator.itemgetter(*map(constants.MASS_FIGURES.index, Masses._fields))


def room_for_masses() -> Array:
    return np.empty(len(constants.MASS_FIGURES))


def masses_of(figures: Array) -> Masses:
    return tuple.__new__(Masses, _in_order_of_masses(figures.tolist()))


class Selection:
    """Slots to read. If there are calls, they fill `slots` just before they are read."""

    def __init__(self, slots: Array, *calls: Call) -> None:
        self.slots, self._calls = slots, calls
        self.sources = slots  # every slot whose content reaches the result


class Drawn(Selection):
    """Slots that are found by priority. Once they are read, the other attributes are valid."""

    priorities: Array
    _figures: Array

    def masses(self) -> Masses:
        """The summary of the priorities at the moment of the draw."""
        return masses_of(self._figures)


def in_segments(fractions: Array, how: int = constants.SEGMENTS_UNIFORMLY) -> Drawn:
    """Cut the mass into equal segments, and take the slot at fraction i of segment i."""
    slots, priorities = np.empty(len(fractions), _INT64), np.empty(len(fractions))
    figures = room_for_masses()
    drawn = Drawn(slots, ("DrawInSegments", [fractions, slots, priorities, figures], how))
    drawn.priorities, drawn._figures = priorities, figures
    return drawn


def at_mass(mass: float) -> Drawn:
    """The one slot at a mass."""
    slots, priorities, figures = np.empty(1, _INT64), np.empty(1), room_for_masses()
    find = "Find", [np.array([mass], np.float64), slots, priorities]
    drawn = Drawn(slots, find, ("Masses", [figures]))
    drawn.priorities, drawn._figures = priorities, figures
    return drawn


def newest(count: int) -> Selection:
    """The slots of the last `count` rows, oldest first."""
    slots = np.empty(count, _INT64)
    return Selection(slots, ("Newest", [slots]))


def stackable(engine: Engine, depth: int) -> int:
    """How many slots have the `depth - 1` older neighbours that a stack needs."""
    count: int = engine.call("Stackable", None, depth)
    return count


def stack_layers(ranks: Array, depth: int) -> Selection:
    """Every slot of the stacks that have these ranks among the stackable ones, end to end."""
    tops, layers = np.empty(len(ranks), _INT64), np.empty(len(ranks) * depth, _INT64)
    return Selection(layers, ("StackSlots", [ranks, tops, layers], depth))


def stack_tops(
    ranks: Array, stacks: list[Array], fields: tuple[int, int], flags: int, end_mask: int
) -> Selection:
    """The last slot of each of those stacks. Reading it also fills `stacks`.

    Those are the states and the next states, made from the two `fields`. A row ends its episode if
    its field `flags` has a bit of `end_mask`.
    """
    depth = stacks[0].shape[1]
    tops, layers = np.empty(len(ranks), _INT64), np.empty(len(ranks) * depth, _INT64)
    stack = "StackLong" if 2 * stacks[0].nbytes > LONG_CALL_BYTES else "Stack"
    selection = Selection(
        tops,
        ("StackSlots", [ranks, tops, layers], depth),
        (stack, [tops, *stacks], depth, *fields, flags, end_mask),
    )
    selection.sources = layers
    return selection


def _gathering(slots: Array, outputs: Sequence[Array | None], size: int, widened: int = 0) -> Call:
    function = "GatherLong" if size > LONG_CALL_BYTES else "Gather"
    return function, [slots, *outputs], constants.COPY_NOW, widened


def gatherer(
    engine: Engine, arrays: Sequence[tuple[Shape, np.dtype[Any]]]
) -> Callable[[Selection], list[Array]]:
    """A function that makes these arrays, one for each field, and gathers into them."""
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in arrays]
    outputs = tuple(
        (1 + field, np.empty if size < POOLED_BYTES else engine.empty, arrays[field])
        for field, size in enumerate(sizes)
    )
    function = "GatherLong" if sum(sizes) > LONG_CALL_BYTES else "Gather"
    pick = _bridge.Picker(engine, function, 1 + len(arrays), outputs).pick

    def gather(selection: Selection) -> list[Array]:
        found = None
        while not found:  # more than once only if a signal handler has forked in between
            found = pick(selection.slots, (0,), constants.COPY_SOON, selection._calls).wait()
        return found

    return gather


def gather(
    engine: Engine,
    selection: Selection,
    outputs: Sequence[Array | None],
    row_bytes: int,
    *,
    widened: int = 0,
) -> Any:
    """Fill an output for each of the first fields, except where it is None.

    The first `widened` fields are bytes, and are read as float32. The result is true if the output
    of a varying field has too little room.
    """
    call = _gathering(selection.slots, outputs, selection.slots.size * row_bytes, widened)
    if selection._calls:
        return engine.call_all([*selection._calls, call])[-1]
    return engine.call(*call)


def gather_with_more(
    engine: Engine,
    selection: Selection,
    outputs: Sequence[Array | None],
    row_bytes: int,
    beside: RecordList | None,
    kept: dict[int, Any],
) -> tuple[list[Any], list[Any]]:
    """As `gather`, and return the record and the objects of each source, or None where it has none.

    `beside` is the list beside the store, if there is one.
    """
    slots, sources = selection.slots, selection.sources
    ids = np.empty(len(sources), _INT64)
    calls = [*selection._calls, _gathering(slots, outputs, slots.size * row_bytes)]
    calls.append(("IDs", [sources, ids]))
    copying = map(beside.gather_items, [sources], [OWNED]) if beside else ()
    found = engine.call_all(calls, itertools.chain(map(kept.get, ids.data), copying))[len(calls) :]
    return list(found[-1]) if beside else [None] * len(ids), found[: len(ids)]


def find_windows(engine: Engine, offsets: Array, history: int, flags: int, search: int) -> Array:
    """The valid windows that a search from each offset ends on. See compat.Windows, in Go."""
    found = np.empty(len(offsets), _INT64)
    spans = [np.asarray(offsets, _INT64), found]
    return found[: engine.call("FindWindows", spans, history, flags, search)]


def read_windows(
    engine: Engine,
    offsets: Array,
    history: int,
    flags: int,
    search: int,
    states: Sequence[Array],
    outcomes: Sequence[Array],
) -> int:
    """Read the windows that `find_windows` would find into the first rows, and return how many.

    `states` gets the first field. It is one array for whole windows, or two: for the windows
    without their last rows, and without their first. `outcomes` gets the rest of their last rows.
    """
    first, later = states if len(states) == 2 else (states[0], None)
    scratch = np.empty(len(offsets) * (2 * history + 2), _INT64)
    spans = [np.asarray(offsets, _INT64), scratch, first, later, *outcomes]
    long = len(states) * first.nbytes > LONG_CALL_BYTES
    function = "ReadWindowsLong" if long else "ReadWindows"
    count: int = engine.call(function, spans, history, flags, search)
    return count


def append(engine: Engine, values: list[Any], priority: float, highest: bool) -> int:
    """Add a row, and return its id. Each value is a buffer, a tensor's loan, or None for zeros.

    With `highest` the row gets the highest stored priority, unless none is positive.
    """
    added: int = engine.call("Append", values, priority, highest)
    return added


def append_with_more(
    engine: Engine,
    values: list[Any],
    priority: float,
    highest: bool,
    record: FlatItem | None,
    kept: dict[int, Any],
    objects: Any,
) -> int:
    """As `append`, with values that the row has no place for. No reader can come in between.

    A record goes to the row's slot in the list beside the store. Any objects go to `kept[id]`.
    """
    slot, ids = np.empty(1, _INT64), np.empty(1, _INT64)
    call: Call = "Append", values, priority, highest
    if record:
        call = "AppendWithRecord", values + record.values, priority, highest, record.form
    keeping = map(kept.__setitem__, ids.data, [objects] if objects else [])
    added: int = engine.call_all([call, ("Newest", [slot]), ("IDs", [slot, ids])], keeping)[0]
    return added


def head(engine: Engine) -> int:
    """The slot of the next row."""
    slot: int = engine.call("Head", None)
    return slot


def masses(engine: Engine) -> Masses:
    figures = room_for_masses()
    engine.call("Masses", [figures])
    return masses_of(figures)


def positive(engine: Engine) -> int:
    """How many priorities are above 0."""
    count: int = engine.call("Positive", None)
    return count


def priorities(engine: Engine, selection: Selection) -> Array:
    found = np.empty(len(selection.slots))
    engine.call_all([*selection._calls, ("Priorities", [selection.slots, found])])
    return found


def set_priorities(engine: Engine, slots: Array, values: Array) -> None:
    """Raises IndexError, and sets none, if a slot holds no step."""
    engine.call("SetPriorities", [slots, values])


def rewind(engine: Engine) -> None:
    """Leave no row live, and their content as it is."""
    engine.call("Rewind", None)


def trim(engine: Engine) -> None:
    """Zero the rows that `rewind` has left behind."""
    engine.call("TrimLong", None)
