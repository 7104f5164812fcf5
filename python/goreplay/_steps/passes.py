"""Reads that take more than one call into Go: whole episodes, and passes over all stored steps.

Others may add between the calls, so each copes with steps that have been overwritten meanwhile.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from ..batch import Batch
from . import pacing
from .queries import Query
from .table import StepTable


def sample_episodes(table: StepTable, count: int, max_length: int, query: Query) -> Batch:
    """`query` reads sequences by id. It gets the length of the longest episode."""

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


def episodes(table: StepTable, query: Query) -> Iterator[Batch]:
    """`query` reads single steps by id, with a mask."""
    stored = table.ids()
    if not stored:
        return iter(())
    ids, ends = table.calls.group_episodes(stored)

    def read() -> Iterator[Batch]:
        for start, end in itertools.pairwise(itertools.chain([0], ends)):
            batch = table.read(int(end - start), ids[start:end], query)
            if batch.valid[0]:
                yield batch
            elif batch.valid[-1]:  # the oldest steps go first
                yield batch[batch.valid]

    return read()


def epoch(table: StepTable, size: int, query: Query) -> Iterator[Batch]:
    """`query` reads steps by id."""
    stored = table.ids()
    order = np.arange(stored.start, stored.stop, dtype=np.int64)
    if stored:
        table.calls.shuffle(order)

    def read() -> Iterator[Batch]:
        at, wanted = 0, order[:0]
        while True:
            oldest = table.ids().start
            wanted = wanted[wanted >= oldest]
            while len(wanted) < size and at < len(order):
                more = order[at : at + size - len(wanted)]
                at, wanted = at + len(more), np.concatenate([wanted, more[more >= oldest]])
            if not len(wanted):
                return
            try:
                batch = table.read(len(wanted), wanted, query)
            except IndexError:
                continue
            wanted = order[:0]
            yield batch

    return read()
