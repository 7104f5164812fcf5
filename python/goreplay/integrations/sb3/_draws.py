"""Gives priorities to SB3's own `train`, which knows nothing of them.

SB3's algorithms all add a sample's `rewards` to the value of its next observations, and pass that
target to a loss of `torch.nn.functional`. So the rewards come wrapped, and torch hands the wrapper
the call of the loss. That is where the TD errors are known, and where the weights belong.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ._buffer import ReplayBuffer

_LOSSES = (functional.mse_loss, functional.smooth_l1_loss)


class Draws:
    """Stands in for the buffer during `train`, and draws by priority."""

    def __init__(self, buffer: ReplayBuffer, beta: float) -> None:
        self._buffer, self._beta = buffer, beta

    def sample(self, batch_size: int, env: Any = None) -> Any:
        batch = self._buffer._draw_in_engine(batch_size, beta=self._beta)
        samples = self._buffer._samples(batch, env)
        self._ids, self._weights = batch.ids, self._buffer._tensors(batch.weights)
        self._errors: torch.Tensor | None = None
        return samples._replace(rewards=_Target(samples.rewards, self))

    def weighted(
        self, loss: Callable[..., Any], value: torch.Tensor, target: torch.Tensor, **options: Any
    ) -> Any:
        """One critic's loss on the last batch. A priority follows the critics' largest error."""
        errors = (value - target).detach().abs().flatten()
        self._errors = errors if self._errors is None else errors.maximum(self._errors)
        self._buffer._steps.update_priorities(self._ids, self._errors)
        each = loss(value, target, **options | {"reduction": "none"})
        return (self._weights * each.flatten()).mean()

    # A signal handler may look at the model's buffer, or save it, in the middle of `train`.
    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._buffer], 0)


@dataclasses.dataclass
class _Target:
    """Rewards on their way to a loss. It is no tensor, so a use that would lose it raises."""

    tensor: torch.Tensor
    draws: Draws

    def __add__(self, other: torch.Tensor) -> "_Target":
        return _Target(self.tensor + other, self.draws)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function not in _LOSSES or kwargs["reduction"] != "mean" or type(args[1]) is not cls:
            return NotImplemented
        value, target = args
        return target.draws.weighted(function, value, target.tensor, **kwargs)
