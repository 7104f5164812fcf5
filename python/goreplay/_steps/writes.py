"""Changes a StepTable: waits under a rate limit, takes the layout from the first step, warns."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._base.checks import MAX_STREAMS
from .._base.types import Array, Shape
from .._native.constants import ADD_ANYWAY, NO_STREAM
from .._native.marshalling import is_bare_tensor
from .._native.replay import Replay, Steps, Unpaired
from .._schema.agents import first_mapping
from .._schema.arrays import INT64, to_array
from .._schema.messages import flags_advice
from . import first_step, pacing

if TYPE_CHECKING:
    from .table import StepTable

_T = TypeVar("_T")


def add(table: "StepTable", step: Steps, stream: int) -> int:
    if table.direct and not table.settings.rate_limit:
        added = table.calls.add(step, stream)
    else:
        added = _write(table, step, (), stream, lambda: table.calls.add(step, stream))
    table.after_adding(added)
    return added


def count_rows(steps: Steps, stride: int) -> int:
    """The number of steps in these columns. Unless `stride` is 0, each has a stream of its own."""
    flags = steps.terminated
    if not (type(flags) is np.ndarray or is_bare_tensor(flags)) or flags.ndim != 1:
        flags = _one_flag_for_each_step(flags)
    rows = flags.shape
    if stride and rows[0] > MAX_STREAMS:
        raise ValueError(f"a buffer can have {MAX_STREAMS} streams, not {rows[0]}")
    return int(rows[0])


def _one_flag_for_each_step(flags: Any) -> Array:
    if isinstance(flags, Mapping):
        flags = next(iter(flags.values()), None)
    elif isinstance(flags, list | tuple) or first_mapping(flags) is not None:
        return np.empty(len(flags), bool)
    array = to_array("terminated", flags)
    if not array.ndim or array.size != len(array):
        raise ValueError(
            f"terminated: expected one flag for each step, got shape {array.shape}"
            + (flags_advice("terminated", True) if array.ndim else "")
        )
    return array


def add_many(
    table: "StepTable", steps: Steps, stream: Any, stride: int, where: Any = None
) -> Array:
    if table.direct and not table.settings.rate_limit:
        ids = np.empty(count_rows(steps, stride), INT64)
        table.calls.add_many(steps, ids, stream, stride, where)
    else:
        ids = add_many_quietly(table, steps, stream, stride, where)
    if table.layout and len(ids):
        newest = ids.item(-1) if where is None else ids.max()
        if table.calls.new_mistakes[0] or newest >= table.growth.next_check:
            table.after_adding(newest)
    return ids


def add_many_quietly(
    table: "StepTable", steps: Steps, stream: Any, stride: int, where: Any
) -> Array:
    """As `add_many`, but any warning waits for `table.after_adding`."""
    ids = np.empty(count_rows(steps, stride), np.int64)
    if not len(ids) and not table.find_layout():
        # An empty list shows no shape or dtype, so it is only checked for having no steps.
        first_step.layout_of(table.settings, steps, (0,), {}).inputs.columns(steps, 0)
        return ids

    def write() -> None:
        if isinstance(steps, Unpaired):
            return table.calls.add_unpaired(steps, ids, stream)
        return table.calls.add_many(steps, ids, stream, stride, where)

    _write(table, steps, ids.shape, stream, write)
    return ids


def add_unpaired(table: "StepTable", steps: Unpaired, stream: int) -> Array:
    ids = add_many_quietly(table, steps, stream, 0, None)
    if table.layout and len(ids):
        table.after_adding(ids.max())
    return ids


def add_accepted(table: "StepTable", steps: Steps, stream: int) -> None:
    """Add consecutive steps whose writer has been told that they are stored. None is refused."""
    ids = np.empty(count_rows(steps, 0), np.int64)
    _write(
        table,
        steps,
        ids.shape,
        stream,
        lambda: table.calls.add_many(steps, ids, stream, 0, None, ADD_ANYWAY),
    )
    table.after_adding(ids.item(-1))


def _write(
    table: "StepTable", steps: Steps, leading: Shape, stream: Any, write: Callable[[], _T]
) -> _T:
    """The general way to call `write`: set the first layout, wait for the limit."""

    def attempt() -> _T:
        if table.layout or table.find_layout():
            table.direct = True
            return write()
        independent = type(stream) is int and stream == NO_STREAM
        shown = first_step.layout_of(table.settings, steps, leading, table.suggested, independent)
        return table.first_write(shown, lambda _: write())

    try:
        return attempt()
    except BlockingIOError:
        pass
    return pacing.in_turn(table.settings.rate_limit, True, attempt, table.engine.has_peers)


def after_adding(table: "StepTable", newest_id: int) -> None:
    """Do what is due now and then: `new_mistakes` and `growth.next_check` say when."""
    noticed, table.calls.new_mistakes[0] = table.calls.new_mistakes[0], 0
    if table.copies.involved:
        table.copies.note_add(newest_id)
    if noticed:
        table.advisor.warn(noticed)
    if newest_id >= table.growth.next_check:
        table.growth.check(table.engine, table.settings.capacity)


def updating(table: "StepTable") -> Replay:
    """The calls, for one that changes stored steps."""
    if table.layout is None:
        table.filled()
    if table.copies.involved:
        table.copies.note_write()
    return table.calls


def update_extras(table: "StepTable", ids: Array, columns: list[Array | None]) -> int:
    found = zip(table.filled().extras.leaves, columns, strict=True)
    return table.updating().update_extras(
        ids, [x if x is None else leaf.packed(x) for leaf, x in found]
    )


def update_priorities(table: "StepTable", ids: Array, errors: Array) -> int:
    # `updating` is spelt out, since one more Python call is a twentieth of the time.
    calls = table.calls if table.layout and not table.copies.involved else updating(table)
    return calls.update_priorities(ids, errors)


def update_rewards(table: "StepTable", ids: Array, owners: Array, rewards: Array) -> int:
    return updating(table).update_rewards(ids, owners, rewards)


def remove(table: "StepTable", ids: Array) -> int:
    removed = updating(table).remove(ids)
    table.resets += removed > 0
    return removed
