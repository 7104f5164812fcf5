"""Reads a StepTable's steps: waits under a rate limit, and looks out for a child's lost writes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.types import Array
from .._native.replay import Query, Steps
from ..batch import Batch
from ..hindsight import Hindsight
from . import first_step, pacing
from .lookahead import Check, Lookahead

if TYPE_CHECKING:
    from .table import StepTable


def read(
    table: "StepTable",
    count: int,
    ids: Array | None,
    query: Query,
    hindsight: Hindsight | None = None,
    check: Check = bool,
) -> Batch:
    if table.copies.involved:
        table.copies.before_read(query.draw)
    try:
        if table.layout is None:
            table.filled(query.draw)
        return table.reader.read(count, ids, query, hindsight)
    except BlockingIOError:
        pass

    def attempt() -> Batch:
        check()
        table.filled(query.draw)
        return table.reader.read(count, ids, query, hindsight)

    return pacing.in_turn(table.settings.rate_limit, False, attempt, table.engine.has_peers)


def draw_ahead(
    table: "StepTable",
    ahead: Lookahead,
    count: int,
    query: Query,
    hindsight: Hindsight | None = None,
    check: Check = bool,
) -> Batch:
    table.engine.check_open()
    if table.copies.involved:
        table.copies.before_read(query.draw)
    # Another process may have cleared it. Nothing else moves the first step while there is room.
    if table.engine.shared and len(stored := table.ids()) < table.settings.capacity:
        table.cleared_to = stored.start
    return ahead.take(
        (table, table.resets, table.cleared_to, count),
        lambda: table.read(count, None, query, hindsight, check),
        lambda: table.reader.start(count, query, hindsight),
    )


def sample_episodes(table: "StepTable", count: int, max_length: int, query: Query) -> Batch:
    def draw() -> Batch:
        table.copies.before_read(drawing=True)
        table.filled(drawing=True)
        ids, longest = table.calls.draw_episodes(count, max_length)
        return table.read(count, ids, query._replace(length=longest))

    def attempt() -> Batch:
        try:
            return draw()
        except IndexError:  # an episode's start was overwritten between the two calls
            return table.exclusively(draw)

    limit = table.settings.rate_limit
    return pacing.in_turn(limit, False, attempt, table.engine.has_peers) if limit else attempt()


def group_episodes(table: "StepTable") -> tuple[Array, Array]:
    stored = table.ids()
    return table.calls.group_episodes(stored) if stored else (np.empty(0, np.int64),) * 2


def stored_ids(table: "StepTable", shuffled: bool = False) -> Array:
    stored = table.ids()
    ids = np.arange(stored.start, stored.stop, dtype=np.int64)
    if stored and shuffled:
        table.calls.shuffle(ids)
    return ids


def still_stored(table: "StepTable", ids: Array) -> Array:
    return ids[ids >= table.ids().start]


def history(table: "StepTable", obs: Any, streams: Array) -> Any:
    if table.find_layout():
        return table.reader.history(obs, streams, table.streams.numbered())
    # Before the first step there is no buffer to ask, so a throwaway one does the padding.
    empty, zeros = type(table)(table.settings), np.zeros(streams.shape, bool)
    step = Steps(obs, zeros, zeros, obs, zeros)
    empty.open(first_step.layout_of(table.settings, step, streams.shape, table.suggested))
    return empty.history(obs, streams)


def priorities(table: "StepTable", ids: Array) -> Array:
    table.copies.before_read()
    table.filled()
    return table.calls.priorities(ids)
