"""What passes between a shard and its callers."""

from typing import Any, NamedTuple

from ..._base.types import Array


class Status(NamedTuple):
    """A shard as it stood after a call."""

    epoch: int  # new each time that the shard starts
    restarts: int
    lost: int  # how many steps all of its restarts have lost
    origin: str  # what it last started from, in words for a warning
    size: int  # as `len` counts
    added: int
    sampled: int
    cleared: tuple[int, int]  # `added` and `sampled` at the last `clear`
    rows: int  # in use, also by steps that are removed or spent
    stored: int  # of those, the ones that can be read
    removals: int  # calls of `remove` since it started
    waived: int  # samples that a rate limit has allowed in all, and no step was left for


class Reply(NamedTuple):
    status: Status
    value: Any
    size: int  # in bytes


class Parcel(NamedTuple):
    """One batch of a writer's steps. Streams below 0 are the writer's own."""

    number: int  # counts from 1, separately for each pair of a writer and a shard
    ends: list[int]  # streams whose episode ends before these steps
    steps: bytes  # a pickled StepTable, which has each frame once and compressed
    streams: Array  # the stream of each step, or nothing for a table that is to be copied whole
    errors: Array  # NaN where a step came without one
    flushed: bool  # whether `flush` sent it, which has the shard record its progress at once


class Found(NamedTuple):
    """What a shard has drawn. Arrays travel as bytes, which are much quicker to unpickle."""

    mass: float  # the total priority of the steps that it could have drawn
    least: float  # the smallest of those priorities
    ids: bytes  # under `max_draws`, -1 where a step had no draw left
    priorities: bytes
    shares: list[Any]  # one for each set of rows that was asked for
