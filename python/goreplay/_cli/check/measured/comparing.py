"""Compares two runs: the time that replay took, and the batches and losses that they gave."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...._base.types import Array
from .jobs import LIBRARY_READ, Line, Result

_CHUNKS = 7


class Times(NamedTuple):
    """Seconds for the same stretch of training."""

    before: float
    after: float
    whole: float  # all that the original did meanwhile

    @property
    def speed_up(self) -> float:
        return self.before / self.after

    @property
    def change(self) -> float:
        """The share by which the whole run gets longer."""
        return (self.after - self.before) / self.whole


def has_sampled(result: Result) -> bool:
    return any(result.lines[int(x)] == LIBRARY_READ for x in set(result.times[::4]))


def times(before: Result, after: Result, moved: Mapping[Line, Line]) -> Times | None:
    """`moved` says where each line is after the edit. None if the runs were too short."""
    logs = [np.array(x.times[: len(x.times) // 4 * 4]).reshape(-1, 4) for x in (before, after)]
    places = [
        _by_line([moved.get(x, x) for x in before.lines], logs[0]),
        _by_line(after.lines, logs[1]),
    ]
    # The runs' progress is counted by a line that both have. The costly lines may run seldom,
    # so it is the rarest of those that run often enough: each stretch then has its share of all.
    common = {x: min(len(places[0][x]), len(places[1][x])) for x in places[0] if x in places[1]}
    costly = [x for x in common if logs[0][places[0][x], 2].sum() >= 0.1 * logs[0][:, 2].sum()]
    regular = [x for x in costly if common[x] >= 4] or [x for x in common if common[x] >= 4]
    if not regular:
        return None
    pacer = min(regular, key=common.__getitem__)
    # The later half is past any warm-up, and the closest to a full memory.
    marks = np.unique(np.linspace(common[pacer] // 2, common[pacer] - 1, _CHUNKS + 1).astype(int))
    edges = [each[pacer][marks] for each in places]
    taken = [
        np.diff(np.cumsum(log[:, 2:], 0)[at], axis=0) for log, at in zip(logs, edges, strict=True)
    ]
    # The clock runs on while another program has the processor, and threads add up in the other.
    old, new = (np.maximum(x.min(1), 1e-9) for x in taken)
    middle = np.argsort(old / new)[len(old) // 2]
    share = taken[0][:, 0].sum() / np.ptp(logs[0][edges[0], 1])
    return Times(old[middle], new[middle], old[middle] / min(share, 1))


def _by_line(lines: list[Line], log: Array) -> dict[Line, Array]:
    numbers = {line: [at for at, x in enumerate(lines) if x == line] for line in set(lines)}
    return {line: np.flatnonzero(np.isin(log[:, 0], at)) for line, at in numbers.items()}


def agreement(one: Result, other: Result) -> dict[object, tuple[int, int]]:
    """For the losses and each batch: how many agree from the start, of those that both have."""
    found = {}
    for key in one.digests.keys() & other.digests.keys():
        same = [a == b for a, b in zip(one.digests[key], other.digests[key], strict=False)]
        found[key] = [*same, False].index(False), len(same)
    return found
