"""Experience replay for PyTorch, with its storage, frame stacking and priority trees in Go."""

import importlib
from typing import TYPE_CHECKING, Any

from .batch import Batch
from .buffer import ReplayBuffer
from .hindsight import Hindsight
from .ragged import Ragged, RaggedArray
from .rate_limit import RateLimit
from .samplers import Prioritized, Uniform

# These are imported on first use, so that a program which uses none starts sooner.
_DROP_INS = "PrioritizedReplayBuffer", "PrioritizedReplayBuffer_slow", "ReplayMemory", "Transition"
_HOMES = dict.fromkeys(_DROP_INS, "compat.replay_memory")
_HOMES |= {"List": "containers.lists", "deque": "containers.deques", "zeros": "containers.arrays"}

if TYPE_CHECKING:
    from .compat.replay_memory import (
        PrioritizedReplayBuffer,
        PrioritizedReplayBuffer_slow,
        ReplayMemory,
        Transition,
    )
    from .containers.arrays import zeros
    from .containers.deques import deque
    from .containers.lists import List
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'goreplay' has no attribute {name!r}")
        module = importlib.import_module(f".{_HOMES[name]}", __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


__version__ = "0.2.0"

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
