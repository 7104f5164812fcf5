"""Steps as SB3's algorithms add them, and buffers to compare. Skip without SB3 before importing."""

import copy

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from goreplay.integrations.sb3 import ReplayBuffer
from support.adapter_kit import ACTIONS, BOX, Noise

ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def assert_same_arrays(ours, theirs):
    assert (ours.pos, ours.full) == (theirs.pos, theirs.full)
    for name in ARRAYS:
        mine, original = getattr(ours, name), getattr(theirs, name)
        for key in original if isinstance(original, dict) else [...]:
            assert (mine[key].shape, mine[key].dtype) == (original[key].shape, original[key].dtype)
            assert np.array_equal(mine[key], original[key]), name


def environments(count, observations=BOX, actions=ACTIONS["discrete"], **options):
    envs = DummyVecEnv([lambda: Noise(observations, actions, **options)] * count)
    envs.seed(0)
    envs.action_space.seed(0)
    return envs


def steps(envs, count):
    """The arguments of each `add`, as an algorithm makes them."""
    raw = envs.get_original_obs if isinstance(envs, VecNormalize) else None
    obs = envs.reset()
    obs = raw() if raw else obs
    for _ in range(count):
        actions = np.array([envs.action_space.sample() for _ in range(envs.num_envs)])
        shown, rewards, dones, infos = envs.step(actions)
        if raw:
            shown, rewards = raw(), envs.get_original_reward()
        next_obs = copy.deepcopy(shown)
        for i in np.flatnonzero(dones):
            final = infos[i]["terminal_observation"]
            final = envs.unnormalize_obs(final) if raw else final
            if isinstance(final, dict):
                for key, value in final.items():
                    next_obs[key][i] = value
            else:
                next_obs[i] = final
        yield obs, next_obs, actions, rewards, dones, infos
        obs = shown


def pair(envs, original=None, **options):
    if original is None:
        nested = isinstance(envs.observation_space, spaces.Dict)
        original = buffers.DictReplayBuffer if nested else buffers.ReplayBuffer
    args = (20, envs.observation_space, envs.action_space, "cpu", envs.num_envs)
    return ReplayBuffer(*args, **options), original(*args, **options)
