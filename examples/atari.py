"""Real Atari games, as the 84x84 stacks of four frames that DQN trains on."""

from typing import Any

import ale_py
import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation


def make_atari(game: str) -> gym.Env[Any, Any]:
    """An environment whose observations are uint8 arrays of shape (4, 84, 84)."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    gym.register_envs(ale_py)
    env: gym.Env[Any, Any] = gym.make(f"ALE/{game}-v5", frameskip=1)
    return FrameStackObservation(AtariPreprocessing(env), 4, padding_type="zero")
