"""The adapters share flat windows, and advise only what they have."""

import numpy as np
import pytest

gym = pytest.importorskip("gymnasium")
pytest.importorskip("stable_baselines3")

from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack  # noqa: E402

from goreplay.integrations import cleanrl, sb3  # noqa: E402

ACTIONS = gym.spaces.Discrete(2)
each = pytest.mark.parametrize("kind", [sb3.ReplayBuffer, cleanrl.ReplayBuffer])


class Noise(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (376,), np.float32), ACTIONS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(376, np.float32), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


@each
def test_vec_frame_stack_is_stored_once(kind):
    envs, zeros = VecFrameStack(DummyVecEnv([Noise] * 2), 4), np.zeros(2, int)
    buffer, obs = kind(1000, envs.observation_space, ACTIONS, "cpu", n_envs=2), envs.reset()
    for _ in range(500):
        next_obs, reward, done, infos = envs.step(zeros)
        buffer.add(obs, next_obs, zeros, reward, done, infos)
        obs = next_obs
    assert buffer.stats()["bytes_per_step"] < 1800


@each
def test_an_array_changed_in_place_is_named(kind):
    buffer, obs = kind(99, Noise.observation_space, ACTIONS, "cpu"), np.zeros((1, 376), np.float32)

    def run():
        for _ in range(30):
            obs[:] += 1
            buffer.add(obs, obs, [0], [0], [False], [{}])

    with pytest.raises(ValueError, match="one array in place"):
        run()


def test_breaks_get_advice_that_the_adapter_can_follow():
    buffer = sb3.ReplayBuffer(99, Noise.observation_space, ACTIONS, "cpu", n_steps=3, gamma=0.9)

    def run():
        for obs, next_obs in np.random.default_rng(0).random((30, 2, 1, 376), np.float32):
            buffer.add(obs, next_obs, [0], [0], [False], [{}])

    with pytest.raises(ValueError, match="n_steps=1") as caught:
        run()
    assert not {"stream", "end_episode", "independent"} & {*str(caught.value).split("`")}


@each
def test_a_space_with_text_is_refused(kind):
    with pytest.raises(TypeError, match="cannot hold text"):
        kind(9, gym.spaces.Dict({"say": gym.spaces.Text(5)}), ACTIONS, "cpu")


@each
@pytest.mark.parametrize("option", ["handle_timeout_termination", "optimize_memory_usage"])
def test_text_is_no_flag(kind, option):
    with pytest.raises(TypeError, match=f"^{option} must be True or False"):
        kind(9, Noise.observation_space, ACTIONS, "cpu", **{option: "false"})
