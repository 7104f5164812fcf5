"""Adds steps to a table: waits under a rate limit, sets the layout from the first, and warns."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .._base.checks import MAX_STREAMS
from .._base.types import Array, Shape
from .._native.constants import ADD_ANYWAY
from .._native.replay import Steps
from .._schema.agents import first_mapping
from .._schema.arrays import INT64, to_array
from . import first_step, pacing
from .table import StepTable

__all__ = ["Steps", "add", "add_accepted", "add_many", "add_many_quietly", "add_runs", "count_rows"]

_T = TypeVar("_T")


def add(table: StepTable, step: Steps, stream: int) -> int:
    """Add one step, and return its id."""
    added = _write(table, step, (), lambda: table.calls.add(step, stream))
    table.after_adding(added)
    return added


def count_rows(steps: Steps, stride: int) -> int:
    """The number of steps in these columns. Unless `stride` is 0, each has a stream of its own."""
    flags = steps.terminated
    if type(flags) is not np.ndarray or flags.ndim != 1:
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
        raise ValueError(f"terminated: expected one flag for each step, got shape {array.shape}")
    return array


def add_many(table: StepTable, steps: Steps, stream: Any, stride: int, where: Any = None) -> Array:
    """Add row i to the stream `stream + i * stride` or `stream[i]`, and return the ids."""
    flags = steps.terminated
    # The usual case is spelt out: for 64 small rows, each Python call is a twentieth of the time.
    if table.direct and type(flags) is np.ndarray and flags.ndim == 1 and len(flags) <= MAX_STREAMS:
        ids = np.empty(len(flags), INT64)
        table.calls.add_many(steps, ids, stream, stride, where)
    else:
        ids = add_many_quietly(table, steps, stream, stride, where)
    if len(ids) and table.layout:
        newest = ids.item(-1) if where is None else ids.max()
        if table.calls.new_mistakes[0] or newest >= table.growth.next_check:
            table.after_adding(newest)
    return ids


def add_many_quietly(table: StepTable, steps: Steps, stream: Any, stride: int, where: Any) -> Array:
    """As `add_many`, but any warning waits for `table.after_adding`."""
    ids = np.empty(count_rows(steps, stride), np.int64)
    if not len(ids) and not table.find_layout():
        # An empty list shows no shape or dtype, so it is only checked for having no steps.
        first_step.layout_of(table.settings, steps, (0,), {}).inputs.columns(steps, 0)
        return ids
    _write(table, steps, ids.shape, lambda: table.calls.add_many(steps, ids, stream, stride, where))
    return ids


def add_accepted(table: StepTable, steps: Steps, stream: int) -> None:
    """Add consecutive steps whose writer has been told that they are stored. None is refused."""
    ids = np.empty(count_rows(steps, 0), np.int64)
    _write(
        table,
        steps,
        ids.shape,
        lambda: table.calls.add_many(steps, ids, stream, 0, None, ADD_ANYWAY),
    )
    table.after_adding(ids.item(-1))


def add_runs(table: StepTable, runs: list[tuple[int, Steps]]) -> Array:
    """Add consecutive steps to each of several streams, and return all their ids.

    The runs must have the same structure. No other thread or process gets in between them, unless a
    rate limit makes each wait its turn. Any warning waits for `table.after_adding`.
    """
    if table.settings.rate_limit:
        return np.concatenate([add_many_quietly(table, x, stream, 0, None) for stream, x in runs])
    with_ids = [(stream, steps, np.empty(count_rows(steps, 0), np.int64)) for stream, steps in runs]
    _, first, first_ids = with_ids[0]
    _write(table, first, first_ids.shape, lambda: table.calls.add_runs(with_ids))
    return np.concatenate([ids for *_, ids in with_ids])


def _write(table: StepTable, steps: Steps, leading: Shape, write: Callable[[], _T]) -> _T:
    """The general way to call `write`: set the first layout, wait for the limit."""

    def attempt() -> _T:
        if table.layout or table.find_layout():
            table.direct = not table.settings.rate_limit
            return write()
        shown = first_step.layout_of(table.settings, steps, leading, table.suggested)
        return table.first_write(shown, lambda _: write())

    try:
        return attempt()
    except BlockingIOError:
        pass
    return pacing.in_turn(table.settings.rate_limit, True, attempt, table.engine.has_peers)
