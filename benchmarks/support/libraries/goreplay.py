"""goreplay. Options: tensors, float32 (tensors / 255), compress, prioritized, prefetch, overlap
and one thread.
"""

import os
from collections.abc import Sequence
from typing import Any

from goreplay import Prioritized, ReplayBuffer, Uniform

from ..feeds import Step
from . import ALPHA, BETA, GAMMA, Adapter, Sampled, Task


def _load_on_one_core() -> None:
    """Go counts the cores as it loads. It would not see a GOMAXPROCS that Python had set."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    ReplayBuffer(1).add(0.0, 0, 0.0, 0.0, False)
    os.sched_setaffinity(0, cores)


class Buffer(Adapter):
    def __init__(self, task: Task, options: Sequence[str], example: Step) -> None:
        super().__init__(task, options, example)
        if "one thread" in options:
            _load_on_one_core()
        self._prefetches = "prefetch" in options
        self._overlap = "overlap" in options
        self.scaled = "float32" in options
        self.tensors = self.scaled or "tensors" in options
        self._buffer = ReplayBuffer(
            task.capacity,
            sampler=Prioritized(ALPHA)
            if task.prioritized or "prioritized" in options
            else Uniform(),
            n_step=task.n_step,
            gamma=GAMMA,
            device="cpu" if self.tensors else None,
            obs_divisor=255 if self.scaled else None,
            compress="compress" in options,
            seed=0,
        )

    def add(self, packed: Step) -> None:
        self._buffer.add(*packed)

    def add_vector(self, packed: Step) -> None:
        self._buffer.add_vector(*packed)

    def extend(self, steps: Step) -> None:
        self._buffer.extend(*steps)

    def expect(self, size: int) -> None:
        if self._prefetches:
            self._batches = self._buffer.prefetch(size, beta=BETA)

    def sample(self, size: int) -> Sampled:
        if self._prefetches:
            b = next(self._batches)
        elif self._overlap:
            b = self._buffer.sample(size, beta=BETA, overlap=True)
        else:
            b = self._buffer.sample(size, beta=BETA)
        return Sampled(b.obs, b.action, b.reward, b.next_obs, b.terminated, b.ids, b.weights)

    def sample_sequences(self, size: int) -> Sampled:
        b = self._buffer.sample_sequences(size, self.task.length)
        return Sampled(b.obs, b.action, b.reward, b.next_obs, b.terminated)

    def update(self, ids: Any, errors: Any) -> None:
        self._buffer.update_priorities(ids, errors)
