"""What passes between a shard and its callers."""

from typing import Any, NamedTuple

from ..._base.types import Array


class Status(NamedTuple):
    """A shard as it stood after a call."""

    epoch: int
    restarts: int
    lost: int  # steps, over all restarts
    origin: str  # what this life began with, in words
    size: int
    added: int
    sampled: int
    mass: float  # the total priority or, under Uniform, the size
    least: float  # the smallest priority above 0


class Reply(NamedTuple):
    status: Status
    value: Any


class Parcel(NamedTuple):
    """One batch of a writer's steps. Streams below 0 are the writer's own."""

    number: int  # from 1, for each writer and shard
    ends: list[int]  # streams whose episode ends before these steps
    steps: bytes  # a pickled StepTable, which has each frame once and compressed
    streams: Array
    errors: Array  # NaN where a step came without one
    flushed: bool
