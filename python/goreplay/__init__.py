"""Experience replay for PyTorch, with its storage, frame stacking and priority trees in Go."""

from .batch import Batch
from .buffer import ReplayBuffer
from .compat.replay_memory import (
    PrioritizedReplayBuffer,
    PrioritizedReplayBuffer_slow,
    ReplayMemory,
    Transition,
)
from .containers.arrays import zeros
from .containers.deques import deque
from .containers.lists import List
from .rate_limit import RateLimit
from .samplers import Prioritized, Uniform

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "List",
    "Prioritized",
    "PrioritizedReplayBuffer",
    "PrioritizedReplayBuffer_slow",
    "RateLimit",
    "ReplayBuffer",
    "ReplayMemory",
    "Transition",
    "Uniform",
    "deque",
    "zeros",
]
