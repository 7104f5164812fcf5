"""Experience replay for PyTorch, with its storage, frame stacking and priority trees in Go."""

from ._base.waits import RateLimit
from .batch import Batch
from .buffer import ReplayBuffer
from .compat.replay_memory import (
    PrioritizedReplayBuffer,
    PrioritizedReplayBuffer_slow,
    ReplayMemory,
    Transition,
)
from .samplers import Prioritized, Uniform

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
