"""RateLimit: keeps a learner and its actors in step."""

from dataclasses import dataclass
from typing import Any

from ._base import checks

__all__ = ["RateLimit"]


@dataclass(frozen=True)
class RateLimit:
    """Holds sampling to `samples_per_insert` times the adds, by making the faster side wait.

    Args:
        samples_per_insert: how many steps may be sampled for each one that is added.
        min_size: nothing is sampled until this many steps are stored.
        slack: a call waits while its side is more than this many samples ahead.
        timeout: the seconds after which a waiting call raises TimeoutError, or None for no limit.
            With None, a call raises RuntimeError if nobody is left who could end its wait.

    Raises:
        ValueError: an argument is negative, or out of range.
    """

    samples_per_insert: float
    min_size: int = 1
    slack: float = 1000.0
    timeout: float | None = None

    def __post_init__(self) -> None:
        checked = {
            "samples_per_insert": checks.real(
                "samples_per_insert", self.samples_per_insert, 1e-9, 1e9
            ),
            "min_size": checks.count("min_size", self.min_size, checks.MAX_CAPACITY),
            "slack": checks.real("slack", self.slack, 0),
            "timeout": checks.timeout(self.timeout),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _spec(self) -> dict[str, Any]:
        """replay.RateLimit, in Go."""
        return {name: getattr(self, name) for name in ("samples_per_insert", "min_size", "slack")}
