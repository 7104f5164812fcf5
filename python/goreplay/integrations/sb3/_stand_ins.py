"""Finds a buffer's class when a saved model is loaded, whether or not goreplay is installed.

A saved model carries this file's text, so it must import nothing of goreplay's at the top.
"""

import contextlib
import importlib
import sys
from typing import Any

from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import buffers


class _CannotGoOn(buffers.DictReplayBuffer):
    """With it a model loads and predicts, and is not trained on other returns than it asked for."""

    def add(self, *args: Any, **options: Any) -> None:
        raise RuntimeError(
            "SB3 has no n-step returns for Dict observations: to train this model, install "
            "goreplay, or pass n_steps=1 and replay_buffer_kwargs={} to load()"
        )


def find(name: str) -> Any:
    with contextlib.suppress(ModuleNotFoundError):
        return getattr(importlib.import_module("goreplay.integrations.sb3"), name)
    base: Any = HerReplayBuffer if name == "HerReplayBuffer" else buffers.ReplayBuffer

    def build(cls: type, size: int, observations: Any, *args: Any, **options: Any) -> Any:
        """Stable-Baselines3's own buffer that does the same."""
        algorithm = sys._getframe(1).f_locals["self"]
        kind, n_steps = base, options.get("n_steps", algorithm.n_steps)
        for option in (
            "check_wiring",
            "compress",
            "directory",
            "n_steps",
            "gamma",
            "optimize_memory_usage",
        ):
            options.pop(option, None)
        if base is buffers.ReplayBuffer and isinstance(observations, spaces.Dict):
            kind = _CannotGoOn if n_steps > 1 else buffers.DictReplayBuffer
        elif n_steps > 1:
            kind = buffers.NStepReplayBuffer
            options.update(n_steps=n_steps, gamma=algorithm.gamma)
        return kind(size, observations, *args, **options)

    return type(name, (base,), {"__new__": build})
