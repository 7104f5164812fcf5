"""What a ReplayBuffer returns."""

from dataclasses import dataclass
from typing import Any

__all__ = ["Batch"]


@dataclass(eq=False)
class Batch:
    """Steps as NumPy arrays, or as tensors if the buffer has a `device`.

    The leading shape is (B,), or (B, T) for sequences. `weights` is always (B,). Later releases may
    add fields, so read them by name. With `n_step`, a row covers a window of up to that many steps.
    """

    obs: Any
    """Of the window's first step, nested as it was added."""
    action: Any
    """Of the window's first step."""
    reward: Any
    """float32: the discounted sum over the n-step window."""
    next_obs: Any
    """Of the window's last step."""
    terminated: Any
    """bool: whether the window's last step ended its episode."""
    truncated: Any
    """bool: whether the episode was cut short at the window's last step."""
    discount: Any
    """float32: the factor for the value of `next_obs`. It is 0 after a termination."""
    weights: Any
    """float32 importance weights. All are 1 unless the steps were drawn by priority."""
    ids: Any
    """int64, for `update_priorities`, `update_extras` and `get`."""
    extras: Any = None
    """Of the window's first step, or None if the buffer keeps none."""
    valid: Any = None
    """Sequences only: False where a step is missing, and its entries are zeros."""
    is_first: Any = None
    """Sequences only: True where an episode starts."""
