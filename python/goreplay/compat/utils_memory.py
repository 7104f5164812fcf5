"""Replaces Prioritized_ReplayMemory, whose `push` takes a state and the next one as one stack.

docs/migration.md lists the differences from the original.
"""

import math
from typing import Any

import numpy as np

from .._base import checks
from .._base.devices import import_torch, usable_device
from .._base.types import Array
from .._native import store
from .._records.rows import Rows
from .._schema.arrays import readable
from . import _draws, _updates
from ._checkpoints import Checkpointed
from ._views import Tree

__all__ = ["Prioritized_ReplayMemory"]

_torch = import_torch(__name__)
_FRAME = (84, 84)
_STATE_FRAMES = 4


class _OutOfRangeError(ValueError, RuntimeError):
    """Also a RuntimeError, which is what torch raises in the original for some such values."""


class _SumTree(Tree):
    total = Tree._total

    def max(self) -> Any:
        return np.float64(self._rows.masses().largest)

    def min(self, size: int) -> Any:
        return self._rows.priorities()[:size].min()

    def get(self, mass: float) -> tuple[Any, int]:
        _updates.check_sample(self._rows, 1)
        slot, priority = self._find(mass)
        return priority, slot


class Prioritized_ReplayMemory(Checkpointed):
    """From goreplay.compat.utils_memory: a prioritized memory of uint8 Atari stacks.

    Args:
        channels: how many frames of 84 x 84 pixels each pushed stack has, usually 5.
        capacity: the most steps to keep. A new step then replaces the oldest.
        alpha: ignored, as in the original. Priorities are used as they are given.
        device: the torch device that samples go to.
        full_sink: ignored. Steps always stay in host memory.
        compress: keep frames compressed, without loss.

    Raises:
        TypeError, ValueError: `channels` or `capacity` is not a whole number, or is out of range.
    """

    _KIND = f"{__name__}.Prioritized_ReplayMemory"
    _VALUES = ("state", "next_state", "action", "reward", "done")

    def __init__(
        self,
        channels: int,
        capacity: int,
        alpha: float,
        device: Any,
        full_sink: bool = True,
        *,
        compress: bool = False,
    ) -> None:
        self._rows = Rows(
            capacity, state=0, next_state=1, prioritized=True, rotated=True, compress=compress
        )
        self._shape = (checks.integer("channels", channels, 1, checks.MAX_HISTORY), *_FRAME)
        self._device = str(_torch.device("cpu" if device is None else device))

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes, _device=usable_device(attributes["_device"]))
        for name, value in slots.items():  # only a subclass with __slots__ has any
            setattr(self, name, value)

    @property
    def tree(self) -> _SumTree:
        """The sum tree. Read-only."""
        return _SumTree(self._rows)

    def __len__(self) -> int:
        return self._rows.size()

    def push(self, folded_state: Any, action: int, reward: int, done: bool) -> None:
        """Store a copy of a step, with the highest priority now stored.

        Args:
            folded_state: a stack of `channels` frames. The first four are the state, and all but
                the first are the next state.
            action: an integer.
            reward: a number. It is stored as int8, so it loses its fraction.
            done: whether the episode has ended.

        Raises:
            ValueError: the action, reward or flag is not one number, or does not fit its dtype.
            RuntimeError: torch cannot broadcast `folded_state` to the shape of a stack.
        """
        frames = self._as_bytes(folded_state)
        step = (
            frames[:_STATE_FRAMES],
            frames[1:],
            _truncated("action", action, 64),
            _truncated("reward", reward, 8),
            bool(_updates.scalar("done", done)),
        )
        self._rows.append(step, 0.0 if self._rows.size() else 1.0, highest=True)

    def _as_bytes(self, stack: Any) -> Array:
        frames: Array
        if (
            type(stack) is _torch.Tensor
            and stack.dtype is _torch.uint8
            and stack.shape in (self._shape, (1, *self._shape))
            and stack.is_contiguous()
            and stack.untyped_storage().nbytes() >= stack.storage_offset() + stack.numel()
        ):
            frames = stack.numpy(force=True).reshape(self._shape)
        else:  # let torch cast and broadcast, as the original does
            frames = np.empty(self._shape, np.uint8)
            stack = readable("folded_state", stack, _torch)
            _torch.from_numpy(frames)[:] = _torch.as_tensor(stack).detach()
        return frames

    def sample(self, batch_size: int, beta: float) -> tuple[Any, ...]:
        """Draw steps in proportion to their priorities.

        Args:
            batch_size: how many.
            beta: the exponent of the importance weights.

        Returns:
            Tensors of states, actions, rewards, next states, dones, indices and importance weights.
            The indices are on the CPU, and the rest on `device`. Pixels are float32, unscaled.

        Raises:
            ValueError: the memory is empty, or every priority is 0.
        """
        rows, on_cpu = self._rows, self._device == "cpu"
        exponent = -checks.real("beta", beta, -math.inf)
        count = _updates.check_sample(rows, batch_size)
        drawn = store.in_segments(_draws.uniforms(count))
        # Pixels go to another device as bytes and become floats there, because bytes are a quarter
        # of the size to transfer.
        pixels = np.dtype(np.float32 if on_cpu else np.uint8)
        stacks = [rows.engine.empty((count, *x.shape), pixels) for x in rows.columns[:2]]
        scalars = [np.empty((count, 1), column.dtype) for column in rows.columns[2:]]
        rows.gather_into(drawn, stacks + scalars, widened=2 if on_cpu else 0)
        slots, weights = drawn.slots, (drawn.priorities / drawn.masses().smallest) ** exponent
        floats = [array.astype(np.float32) for array in (scalars[1], scalars[2], weights)]
        tensors = list(map(_torch.from_numpy, [*stacks, scalars[0], *floats]))
        if not on_cpu:
            tensors = [tensor.to(self._device) for tensor in tensors]
            tensors[:2] = [stack.float() for stack in tensors[:2]]
        state, next_state, action, reward, done, weight = tensors
        return state, action, reward, next_state, done, _torch.from_numpy(slots), weight

    def update_priorities(self, batch_indice: Any, batch_priority: Any) -> None:
        """Set the priorities of sampled steps.

        Args:
            batch_indice: indices, from `sample`.
            batch_priority: the new priority of each.

        Raises:
            IndexError: an index holds no step.
            ValueError: the lengths differ, or a priority is negative or not finite.
        """
        _updates.set_priorities(self._rows, *_updates.paired(batch_indice, batch_priority))


def _truncated(name: str, value: Any, bits: int) -> int:
    number, limit = _updates.scalar(name, value), 2 ** (bits - 1)
    if not -limit - 1 < number < limit:
        raise _OutOfRangeError(f"{name}: {number} does not fit in int{bits}")
    return int(number)
