"""Environments and checks for the tests of the SB3 and CleanRL adapters."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

BOX = spaces.Box(-5, 5, (3,), np.float32)
OBSERVATIONS = {
    "box": BOX,
    "doubles": spaces.Box(-5, 5, (4, 20), np.float64),
    "discrete": spaces.Discrete(1000),
    "multidiscrete": spaces.MultiDiscrete([9, 40, 7]),
    "multibinary": spaces.MultiBinary(30),
    "dict": spaces.Dict(
        vector=BOX, cell=spaces.Discrete(9), image=spaces.Box(0, 255, (2, 8, 8), np.uint8)
    ),
}
ACTIONS = {
    "discrete": spaces.Discrete(4),
    "box": spaces.Box(-1, 1, (2,), np.float32),
    "matrix": spaces.Box(-1, 1, (2, 3), np.float64),
    "multidiscrete": spaces.MultiDiscrete([3, 5]),
}


class Noise(gym.Env):
    """Random observations and rewards, in episodes that terminate or else run out of time."""

    def __init__(self, observations=BOX, actions=ACTIONS["discrete"], ends=0.15, limit=6):
        self.observation_space, self.action_space = observations, actions
        self.ends, self.limit = ends, limit

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        reward, terminated = self.np_random.normal(), bool(self.np_random.random() < self.ends)
        return self._observe(), reward, terminated, self.time >= self.limit, {}


class Lock(gym.Env):
    """Pays 1 for the whole code and stops at a wrong key, so values have to travel back."""

    CODE = (1, 0, 0, 1)
    observation_space = spaces.Box(0, 1, (len(CODE) + 1,), np.float32)
    action_space = spaces.Discrete(2)
    STATES = np.eye(len(CODE) + 1, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return self.STATES[0], {}

    def step(self, action):
        right = bool(action == self.CODE[self.at])
        self.at += right
        opened = self.at == len(self.CODE)
        return self.STATES[self.at], float(opened), opened or not right, False, {}


def assert_opens_the_lock(q_net, gamma):
    with torch.no_grad():
        values, keys = q_net(torch.tensor(Lock.STATES[:-1])).max(1)
    assert tuple(keys.tolist()) == Lock.CODE
    assert values.tolist() == pytest.approx([gamma**3, gamma**2, gamma, 1], abs=0.12)


def assert_same(ours, theirs, name="samples"):
    """Equal in structure, dtype, shape and every value."""
    if isinstance(theirs, tuple):
        assert ours._fields == theirs._fields
        ours, theirs = ours._asdict(), theirs._asdict()
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), name
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{name}.{key}")
    elif theirs is None:
        assert ours is None, name
    else:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, msg=lambda m: f"{name}: {m}")


def draw(buffer, seed, *args, size=64):
    np.random.seed(seed)
    return buffer.sample(size, *args)
