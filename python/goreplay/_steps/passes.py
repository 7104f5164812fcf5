"""Passes over all stored steps, which take many reads.

Others may write between the reads, so each copes with steps that have gone meanwhile.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from ..batch import Batch
from .interface import BufferTable
from .queries import LARGE_PARTS, Query


def episodes(table: BufferTable, query: Query) -> Iterator[Batch]:
    """`query` reads single steps by id, with a mask."""
    ids, ends = table.group_episodes()

    def read() -> Iterator[Batch]:
        for start, end in itertools.pairwise(itertools.chain([0], ends)):
            batch = table.read(int(end - start), ids[start:end], query)
            if batch.valid.all():
                yield batch
                continue
            edges = np.flatnonzero(np.diff([False, *batch.valid.tolist(), False]))
            yield from (batch[np.arange(*run)] for run in edges.reshape(-1, 2))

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
            except IndexError:  # a sharded table does not know which steps others have removed
                found = table.read(len(wanted), wanted, query._replace(mask=True, skip=LARGE_PARTS))
                wanted = wanted[found.valid.tolist()]
                continue
            wanted = order[:0]
            yield batch

    return read()
