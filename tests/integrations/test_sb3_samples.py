"""The SB3 buffer returns what SB3's own buffers return."""

import copy

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.vec_env import VecNormalize

from goreplay.integrations.sb3 import ReplayBuffer
from support.adapter_kit import ACTIONS, BOX, OBSERVATIONS, assert_same, draw
from support.sb3_kit import environments, pair, steps


def compare(envs, ours, theirs, check=assert_same, count=45):
    normalizer = envs if isinstance(envs, VecNormalize) else None
    for seed, step in enumerate(steps(envs, count)):
        ours.add(*step)
        theirs.add(*copy.deepcopy(step))
        assert (ours.pos, ours.full, ours.size()) == (theirs.pos, theirs.full, theirs.size())
        mine, after = draw(ours, seed, normalizer), np.random.random()
        original = draw(theirs, seed, normalizer)
        assert np.random.random() == after
        assert type(mine) is type(original)
        check(mine, original)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("space", OBSERVATIONS)
def test_every_observation_space(space, normalize, n_envs):
    envs = environments(n_envs, OBSERVATIONS[space])
    if normalize:
        keys = ["vector"] if space == "dict" else None
        scalable = space in ("box", "doubles", "dict")
        envs = VecNormalize(envs, norm_obs=scalable, norm_obs_keys=keys, clip_reward=1)
    compare(envs, *pair(envs))


@pytest.mark.parametrize("space", ACTIONS)
def test_every_action_space(space):
    envs = environments(2, actions=ACTIONS[space])
    compare(envs, *pair(envs))


@pytest.mark.parametrize("handled", [True, False])
def test_a_timeout_is_done_only_if_it_is_not_handled(handled):
    envs = environments(2, ends=0, limit=2)
    ours, theirs = pair(envs, handle_timeout_termination=handled)
    compare(envs, ours, theirs)
    assert bool(draw(ours, 0).dones.any()) is not handled


def test_optimize_memory_usage_makes_the_same_draws():
    def check(mine, original):
        # SB3's ends have lost their next observation, which `dones` hides.
        kept = torch.where(mine.dones == 1, original.next_observations, mine.next_observations)
        assert_same(mine._replace(next_observations=kept), original)

    envs = environments(2)
    compare(envs, *pair(envs, optimize_memory_usage=True, handle_timeout_termination=False), check)


@pytest.mark.parametrize("handled", [True, False])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(("n_envs", "n_steps"), [(1, 3), (3, 2), (3, 5)])
def test_n_step_returns(n_envs, n_steps, normalize, handled):
    def check(mine, original):
        torch.testing.assert_close(mine.rewards, original.rewards)  # SB3 sums in float32
        torch.testing.assert_close(mine.discounts, original.discounts * (1 - original.dones))
        assert_same(mine._replace(rewards=original.rewards, discounts=original.discounts), original)

    envs = environments(n_envs)
    envs = VecNormalize(envs, clip_reward=0.5) if normalize else envs
    options = {"n_steps": n_steps, "gamma": 0.9, "handle_timeout_termination": handled}
    compare(envs, *pair(envs, buffers.NStepReplayBuffer, **options), check)


@pytest.mark.parametrize("count", [5, 27])
def test_reset_starts_over(count):
    envs = environments(3)
    ours, theirs = pair(envs)
    compare(envs, ours, theirs, count=count)
    ours.reset()
    theirs.reset()
    assert (ours.pos, ours.full, ours.size()) == (0, False, 0)
    with pytest.raises(ValueError, match="empty buffer"):
        ours.sample(1)
    compare(envs, ours, theirs)


def test_a_directory_changes_no_sample(tmp_path):
    envs = environments(2, OBSERVATIONS["dict"])
    args = (20, envs.observation_space, envs.action_space, "cpu", 2)
    ours = ReplayBuffer(*args, directory=tmp_path)
    compare(envs, ours, pair(envs)[1])
    assert ours._steps._core.engine.disk is not None


def test_misuse_is_named():
    args = (20, BOX, ACTIONS["discrete"], "cpu")
    with pytest.raises(ValueError, match="n_steps=3 needs gamma"):
        ReplayBuffer(*args, n_steps=3)
    with pytest.raises(TypeError, match="no option 'n_step'"):
        ReplayBuffer(*args, n_step=3)
    with pytest.raises(TypeError, match="observation_space: expected one array"):
        ReplayBuffer(20, spaces.Tuple([BOX, BOX]), ACTIONS["discrete"])

    buffer = ReplayBuffer(*args, n_envs=2)
    with pytest.raises(ValueError, match="n_envs=2"):
        buffer.add(*next(steps(environments(1), 1)))
    obs, *rest = next(steps(environments(2), 1))
    with pytest.raises(ValueError, match=r"obs: expected shape \(2, 3\)"):
        buffer.add(obs.T, *rest)
    buffer.add(obs, *rest)
    with pytest.raises(ValueError, match="pos must lie between 0"):
        buffer.pos = -1
    buffer.n_steps = 3
    with pytest.raises(ValueError, match="n_steps=3 needs gamma"):
        buffer.sample(1)
