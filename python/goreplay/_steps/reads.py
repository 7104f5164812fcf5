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
        table.direct = True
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
    if table.settings.max_draws:  # a batch that is drawn ahead may be dropped, with its draws
        return table.read(count, None, query, hindsight, check)
    if table.copies.involved:
        table.copies.before_read(query.draw)
    # Another process may have cleared it, or removed steps.
    forgettings = table.calls.forgettings() if table.engine.shared and table.find_layout() else 0
    return ahead.take(
        (table, table.resets, forgettings, count),
        lambda: table.read(count, None, query, hindsight, check),
        lambda: table.reader.start(count, query, hindsight),
    )


def sample_episodes(table: "StepTable", count: int, max_length: int, query: Query) -> Batch:
    def draw() -> Batch:
        table.copies.before_read(drawing=True)
        table.filled(drawing=True)
        forgettings = table.calls.forgettings()
        ids, longest = table.calls.draw_episodes(count, max_length, query.newest)
        batch = table.read(count, ids, query._replace(length=longest))
        if forgettings != table.calls.forgettings():
            raise IndexError
        return batch

    def attempt() -> Batch:
        if not table.settings.max_draws:  # or else the draws of a failed attempt would be lost
            try:
                return draw()
            except IndexError:  # between the calls, a start was overwritten or a step removed
                pass
        return table.exclusively(draw)

    limit = table.settings.rate_limit
    return pacing.in_turn(limit, False, attempt, table.engine.has_peers) if limit else attempt()


def group_episodes(table: "StepTable") -> tuple[Array, Array]:
    stored = table.ids()
    return table.calls.group_episodes(stored) if stored else (np.empty(0, np.int64),) * 2


def stored_ids(table: "StepTable", shuffled: bool = False) -> Array:
    stored = table.ids()
    ids = np.arange(stored.start, stored.stop, dtype=np.int64)
    if stored and table.calls.removed():
        ids = still_stored(table, ids)
    if stored and shuffled:
        table.calls.shuffle(ids)
    return ids


def still_stored(table: "StepTable", ids: Array) -> Array:
    stored: Array = ids[table.calls.stored(ids)] if table.find_layout() else ids
    return stored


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
