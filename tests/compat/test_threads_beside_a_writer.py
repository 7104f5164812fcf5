"""A drop-in's sample is whole, though another thread pushes between its draw and its read."""

import itertools
import sys

import numpy as np
import pytest

from goreplay.compat import mxnet_memory, replay_memory
from support.safety_kit import alongside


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
    alongside(lambda: push(next(numbers)), 2 * warm_up, check, 500)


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


class Interrupted:
    """A memory that gets `burst` steps after each call into Go, as another thread might add them.

    A step's state and action are its number, and an episode has 10 steps.
    """

    def __init__(self, monkeypatch, capacity, burst):
        self.memory = mxnet_memory.ReplayMemory(4, capacity, 10, (), (), "int64", "int64")
        self.memory.rng = np.random.RandomState(0)
        self.burst, self.added, self.adding = burst, 0, False
        self.add(capacity)
        engine = self.memory._rows.engine
        for name in ("call", "call_all"):
            monkeypatch.setattr(engine, name, self.then_add(getattr(engine, name), engine.lock))

    def add(self, count):
        self.adding = True
        for n in range(self.added, self.added + count):
            self.memory.append(n, n, 0, n % 10 == 9)
        self.added, self.adding = self.added + count, False

    def then_add(self, call, lock):
        def interrupted(*arguments):
            result = call(*arguments)
            if not self.adding and not lock._is_owned():
                self.add(self.burst)
            return result

        return interrupted

    def last_steps(self, method, count, *more):
        """The number of each window's last step, after a check that the window is sound."""
        if method == "sample":
            earlier, actions, _, later, flags = self.memory.sample(count)
            states = np.hstack([earlier, later[:, -1:]])
        else:
            states = np.full((count, 5), -1)
            actions, _, flags = getattr(self.memory, method)(count, states, 0, *more)
        assert (states == actions[:, None] + np.arange(-4, 1)).all()
        assert (actions % 10 >= 4).all()
        assert (flags == (actions % 10 == 9)).all()
        return actions


@pytest.mark.parametrize("burst", [1, 3, 47])
def test_the_newest_windows_are_those_of_one_moment(monkeypatch, burst):
    interrupted = Interrupted(monkeypatch, 40, burst)
    for _ in range(20):
        found = interrupted.last_steps("sample_last", 16).tolist()
        assert found == [n for n in range(found[0], 0, -1) if n % 10 >= 4][:16]


@pytest.mark.parametrize(("capacity", "burst"), [(500, 3), (100, 103)])
@pytest.mark.parametrize(
    ("call", "share"),
    # A search backwards moves the 4 spoilt windows of each 10 to the end of the episode before.
    [(("sample", 64), 1 / 2), (("sample_mix", 64, -1), 1 / 2), (("sample_inplace", 64), 1 / 6)],
)
def test_a_writer_does_not_change_the_share_of_episode_ends(
    monkeypatch, capacity, burst, call, share
):
    interrupted = Interrupted(monkeypatch, capacity, burst)
    found = np.concatenate([interrupted.last_steps(*call) for _ in range(20)])
    assert (found % 10 == 9).mean() == pytest.approx(share, abs=0.05)
    assert (found % 10 == 4).mean() == pytest.approx((1 - share) / 5, abs=0.04)


def test_a_stack_never_crosses_the_write_head():
    torch = pytest.importorskip("torch")
    memory = replay_memory.ReplayMemory(12, low_footprint=True)

    def push(n):
        memory.push(torch.full((1, 1, 1, 1), n), n, torch.full((1, 1, 1, 1), n + 1), 0)

    def check():
        for step in memory.sample(6):
            assert step.state.flatten().tolist() == list(range(step.action - 3, step.action + 1))

    beside(push, check, 12)
