"""What every process knows of a sharded buffer. None of it changes."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from ..._base import checks
from ..._checkpoint import storing
from ..._steps.lookahead import checked_depth
from ..._steps.settings import Settings
from ...rate_limit import RateLimit

MAX_SHARDS, MAX_WRITE_BATCH = 1024, 4096


@dataclass
class Plan:
    capacity: int
    shards: int
    settings: Settings  # the caller's options. Its capacity and rate limit are not used.
    rate_limit: RateLimit | None
    seed: int
    seeded: bool  # whether the caller gave the seed, and so expects the same draws in every run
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
        if not isinstance(self.rate_limit, RateLimit | None):
            raise TypeError(f"rate_limit must be a RateLimit, not {self.rate_limit!r}")
        if self.rate_limit:
            checks.integer("min_size", self.rate_limit.min_size, 1, self.capacity)
        self.seed = checks.integer("seed", self.seed, 0, 2**128 - 1)
        if self.directory is not None:
            self.directory = os.path.abspath(storing.path_text("directory", self.directory))
        self.write_batch = checks.integer("write_batch", self.write_batch, 1, MAX_WRITE_BATCH)
        self.prefetch = checked_depth("prefetch", self.prefetch)
        self.timeout = checks.timeout(self.timeout)

    def capacity_of(self, shard: int) -> int:
        return len(range(shard, self.capacity, self.shards))

    def staging(self, capacity: int) -> Settings:
        """The settings of a table that holds steps in transit, and returns them just as added."""
        unset: dict[str, Any] = dict.fromkeys(
            ["history_length", "device", "conversion", "max_draws"]
        )
        return replace(self.settings, capacity=capacity, compress=True, check_wiring=False, **unset)
