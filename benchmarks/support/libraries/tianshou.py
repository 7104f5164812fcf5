"""Tianshou. Option: stack_num, with ignore_obs_next and save_only_last_obs as advised for Atari."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tianshou.algorithm import Algorithm
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer, VectorReplayBuffer

from ..feeds import DEPTH, Step
from . import ALPHA, BETA, GAMMA, Adapter, Sampled, Task


class Buffer(Adapter):
    def __init__(self, task: Task, options: Sequence[str], example: Step) -> None:
        super().__init__(task, options, example)
        self._single_frames = "stack_num" in options
        # With stack_num, it pads stacks with the first frame, and gives an episode's last step its
        # own obs as next_obs.
        self.exact = not self._single_frames
        settings = {}
        if self._single_frames:
            settings = {"stack_num": DEPTH, "ignore_obs_next": True, "save_only_last_obs": True}
        if task.envs > 1:
            self._buffer = VectorReplayBuffer(task.capacity, task.envs, **settings)
        elif task.prioritized:
            self._buffer = PrioritizedReplayBuffer(task.capacity, ALPHA, BETA, **settings)
        else:
            self._buffer = ReplayBuffer(task.capacity, **settings)

    def pack(self, step: Step) -> Any:
        obs, act, rew, after, done = step
        never = np.zeros_like(done)
        return Batch(obs=obs, act=act, rew=rew, terminated=done, truncated=never, obs_next=after)

    def add(self, packed: Any) -> None:
        self._buffer.add(packed)

    def pack_vector(self, steps: Step) -> Any:
        return self.pack(steps)

    def add_vector(self, packed: Any) -> None:
        self._buffer.add(packed)

    def extend(self, steps: Step) -> None:
        if self._single_frames:  # `update` would store whole stacks
            super().extend(steps)
            return
        obs, act, rew, after, done = steps
        columns = obs, act, rew.astype(float), done, np.zeros_like(done), done, after
        self._buffer.update(ReplayBuffer.from_data(*columns))

    def sample(self, size: int) -> Sampled:
        if self.task.n_step > 1:
            return self._sample_windows(size)
        b, ids = self._buffer.sample(size)
        return Sampled(b.obs, b.act, b.rew, b.obs_next, b.terminated, ids, b.get("weight"))

    def _sample_windows(self, size: int) -> Sampled:
        """Sample n-step windows, gathering each field once where Tianshou's algorithms do twice."""
        buffer, ends = self._buffer, []

        def no_value(_: Any, last: Any) -> torch.Tensor:
            ends.append(last)
            return torch.zeros(size)

        ids = buffer.sample_indices(size)
        b = Batch(obs=buffer.get(ids, "obs"), act=buffer.act[ids])
        Algorithm.compute_nstep_return(b, buffer, ids, no_value, GAMMA, self.task.n_step)
        if self._single_frames:
            after = buffer.get(buffer.next(ends[0]), "obs")
        else:
            after = buffer.get(ends[0], "obs_next")
        return Sampled(b.obs, b.act, b.returns, after, buffer.terminated[ends[0]])

    def sample_sequences(self, size: int) -> Sampled:
        # Tianshou's own way, stack_num=length, is slower: it repeats this walk for each field, and
        # copies twice.
        buffer = self._buffer
        walk = [buffer.sample_indices(size)]
        for _ in range(self.task.length - 1):
            walk.append(buffer.prev(walk[-1]))
        ids, keys = np.stack(walk[::-1], axis=1), ("obs", "act", "rew", "obs_next", "terminated")
        return Sampled(*(buffer.get(ids, key) for key in keys))

    def update(self, ids: Any, errors: Any) -> None:
        self._buffer.update_weight(ids, errors)
