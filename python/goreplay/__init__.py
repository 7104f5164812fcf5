"""Experience replay for PyTorch, with its storage, frame stacking and priority trees in Go."""

import importlib
from typing import TYPE_CHECKING, Any

from .batch import Batch
from .buffer import ReplayBuffer
from .compat.replay_memory import (
    PrioritizedReplayBuffer,
    PrioritizedReplayBuffer_slow,
    ReplayMemory,
    Transition,
)
from .hindsight import Hindsight
from .ragged import Ragged, RaggedArray
from .rate_limit import RateLimit
from .samplers import Prioritized, Uniform

# These are imported on first use, so that a program which uses none starts sooner.
_CONTAINERS = {"List": "lists", "deque": "deques", "zeros": "arrays"}

if TYPE_CHECKING:
    from .containers.arrays import zeros
    from .containers.deques import deque
    from .containers.lists import List
else:

    def __getattr__(name: str) -> Any:
        if name not in _CONTAINERS:
            raise AttributeError(f"module 'goreplay' has no attribute {name!r}")
        module = importlib.import_module(f".containers.{_CONTAINERS[name]}", __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_CONTAINERS})


__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Hindsight",
    "List",
    "Prioritized",
    "PrioritizedReplayBuffer",
    "PrioritizedReplayBuffer_slow",
    "Ragged",
    "RaggedArray",
    "RateLimit",
    "ReplayBuffer",
    "ReplayMemory",
    "Transition",
    "Uniform",
    "deque",
    "zeros",
]
