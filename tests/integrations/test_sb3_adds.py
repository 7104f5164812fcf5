"""Whatever shapes SB3's `add` takes, ours takes and stores alike. CleanRL's `add` is SB3's."""

import copy
import math
import random

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common import buffers

from goreplay import Prioritized
from goreplay.integrations import cleanrl
from goreplay.integrations.sb3 import HerReplayBuffer, ReplayBuffer
from support.adapter_kit import ACTIONS, BOX, OBSERVATIONS, assert_same, draw
from support.sb3_kit import assert_same_arrays

GOALS = spaces.Dict(achieved_goal=BOX, desired_goal=BOX, observation=spaces.Discrete(9))
PLAIN = [space for space in OBSERVATIONS.values() if not isinstance(space, spaces.Dict)]
SAMPLED = ("observations", "actions", "next_observations", "dones", "rewards")
KINDS = {
    "plain": (ReplayBuffer, buffers.ReplayBuffer, PLAIN, {}),
    "dict": (ReplayBuffer, buffers.DictReplayBuffer, [OBSERVATIONS["dict"]], {}),
    "n-step": (ReplayBuffer, buffers.NStepReplayBuffer, PLAIN, {"n_steps": 3, "gamma": 0.5}),
    "her": (HerReplayBuffer, sb3.HerReplayBuffer, [GOALS], {"env": None, "copy_info_dict": True}),
    "prioritized": (
        lambda *args, **options: ReplayBuffer(*args, _sampler=Prioritized(), **options),
        buffers.ReplayBuffer,
        PLAIN,
        {},
    ),
    "cleanrl": (cleanrl.ReplayBuffer, buffers.ReplayBuffer, PLAIN, {}),
}


def value(rng, shape, most=5):
    """Whole numbers in this shape or, as often, in one that may broadcast or reshape to it."""
    others = [
        shape[rng.randint(0, len(shape)) :],
        tuple(rng.choice([1, length]) for length in shape),
        (1, 1, *shape),
        (math.prod(shape),),
        shape[::-1],
        (2, -(-math.prod(shape) // 2)),
    ]
    shape = rng.choice([shape] * 6 + others)
    return np.reshape([rng.randint(0, most) for _ in range(math.prod(shape))], shape)


def observation(rng, space, n_envs):
    if isinstance(space, spaces.Dict):
        return {key: observation(rng, part, n_envs) for key, part in space.items()}
    return value(rng, (n_envs, *space.shape), 1)


# These steps have nothing to do with each other.
@pytest.mark.parametrize("kind", KINDS)
def test_what_sb3_takes_is_stored_as_sb3_stores_it(kind):
    *classes, choices, options = KINDS[kind]
    rng, taken = random.Random(0), 0
    for _ in range(120):
        n_envs, space = rng.choice([1, 3, 4]), rng.choice(choices)
        actions = rng.choice([*ACTIONS.values()])
        ours, theirs = (x(24, space, actions, n_envs=n_envs, **options) for x in classes)
        reward, done = value(rng, (n_envs,)), value(rng, (n_envs,), 1)
        step = (
            *(observation(rng, space, n_envs) for _ in range(2)),
            value(rng, (n_envs, *actions.shape)),
            rng.choice([reward, reward.tolist()]),
            rng.choice([done, done.astype(bool), done.tolist()]),
            [{"TimeLimit.truncated": rng.random() < 0.3} for _ in range(rng.choice([1, n_envs]))],
        )
        try:
            theirs.add(*copy.deepcopy(step))
        except (ValueError, IndexError, TypeError):
            continue
        taken += 1
        ours.add(*step)
        if kind != "n-step":  # a buffer's later adds take a shorter way than its first
            theirs.add(*copy.deepcopy(step))
            ours.add(*step)
        assert_same_arrays(ours, theirs)
        if kind == "her":
            assert np.array_equal(ours.infos, theirs.infos)
        else:
            assert_same(*({x: getattr(draw(b, 0), x) for x in SAMPLED} for b in (ours, theirs)))
    assert taken > 20


def test_one_reward_serves_four_environments():
    buffer, obs = ReplayBuffer(8, BOX, ACTIONS["discrete"], n_envs=4), np.eye(4, 3)
    buffer.add(obs, obs + 1, np.arange(4), np.array(1.0), np.zeros(4, bool), [{}] * 4)
    assert buffer.rewards[0].tolist() == [1] * 4


def test_infos_that_do_not_fit_leave_no_step_without_them():
    options = {"n_envs": 3, "copy_info_dict": True, "handle_timeout_termination": False}
    buffer = HerReplayBuffer(9, GOALS, ACTIONS["discrete"], None, **options)
    obs = {key: np.zeros((3, *space.shape), int) for key, space in GOALS.items()}
    with pytest.raises(ValueError, match="infos: expected"):
        buffer.add(obs, obs, np.arange(3), np.zeros(3), np.zeros(3), [{}, {}])
    assert buffer.size() == 0


@pytest.mark.parametrize("kind", [ReplayBuffer, cleanrl.ReplayBuffer])
def test_any_kind_of_timeout_flag_is_kept_until_its_step_is_overwritten(kind):
    ours, theirs = (x(9, BOX, ACTIONS["discrete"], n_envs=3) for x in (kind, buffers.ReplayBuffer))
    rng, flags = random.Random(0), [True, np.True_, 1, 0.0, *[False, np.False_, None] * 6]
    for obs, next_obs in np.random.default_rng(0).random((40, 2, 3, 3), np.float32):
        infos = [{} if x is None else {"TimeLimit.truncated": x} for x in rng.choices(flags, k=3)]
        step = obs, next_obs, np.arange(3), np.ones(3), value(rng, (3,), 1).flat[0] > [0, 1, 1]
        for buffer in (ours, theirs):
            buffer.add(*step, infos)
        assert_same_arrays(copy.deepcopy(ours), theirs)  # a look at its own arrays slows its adds
        assert len(ours._only_timed_out) == (theirs.timeouts > theirs.dones).sum()


def test_a_view_that_is_taken_during_an_add_shows_the_new_step():
    buffer, views = ReplayBuffer(1, BOX, ACTIONS["discrete"]), []

    class Reward:
        """Stands for another thread, which runs between the add's checks and its write."""

        def __array__(self, dtype=None, copy=None):
            views.append(buffer.rewards[0])
            return np.array([7.0])

    for at, reward in enumerate([[1], [2], Reward()]):
        buffer.add(np.eye(3)[[at]], np.eye(3)[[at - 2]], [0], reward, np.zeros(1, bool), [{}])
    assert views[0].tolist() == buffer.sample(1).rewards[0].tolist() == [7]
