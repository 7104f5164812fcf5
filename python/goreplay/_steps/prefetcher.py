"""The iterator that `ReplayBuffer.prefetch` returns."""

from typing import Any

from .._base import checks
from .._base.types import Self
from ..batch import Batch
from ..hindsight import Hindsight
from .interface import BufferTable
from .lookahead import Lookahead
from .queries import Query


class Prefetcher:
    """An endless iterator of batches, each copied on another core before it is due.

    It is also a context manager, which closes it. It goes on after an error, and after Ctrl-C,
    which may drop one batch. A rate limit may keep fewer than `ahead` under way. In a forked child
    it draws batches of its own. It cannot be pickled, so a spawned child must make its own.
    """

    __slots__ = ("_ahead", "_closed", "_count", "_hindsight", "_query", "_table")

    def __init__(
        self, table: BufferTable, count: int, query: Query, hindsight: Hindsight | None, ahead: int
    ) -> None:
        self._table, self._count, self._query, self._hindsight = table, count, query, hindsight
        self._ahead, self._closed = Lookahead(ahead), False

    @property
    def beta(self) -> float:
        """The exponent of the importance weights, for the batches that are not yet drawn."""
        return self._query.beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._query = self._query._replace(beta=checks.real("beta", value, 0))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        self._check_open()
        return self._table.draw_ahead(
            self._ahead, self._count, self._query, self._hindsight, self._check_open
        )

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("the prefetching iterator is closed")

    def close(self) -> None:
        """Drop the batches that were drawn ahead, and end any wait. Later `next`s raise."""
        self._closed = True
        self._ahead.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("cannot pickle a prefetching iterator: call `prefetch` where it is used")
