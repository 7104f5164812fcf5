"""What every process knows of a sharded buffer. None of it changes."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._base import checks, waits
from ..._base.types import Array
from ..._base.waits import RateLimit
from ..._checkpoint import storing
from ..._schema.layout import Settings
from ...samplers import Prioritized

MAX_SHARDS, MAX_WRITE_BATCH, MAX_PREFETCH = 1024, 4096, 64
_MAX_PRIORITY = 1e290  # tree.Check, in Go


@dataclass
class Plan:
    capacity: int
    shards: int
    settings: Settings  # the caller's options. Its capacity and rate limit are not used.
    rate_limit: RateLimit | None
    seed: int
    directory: str | None
    write_batch: int
    prefetch: int
    timeout: float | None
    name: str = field(default_factory=lambda: os.urandom(16).hex())

    def __post_init__(self) -> None:
        self.shards = checks.integer("shards", self.shards, 1, MAX_SHARDS)
        self.capacity = checks.count("capacity", self.capacity, self.shards * checks.MAX_CAPACITY)
        if self.capacity < self.shards:
            raise ValueError(f"a capacity of {self.capacity} is too few for {self.shards} shards")
        if not getattr(self.settings.sampler, "replace", True):
            raise ValueError("a sharded buffer cannot sample with Uniform(replace=False)")
        if not isinstance(self.rate_limit, RateLimit | None):
            raise TypeError(f"rate_limit must be a RateLimit, not {self.rate_limit!r}")
        if self.rate_limit:
            checks.integer("min_size", self.rate_limit.min_size, 1, self.capacity)
        self.seed = checks.integer("seed", self.seed, 0, 2**128 - 1)
        if self.directory is not None:
            self.directory = os.path.abspath(storing.path_text("directory", self.directory))
        self.write_batch = checks.integer("write_batch", self.write_batch, 1, MAX_WRITE_BATCH)
        self.prefetch = checks.integer("prefetch", self.prefetch, 0, MAX_PREFETCH)
        self.timeout = waits.seconds(self.timeout)

    def capacity_of(self, shard: int) -> int:
        return len(range(shard, self.capacity, self.shards))

    def staging(self, capacity: int) -> Settings:
        """For a buffer that gives back steps exactly as they were added."""
        plain: dict[str, Any] = dict.fromkeys(["history_length", "device", "conversion"])
        return replace(self.settings, capacity=capacity, compress=True, **plain)

    def check_errors(self, name: str, errors: Array) -> None:
        """Refuse what a shard would, before any shard has taken its share."""
        if not (finite := np.isfinite(errors)).all():
            raise ValueError(f"{name}: an error must be finite, not {errors[~finite][0]}")
        sampler = self.settings.sampler
        if isinstance(sampler, Prioritized) and errors.size:
            with np.errstate(over="ignore"):
                top = np.maximum(np.abs(errors).max() + sampler.eps, sampler.floor) ** sampler.alpha
            if top > _MAX_PRIORITY:
                raise ValueError(f"{name}: a priority can be at most {_MAX_PRIORITY}, not {top}")
