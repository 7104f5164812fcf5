"""A drop-in's sample is whole, though another thread pushes between its draw and its read."""

import itertools
import sys

import numpy as np
import pytest

from goreplay.compat import mxnet_memory, replay_memory
from support.safety_kit import repeating


@pytest.fixture(autouse=True)
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def beside(push, check, warm_up):
    numbers = itertools.count()
    for _ in range(warm_up):
        push(next(numbers))
    with repeating(lambda: push(next(numbers))):
        for _ in range(500):
            check()
    assert next(numbers) > 2 * warm_up


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_value_kept_by_reference_stays_with_its_step(prioritized):
    memory = replay_memory.ReplayMemory(8)
    if prioritized:
        memory = replay_memory.PrioritizedReplayBuffer(8, 100, 0)

    def check():
        steps = memory.sample(8)[0] if prioritized else memory.sample(8)
        assert [step.reward for step in steps] == [str(step.action) for step in steps]

    beside(lambda n: memory.push(np.zeros(2), n, None, str(n)), check, 8)


def test_a_window_is_consecutive_and_within_one_episode():
    memory = mxnet_memory.ReplayMemory(3, 40, 10, state_dtype="int64")

    def check():
        states, _, _, next_states, _ = memory.sample(16)
        assert (states == states[:, :1] + np.arange(3)).all()
        assert (next_states == states + 1).all()
        assert (states % 7 != 0).all()

    beside(lambda n: memory.append(n, 0, 0, n % 7 == 0), check, 40)


def test_a_stack_never_crosses_the_write_head():
    torch = pytest.importorskip("torch")
    memory = replay_memory.ReplayMemory(12, low_footprint=True)

    def push(n):
        memory.push(torch.full((1, 1, 1, 1), n), n, torch.full((1, 1, 1, 1), n + 1), 0)

    def check():
        for step in memory.sample(6):
            assert step.state.flatten().tolist() == list(range(step.action - 3, step.action + 1))

    beside(push, check, 12)
