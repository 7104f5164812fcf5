"""One way to drive every replacement: numbered steps in, their numbers out."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch

from goreplay.compat import mxnet_memory, prioritized_memory, replay_memory, td_memory, utils_memory

ARGS = SimpleNamespace(gamma=0.9, priority_weight=0.4, priority_exponent=1, absolute_error_upper=99)


@dataclass
class Adapter:
    cls: type
    arguments: Callable  # of the constructor, for a capacity
    push: Callable  # (memory, stack, number)
    sample: Callable  # (memory, count) -> states, numbers
    update: str | None = None
    first_index: Callable = lambda capacity: 0
    warm_up: int = 1  # steps before the first sample

    def make(self, capacity, steps=0, cls=None):
        memory = (cls or self.cls)(*self.arguments(capacity))
        for number in range(steps):
            self.push(memory, stack(number), number)
        return memory

    def draws(self, memory, count=2, rounds=8):
        """Seeded samples, as the brightest pixel of each state and the number of its step."""
        random.seed(0)
        np.random.seed(0)
        if hasattr(memory, "rng"):
            memory.rng = np.random.RandomState(0)
        return [
            (int(state.max()), int(number))
            for _ in range(rounds)
            for state, number in zip(*self.sample(memory, count), strict=True)
        ]


def stack(number):
    return torch.full((1, 5, 84, 84), number, dtype=torch.uint8)


def _push(memory, frames, number):
    memory.push(frames[:, :4], torch.tensor([[number]]), frames[:, 1:], torch.zeros(1))


def _transitions(steps):
    return [step.state for step in steps], [step.action for step in steps]


def _mxnet_sample(memory, count):
    _, actions, _, next_states, _ = memory.sample(count)
    return next_states, actions


def _heap(capacity):
    return capacity - 1


ADAPTERS = {
    "plain": Adapter(
        replay_memory.ReplayMemory, lambda c: (c,), _push, lambda m, n: _transitions(m.sample(n))
    ),
    "low_footprint": Adapter(
        replay_memory.ReplayMemory,
        lambda c: (c, True),
        _push,
        lambda m, n: _transitions(m.sample(n)),
        warm_up=4,
    ),
    "prioritized": Adapter(
        replay_memory.PrioritizedReplayBuffer,
        lambda c: (c, 100, 0),
        _push,
        lambda m, n: _transitions(m.sample(n)[0]),
        "update_priority_on_tree",
    ),
    "slow": Adapter(
        replay_memory.PrioritizedReplayBuffer_slow,
        lambda c: (c, 100, 0),
        _push,
        lambda m, n: _transitions(m.sample(n)[0]),
        "update_priority_on_tree",
        _heap,
    ),
    "td_memory": Adapter(
        td_memory.ReplayMemory,
        lambda c: (c,),
        lambda m, frames, n: m.add_memory(frames, np.int64(n), 0.5, False, frames, 1.0),
        lambda m, n: list(zip(*m.get_memory(n)[2], strict=True))[:2],
        "update_memory",
        _heap,
    ),
    "prioritized_memory": Adapter(
        prioritized_memory.PrioritizedReplayMemory,
        lambda c: (ARGS, c),
        lambda m, frames, n: m.append(frames.numpy(), n, 0.5, frames.numpy(), False),
        lambda m, n: m.sample(n)[1:3],
        "update_priorities",
        _heap,
    ),
    "mxnet_memory": Adapter(
        mxnet_memory.ReplayMemory,
        lambda c: (1, c, 1, (84, 84)),
        lambda m, frames, n: m.append(frames[0, 0].numpy(), n, 0.5, False),
        _mxnet_sample,
        warm_up=3,
    ),
    "utils_memory": Adapter(
        utils_memory.Prioritized_ReplayMemory,
        lambda c: (5, c, 0.6, "cpu"),
        lambda m, frames, n: m.push(frames, n, 1, False),
        lambda m, n: m.sample(n, 0.4)[:2],
        "update_priorities",
    ),
}
