"""The engine's numbers for a caller's streams, and the ending of their episodes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base import checks
from .._native.constants import LONG_RUN, NO_STREAM
from .._native.handle import Engine
from .._schema.arrays import to_indices, to_vector
from . import mistakes

if TYPE_CHECKING:
    from .interface import BufferTable
    from .table import StepTable


class Streams:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.asked_to_end: set[int] = set()  # streams that had no steps at the time
        # The own stream of the process that last passed a `stream`. A forked child inherits this
        # object, so a bool would not say who it was.
        self._numbered_by: int | None = None

    def number(self, stream: int | None, independent: Any = False) -> int:
        """The engine's number for the arguments `stream` and `independent`."""
        if independent is not False and _is_independent(stream, independent):
            return NO_STREAM
        if stream is None:
            return self._engine.own_stream
        self._numbered_by = self._engine.own_stream
        return checks.integer("stream", stream, 0, checks.MAX_STREAM)

    def rows(self, stream: Any, independent: Any = False) -> tuple[Any, int]:
        """The stream number of `add_vector`'s first row, and the stride from row to row.

        If `stream` has a number for each row, they come as an array, with the stride 1.
        """
        if independent is not False and _is_independent(stream, independent):
            return NO_STREAM, 0
        if stream is None:
            return self._engine.own_stream - 1, -1
        self._numbered_by = self._engine.own_stream
        return _checked(stream), 1

    def numbered(self) -> bool:
        """Whether streams with numbers are this process's. In a shared buffer they may not be."""
        return not self._engine.shared or self._numbered_by == self._engine.own_stream


def _checked(stream: Any) -> Any:
    """A caller's stream for the first row as an int, or those for all rows as an int64 array."""
    if type(stream) is int or not (isinstance(stream, Sequence) or getattr(stream, "shape", None)):
        return checks.integer("stream", stream, 0, checks.MAX_STREAM)
    numbers = to_indices("stream", to_vector("stream", stream))
    # As unsigned numbers the negative ones are the largest, so one look finds both kinds.
    if len(numbers):
        checks.integer(
            "stream", numbers.item(numbers.view(np.uint64).argmax()), 0, checks.MAX_STREAM
        )
    return numbers


def _is_independent(stream: Any, independent: Any) -> bool:
    if checks.flag("independent", independent) and stream is not None:
        raise ValueError("an independent step belongs to no stream: leave `stream` out")
    return bool(independent)


class Stream(NamedTuple):
    """One stream of a table, for code that keeps several sources of steps apart."""

    table: "BufferTable"
    number: int

    @classmethod
    def named(cls, table: "BufferTable", stream: int | None) -> "Stream":
        """The stream that `add` uses for this `stream` argument."""
        return cls(table, table.streams.number(stream))

    @classmethod
    def of_row(cls, table: "BufferTable", row: int, stream: int | None = None) -> "Stream":
        """The stream that `add_vector` uses for a row, given this `stream` argument."""
        first, stride = table.streams.rows(stream)
        return cls(table, first + row * stride)

    def end_episode(self) -> None:
        self.table.end_episode(self.number)


def knows(table: "StepTable", stream: int) -> bool:
    """True while a stream has a stored step or an unfinished episode, and for a while after."""
    return table.find_layout() is not None and table.calls.knows(stream)


def end_episode(table: "StepTable", stream: int) -> None:
    if table.find_layout():
        table.calls.end_episode(stream)


def end_asked(table: "StepTable", stream: int | None) -> None:
    streams = table.streams
    if stream is None:
        if table.find_layout() and not table.calls.end_own_episodes(streams.numbered()):
            _ended_nothing(table)
        return
    # The caller may mean one of `add_vector`'s unnamed streams.
    if not knows(table, stream) and knows(table, streams.rows(None)[0]):
        if stream in streams.asked_to_end:  # once is normal, just before a stream's first step
            _ended_nothing(table)
        streams.asked_to_end.add(stream)
    end_episode(table, stream)


def _ended_nothing(table: "StepTable") -> None:
    if not table.settings.check_wiring:
        return
    if max((state := table.state()).added, state.sampled) < LONG_RUN:
        raise table.advisor.error(mistakes.ENDED_NOTHING)
    table.advisor.warn(mistakes.ENDED_NOTHING)
