"""Experience replay for PyTorch, with its storage, frame stacking and priority trees in Go."""

from ._batch import Batch
from ._buffer import ReplayBuffer
from ._samplers import Prioritized, Uniform
from ._waits import RateLimit
from .compat.replay_memory import (
    PrioritizedReplayBuffer,
    PrioritizedReplayBuffer_slow,
    ReplayMemory,
    Transition,
)

__all__ = [
    "Batch",
    "Prioritized",
    "PrioritizedReplayBuffer",
    "PrioritizedReplayBuffer_slow",
    "RateLimit",
    "ReplayBuffer",
    "ReplayMemory",
    "Transition",
    "Uniform",
]

# Pickles name a class by its module, and the private modules are free to move.
for _public in (Batch, Prioritized, RateLimit, ReplayBuffer, Uniform):
    _public.__module__ = __name__
