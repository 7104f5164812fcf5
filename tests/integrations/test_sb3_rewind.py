"""`pos -= 5`, as a program does when an environment has crashed."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

from gymnasium import spaces
from stable_baselines3.common import buffers

from goreplay import Prioritized
from goreplay.integrations.sb3 import HerReplayBuffer, ReplayBuffer
from support.adapter_kit import ACTIONS, BOX, OBSERVATIONS, assert_same, draw
from support.sb3_kit import assert_same_arrays, environments, pair, steps


@pytest.mark.parametrize("space", OBSERVATIONS)
def test_arrays_and_samples_stay_sb3s(space):
    envs, rng = environments(2, OBSERVATIONS[space]), np.random.default_rng(0)
    ours, theirs = pair(envs)
    for turn, step in enumerate(steps(envs, 70)):
        for buffer in (ours, theirs):
            buffer.add(*step)
        if turn % 5 == 3:
            rows = rng.integers(1, 10 if theirs.full else theirs.pos)
            ours.pos -= rows
            theirs.pos = (theirs.pos - rows) % theirs.buffer_size
            ours = pickle.loads(pickle.dumps(ours)) if turn % 2 else ours
        assert ours.size() == theirs.size()
        assert_same_arrays(ours, theirs)
        assert_same(draw(ours, turn), draw(theirs, turn))
    assert ours.full
    with pytest.raises(AttributeError, match="call reset"):
        ours.full = False


def count(buffer, numbers, obs=lambda x: np.full((1, 3), x, np.float32)):
    for x in numbers:
        buffer.add(obs(x), obs(x + 1), np.zeros(1, int), np.full(1, x), np.zeros(1, bool), [{}])


@pytest.mark.parametrize("before", [8, 24])
def test_returns_stop_at_pos_and_run_on_into_steps_that_continue(before):
    both = pair(environments(1), buffers.NStepReplayBuffer, n_steps=3, gamma=1)
    for buffer in both:
        count(buffer, range(before - 2))
        count(buffer, [before - 2, 999])
        buffer.pos -= 2
    for number in range(before - 2, before + 3):
        rows = np.arange(both[0].pos - 4, both[0].pos) % 20
        ours, theirs = (buffer._get_samples(rows) for buffer in both)
        assert ours.rewards.tolist() == theirs.rewards.tolist()
        assert ours.next_observations.tolist() == theirs.next_observations.tolist()
        for buffer in both:
            count(buffer, [number])


@pytest.mark.parametrize("new", [1, 2, 3])
def test_no_return_runs_on_into_an_environment_that_was_reset(new):
    buffer = ReplayBuffer(20, BOX, ACTIONS["discrete"], "cpu", n_steps=9, gamma=1)
    count(buffer, range(5))
    buffer.pos -= 2
    count(buffer, range(100, 100 + new))
    returns = buffer._get_samples(np.array([1, 3])).rewards.ravel().tolist()
    assert returns == [1 + 2, sum(range(100, 100 + new))]


def test_frequent_crashes_are_no_mistake_in_the_wiring():
    buffer = ReplayBuffer(9999, BOX, ACTIONS["discrete"], "cpu", n_steps=2, gamma=1)
    for start in range(0, 3000, 10):
        count(buffer, range(start, start + 3))
        buffer.pos -= 1
    assert buffer.size() == 600


def test_priorities_and_goals_leave_the_rows_out_until_they_are_written():
    space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], BOX))
    env = SimpleNamespace(env_method=lambda _, achieved, desired, *rest, indices: [desired[:, 0]])
    her = HerReplayBuffer(20, space, ACTIONS["discrete"], env, "cpu", n_sampled_goal=99)
    prioritized = ReplayBuffer(20, space, ACTIONS["discrete"], "cpu", _sampler=Prioritized())

    def obs(x):
        return dict.fromkeys(space, np.full((1, 3), x, np.float32))

    def drawn():
        goals = her.sample(2000).observations["desired_goal"][:, 0].tolist()
        return max(goals), {*prioritized._draw_in_engine(2000).reward.tolist()}

    for buffer in (her, prioritized):
        count(buffer, range(8), obs)
    assert drawn() == (8, {*range(8)})
    her.pos = prioritized.pos = 3
    assert drawn() == (3, {0, 1, 2})
    for buffer in (her, prioritized):
        count(buffer, [3, 4], obs)
    assert drawn() == (5, {*range(5)})
