"""Hindsight replay: how to give sampled steps the goals that their episodes did achieve."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ._base import checks
from ._native.constants import STRATEGIES

__all__ = ["Hindsight"]


@dataclass(frozen=True)
class Hindsight:
    """Pass it to `sample` or `prefetch`. Some rows then get a new goal, and the reward for that.

    Args:
        compute_reward: takes `(achieved, desired, extras)` and returns a reward for each row of
            those. It is called once a batch, on NumPy arrays, with a row for each step of each
            n-step window. `achieved` is from the step's `next_obs`, and `extras` may be None.
            Under `history_length` it gets single frames, and the new goal fills every frame of
            its stack that is not zero padding.
        strategy: the step whose `next_obs` has achieved the new goal. It is any from the drawn
            step to its episode's last stored one ("future"), that last one ("final"), or any stored
            step of the episode ("episode").
        ratio: the share of the rows that get a new goal. Their number is rounded up or down by
            chance.
        compute_terminated: like `compute_reward`, but says whether each step ends the episode under
            its new goal. Without it, the stored flags stay.
        achieved, desired: the keys of the two goals in an observation. A goal may be nested.

    Raises:
        TypeError, ValueError: an argument has the wrong type, or is out of range.
    """

    compute_reward: Callable[[Any, Any, Any], Any]
    _: KW_ONLY
    strategy: Literal["future", "final", "episode"] = "future"
    ratio: float = 0.8
    compute_terminated: Callable[[Any, Any, Any], Any] | None = None
    achieved: str | int = "achieved_goal"
    desired: str | int = "desired_goal"

    def __post_init__(self) -> None:
        if not callable(self.compute_reward):
            raise TypeError(f"compute_reward must be a function, not {self.compute_reward!r:.80}")
        if not (self.compute_terminated is None or callable(self.compute_terminated)):
            found = f"{self.compute_terminated!r:.80}"
            raise TypeError(f"compute_terminated must be a function or None, not {found}")
        if self.achieved == self.desired:
            raise ValueError(
                f"achieved and desired must be two keys, and both are {self.desired!r}"
            )
        object.__setattr__(self, "strategy", checks.choice("strategy", self.strategy, *STRATEGIES))
        object.__setattr__(self, "ratio", checks.real("ratio", self.ratio, 0, 1))
