"""Passes over all stored steps, which take many reads.

Others may add between the reads, so each copes with steps that have been overwritten meanwhile.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from ..batch import Batch
from .interface import BufferTable
from .queries import Query


def episodes(table: BufferTable, query: Query) -> Iterator[Batch]:
    """`query` reads single steps by id, with a mask."""
    ids, ends = table.group_episodes()

    def read() -> Iterator[Batch]:
        for start, end in itertools.pairwise(itertools.chain([0], ends)):
            batch = table.read(int(end - start), ids[start:end], query)
            if batch.valid[0]:
                yield batch
            elif batch.valid[-1]:  # the oldest steps go first
                yield batch[batch.valid]

    return read()


def epoch(table: BufferTable, size: int, query: Query) -> Iterator[Batch]:
    """`query` reads steps by id."""
    order = table.stored_ids(shuffled=True)

    def read() -> Iterator[Batch]:
        at, wanted = 0, order[:0]
        while True:
            wanted = table.still_stored(wanted)
            while len(wanted) < size and at < len(order):
                more = order[at : at + size - len(wanted)]
                at, wanted = at + len(more), np.concatenate([wanted, table.still_stored(more)])
            if not len(wanted):
                return
            try:
                batch = table.read(len(wanted), wanted, query)
            except IndexError:
                continue
            wanted = order[:0]
            yield batch

    return read()
