"""Which of all shards' steps are the newest. Ids do not tell, so it goes by when they arrived."""

import array
import bisect
import time

import numpy as np

from ..._base.types import Array
from ._dealing import divided

# Old parcels are merged, as long as each has at least this many times its steps after it.
_PRECISION = 128


class Arrivals:
    """When each of a shard's parcels came, whether or not its steps are still stored."""

    def __init__(self, starts: list[int], times: list[int]) -> None:
        # A parcel has the ids from its start up to the next one's. The last start has no steps yet.
        self._starts, self._times = array.array("q", starts), array.array("q", times)
        self._most = 4 * _PRECISION

    def state(self) -> tuple[list[int], list[int]]:
        """The arguments that make it again."""
        return self._starts.tolist(), self._times.tolist()

    def note(self, added: int) -> None:
        """A parcel has brought the shard's count of steps to this."""
        if added > self._starts[-1]:
            self._starts.append(added)
            self._times.append(max(time.time_ns(), self._times[-1] + 1))
            if len(self._times) > self._most:
                self._merge()

    def _merge(self) -> None:
        """A merged parcel has its oldest part's time, so that no stale step passes for new."""
        starts, added, kept = self._starts, self._starts[-1], [0]
        for at in range(1, len(self._times)):
            if (starts[at + 1] - starts[kept[-1]]) * _PRECISION > added - starts[at + 1]:
                kept.append(at)
        self._starts = array.array("q", [*(starts[at] for at in kept), added])
        self._times = array.array("q", [self._times[at] for at in kept])
        self._most = len(kept) + 4 * _PRECISION

    def of_last(self, count: int) -> bytes:
        """The times of the parcels that brought the last so many steps, and how many each did."""
        first = max(self._starts[-1] - count, self._starts[0])
        at = bisect.bisect_right(self._starts, first) - 1
        counts = np.diff(np.array([first, *self._starts[at + 1 :]], np.int64))
        return self._times[at:].tobytes() + counts.tobytes()


def divide(newest: int, arrivals: dict[int, bytes], shards: int) -> Array:
    """How many of the newest steps each shard has, from the `of_last` of those that are up."""
    tables = [np.frombuffer(x, np.int64).reshape(2, -1) for x in arrivals.values()]
    times, counts = np.concatenate([np.empty((2, 0), np.int64), *tables], axis=1)
    owners = np.repeat(np.array([*arrivals], np.int64), [x.shape[1] for x in tables])
    if counts.sum() > newest:
        order = np.argsort(-times)
        last = times[order[np.searchsorted(np.cumsum(counts[order]), newest)]]
        tied, counts = counts[times == last], counts * (times > last)
        counts[times == last] = divided(newest - int(counts.sum()), tied)
    return np.bincount(owners, counts, shards).astype(np.int64)
