"""What a ReplayBuffer returns."""

from dataclasses import dataclass
from typing import Any

__all__ = ["Batch"]


@dataclass(eq=False)
class Batch:
    """Steps as NumPy arrays, or as tensors if the buffer has a `device`. It may gain fields.

    The leading shape is (B,), or (B, T) for sequences. `weights` is always (B,).
    """

    obs: Any
    action: Any
    reward: Any
    """float32: the discounted sum over the n-step window."""
    next_obs: Any
    terminated: Any
    truncated: Any
    discount: Any
    """float32: the factor for the value of `next_obs`. It is 0 after a termination."""
    weights: Any
    """float32 importance weights. All are 1 unless the steps were drawn by priority."""
    ids: Any
    """int64, for `update_priorities`, `update_extras` and `get`."""
    extras: Any = None
    valid: Any = None
    """Sequences only: False where a step is missing, and its entries are zeros."""
    is_first: Any = None
    """Sequences only: True where an episode starts."""
