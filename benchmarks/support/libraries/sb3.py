"""Stable-Baselines3, which has no priorities. Option: optimize_memory_usage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from ..feeds import Step
from . import GAMMA, Adapter, Sampled, Task


class Buffer(Adapter):
    tensors = True

    def __init__(self, task: Task, options: Sequence[str], example: Step) -> None:
        super().__init__(task, options, example)
        lean = "optimize_memory_usage" in options
        self.exact = not lean  # the next episode's first observation overwrites the last
        obs, shape = example.obs, np.shape(example.action)
        spaces = Box(0, 255, obs.shape, obs.dtype), Box(-1, 1, shape) if shape else Discrete(6)
        window: dict[str, Any] = {"n_steps": task.n_step, "gamma": GAMMA} if task.n_step > 1 else {}
        self._buffer = (NStepReplayBuffer if window else ReplayBuffer)(
            task.capacity,
            *spaces,
            device="cpu",
            n_envs=task.envs,
            optimize_memory_usage=lean,
            handle_timeout_termination=not lean,  # SB3 refuses to have both options on
            **window,
        )
        self._infos = [{"TimeLimit.truncated": False}] * task.envs

    def pack(self, step: Step) -> tuple[Any, ...]:
        return self.pack_vector(Step(*(np.asarray(field)[None] for field in step)))

    def add(self, packed: tuple[Any, ...]) -> None:
        self._buffer.add(*packed)

    def pack_vector(self, steps: Step) -> tuple[Any, ...]:
        return steps.obs, steps.next_obs, steps.action, steps.reward, steps.terminated, self._infos

    def add_vector(self, packed: tuple[Any, ...]) -> None:
        self._buffer.add(*packed)

    def extend(self, steps: Step) -> None:
        *columns, infos = self.pack_vector(steps)
        self._buffer.extend(*(column[:, None] for column in columns), [infos] * len(steps.obs))

    def sample(self, size: int) -> Sampled:
        b = self._buffer.sample(size)
        return Sampled(b.observations, b.actions, b.rewards, b.next_observations, b.dones)
