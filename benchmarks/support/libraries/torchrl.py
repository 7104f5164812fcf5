"""TorchRL, on a LazyTensorStorage. Options: SliceSampler, Sequence, prefetch, and Storage or
compressed Storage for goreplay's in its place.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl import data
from torchrl.envs.transforms import MultiStepTransform

from goreplay.integrations.torchrl import Storage

from ..feeds import Step
from . import ALPHA, BETA, GAMMA, Adapter, Sampled, Task

# TorchRL logs to stdout, where a measuring process writes its results.
logging.getLogger("torchrl").setLevel(logging.WARNING)


class Buffer(Adapter):
    tensors = True

    def __init__(self, task: Task, options: Sequence[str], example: Step) -> None:
        super().__init__(task, options, example)
        parts = {"storage": data.LazyTensorStorage(task.capacity)}
        if (compress := "compressed Storage" in options) or "Storage" in options:
            parts["storage"] = Storage(task.capacity, compress=compress)
        if task.prioritized:
            parts["sampler"] = data.PrioritizedSampler(task.capacity, ALPHA, BETA)
        if task.n_step > 1:
            parts["transform"] = MultiStepTransform(task.n_step, GAMMA)
            self.exact = False  # it keeps the `done` of a window's first step
        if "SliceSampler" in options:
            # An add would empty this cache, but nothing is added while sequences are timed.
            parts["sampler"] = data.SliceSampler(
                slice_len=task.length, end_key=("next", "done"), cache_values=True
            )
        if "Sequence" in options:
            parts["sample_unit"] = data.Sequence(task.length)
        self._per_sequence = task.length if "SliceSampler" in options else 1
        # This is its fastest form: TensorDictReplayBuffer does more work in each call, and plain
        # dicts in place of TensorDicts were slower.
        self._buffer = data.ReplayBuffer(**parts)
        self._prefetches = "prefetch" in options

    def expect(self, size: int) -> None:
        if self._prefetches:  # its batch size is fixed, so a new buffer takes over the content
            parts = {x: getattr(self._buffer, x) for x in ("storage", "sampler", "writer")}
            self._buffer = data.ReplayBuffer(**parts, batch_size=size, prefetch=1)

    def pack(self, step: Step) -> Any:
        obs, action, done = map(torch.as_tensor, (step.obs, step.action, step.terminated))
        after = {
            "observation": torch.as_tensor(step.next_obs),
            "reward": torch.as_tensor(step.reward)[..., None],
            "done": done[..., None],
        }
        fields = {"observation": obs, "action": action, "next": after}
        return TensorDict(fields, np.shape(step.terminated))

    def add(self, packed: Any) -> None:
        self._buffer.add(packed)

    def pack_vector(self, steps: Step) -> Any:
        return self.pack(steps)

    def add_vector(self, packed: Any) -> None:
        self._buffer.extend(packed)

    def extend(self, steps: Step) -> None:
        self._buffer.extend(self.pack(steps))

    def sample(self, size: int) -> Sampled:
        b, info = self._buffer.sample(size, return_info=True)
        after = b["next"]
        fields = b["observation"], b["action"], after["reward"], after["observation"], after["done"]
        return Sampled(*fields, info["index"], info.get("priority_weight"))

    def sample_sequences(self, size: int) -> Sampled:
        flat = self.sample(size * self._per_sequence)
        return Sampled(*(field.unflatten(0, (size, -1)) for field in flat[:5]))

    def update(self, ids: Any, errors: Any) -> None:
        self._buffer.update_priority(ids, errors)
