"""Finds the episodes among the stored steps, and their returns."""

from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..._native.constants import FLAG_FIRST, FLAG_TERMINATED, FLAG_TRUNCATED
from .contents import BUFFER, Contents


class Episodes(NamedTuple):
    of_step: Array  # each row's episode, from 0 on
    whole: Array  # for each episode, whether its first step and its announced end are both stored
    endings: dict[str, int]  # how many ended in each way

    def lengths(self) -> Array:
        return np.bincount(self.of_step)[self.whole]

    def sums(self, values: Array) -> Array:
        return np.bincount(self.of_step, values.astype(np.float64))[self.whole]


def find(contents: Contents) -> Episodes:
    """Group the steps into episodes. There must be at least one step."""
    return _by_links(contents.links()) if contents.saver == BUFFER else _in_order(contents)


def _by_links(links: Array) -> Episodes:
    rows, flags = np.arange(len(links)), links["flags"]
    first, before = flags & FLAG_FIRST > 0, rows - links["previous"]
    firsts = np.where(first, rows, before)
    # Follow the links back to each episode's first stored step. Each pass doubles the distance.
    while not np.array_equal(further := firsts[firsts], firsts):
        firsts = further
    is_first = firsts == rows
    of_step = (np.cumsum(is_first) - 1)[firsts]
    lasts = np.zeros(np.count_nonzero(is_first), np.int64)
    np.maximum.at(lasts, of_step, rows)

    terminated = flags[lasts] & FLAG_TERMINATED > 0
    ended, followed = (
        flags[lasts] & (FLAG_TERMINATED | FLAG_TRUNCATED) > 0,
        links["next"][lasts] > 0,
    )
    endings = {
        "terminated": terminated,
        "truncated": ended & ~terminated,
        "broken off": ~ended & followed,
        "unfinished": ~ended & ~followed,
    }
    counts = {name: int(which.sum()) for name, which in endings.items()}
    return Episodes(of_step, first[is_first] & ended, counts)


def _in_order(contents: Contents) -> Episodes:
    """A drop-in class records no streams, so each step is taken to follow the one before it."""
    ends: Array
    if done := contents.find("done", "terminate_flags"):
        ends = np.count_nonzero(contents.read(done).reshape(contents.size, -1), axis=1) > 0
    else:
        next_state = contents.find("next_state")
        assert next_state
        ends = contents.is_none(next_state)
    of_step = np.cumsum(ends) - ends
    whole, unfinished = np.ones(of_step[-1] + 1, bool), not ends[-1]
    whole[0] = contents.size < contents.capacity or contents.added == contents.size
    whole[-1] &= not unfinished
    return Episodes(of_step, whole, {"ended": int(np.sum(ends)), "unfinished": int(unfinished)})


def rewards(contents: Contents) -> Array:
    """A row for each step, and a column for each component that is a real number."""
    fields = [x for x in contents.fields if x.within or x.name in ("reward", "rewards")]
    columns = [contents.read(x).reshape(contents.size, -1) for x in fields if x.real]
    return np.concatenate(columns, 1) if columns else np.empty((contents.size, 0))
