"""Keeps some batches under way, for every class that prefetches."""

import collections
import os
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from .._base import checks

MAX_AHEAD = 64

_Batch = TypeVar("_Batch")
# Waits for a batch that is under way. It returns None if the batch was lost.
Finish: TypeAlias = Callable[[], _Batch | None]
# Is called now and then during a wait, and may raise to end it.
Check: TypeAlias = Callable[[], object]


def checked_depth(name: str, depth: Any, least: int = 0) -> int:
    return checks.integer(name, depth, least, MAX_AHEAD)


class Lookahead:
    """A queue of batches that have been drawn and are being filled. Threads may share it.

    It has no lock, so neither a fork nor Ctrl-C can leave it stuck. They can only lose a batch.
    """

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._queue: collections.deque[tuple[Any, Finish[Any]]] = collections.deque()

    def take(
        self, request: Any, draw: Callable[[], _Batch], start: Callable[[], Finish[_Batch]]
    ) -> _Batch:
        """Return the oldest batch that was started for this request, or else draw one now.

        Then start more. An error that comes of working ahead is dropped, since the buffer may have
        changed by the time that the batch is due. If it has not, `draw` raises the same.
        """
        key, queue, batch = (os.getpid(), request), self._queue, None
        while batch is None:
            try:
                started_for, finish = queue.popleft()
            except IndexError:
                break
            if started_for == key:
                batch = finish()
        batch = batch or draw()
        try:
            while len(queue) < self.depth:
                queue.append((key, start()))
        except (ValueError, OSError, MemoryError):
            pass
        return batch

    def close(self) -> None:
        """Drop the batches, and start no more."""
        self.depth = 0
        self._queue.clear()
