"""cpprb. Options: next_of, and stack_compress, which here turns on next_of too."""

from collections.abc import Sequence
from typing import Any

import cpprb
import numpy as np

from ..feeds import Step
from . import ALPHA, BETA, GAMMA, Adapter, Sampled, Task


class Buffer(Adapter):
    def __init__(self, task: Task, options: Sequence[str], example: Step) -> None:
        super().__init__(task, options, example)
        # stack_compress wants frames on the last axis.
        self._last_axis = "stack_compress" in options
        obs, action = self.pack(example)["obs"], np.asarray(example.action)
        fields = {
            "obs": {"shape": obs.shape, "dtype": obs.dtype},
            "act": {"shape": action.shape or 1, "dtype": action.dtype},
            "rew": {},
            "done": {},
        }
        settings: dict[str, Any] = {"stack_compress": "obs"} if self._last_axis else {}
        if options:
            settings["next_of"] = "obs"
        else:
            fields["next_obs"] = {"shape": obs.shape, "dtype": obs.dtype}
        if task.n_step > 1:
            window = {"size": task.n_step, "gamma": GAMMA, "rew": "rew", "next": "next_obs"}
            settings["Nstep"] = window
            self.exact = False  # it has its own rule for windows that reach an episode's end
        if task.prioritized:
            settings["alpha"] = ALPHA
        kind = cpprb.PrioritizedReplayBuffer if task.prioritized else cpprb.ReplayBuffer
        self._buffer = kind(task.capacity, fields, **settings)

    def pack(self, step: Step) -> dict[str, Any]:
        obs, action, reward, after, done = step
        if self._last_axis:
            # Pass views: cpprb copies fastest when each frame is still contiguous in memory.
            obs, after = np.moveaxis(obs, -3, -1), np.moveaxis(after, -3, -1)
        return {"obs": obs, "act": action, "rew": reward, "next_obs": after, "done": done}

    def add(self, packed: dict[str, Any]) -> None:
        self._buffer.add(**packed)
        if packed["done"]:
            self._buffer.on_episode_end()

    def pack_vector(self, steps: Step) -> dict[str, Any]:
        return self.pack(steps)

    def add_vector(self, packed: dict[str, Any]) -> None:
        self._buffer.add(**packed)

    def extend(self, steps: Step) -> None:
        self._buffer.add(**self.pack(steps))
        if steps.terminated[-1]:
            self._buffer.on_episode_end()

    def sample(self, size: int) -> Sampled:
        b = self._buffer.sample(size, BETA) if self.task.prioritized else self._buffer.sample(size)
        obs, after = b["obs"], b["next_obs"]
        if self._last_axis:
            obs, after = obs.transpose(0, 3, 1, 2), after.transpose(0, 3, 1, 2)
        return Sampled(
            obs, b["act"], b["rew"], after, b["done"], b.get("indexes"), b.get("weights")
        )

    def update(self, ids: Any, errors: Any) -> None:
        self._buffer.update_priorities(ids, errors)
