"""`compress=True` reaches the engine through the SB3 and CleanRL buffers, and changes no sample."""

import numpy as np
import pytest

pytest.importorskip("torch")
gym = pytest.importorskip("gymnasium")

from goreplay.integrations import cleanrl  # noqa: E402
from support.adapter_kit import Noise, assert_same, draw  # noqa: E402

pytestmark = pytest.mark.usefixtures("one_thread")


class Sprite(Noise):
    """A dot somewhere on a black screen."""

    def __init__(self):
        super().__init__(gym.spaces.Box(0, 255, (64, 64, 1), np.uint8), ends=0.03, limit=25)

    def _observe(self):
        screen = np.zeros(self.observation_space.shape, np.uint8)
        screen[tuple(self.np_random.integers(64, size=2))] = 255
        return screen


def assert_smaller_and_same(packed, raw):
    assert packed.stats()["bytes"] < raw.stats()["bytes"] / 3
    assert_same(draw(packed, 0, size=300), draw(raw, 0, size=300))


@pytest.mark.parametrize("prioritized", [False, True])
def test_sb3_trains_saves_and_goes_on(prioritized, tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    from goreplay.integrations.sb3 import PrioritizedDQN, ReplayBuffer

    def run(compress):
        window = {"n_steps": 3}
        model = (PrioritizedDQN if prioritized else sb3.DQN)(
            "MlpPolicy",
            VecFrameStack(DummyVecEnv([Sprite] * 2), 4),
            buffer_size=300,
            learning_starts=180,
            batch_size=4,
            replay_buffer_class=ReplayBuffer,
            replay_buffer_kwargs={"compress": compress, **({} if prioritized else window)},
            policy_kwargs={"net_arch": []},
            device="cpu",
            seed=0,
            **(window if prioritized else {}),
        )
        model.learn(200).save_replay_buffer(tmp_path / "buffer")
        model.load_replay_buffer(tmp_path / "buffer")
        return model.learn(200)

    packed, raw = run(True), run(False)
    assert packed.replay_buffer.full
    assert_smaller_and_same(packed.replay_buffer, raw.replay_buffer)
    assert_same(dict(packed.policy.state_dict()), dict(raw.policy.state_dict()))


def test_cleanrl():
    def run(compress):
        env = gym.wrappers.FrameStackObservation(Sprite(), 4)
        spaces = env.observation_space, env.action_space
        buffer = cleanrl.ReplayBuffer(300, *spaces, "cpu", compress=compress)
        obs, _ = env.reset(seed=0)
        for time in range(400):
            next_obs, reward, terminated, truncated, _ = env.step(0)
            buffer.add(obs, next_obs, time % 4, reward, terminated, {})
            obs = env.reset()[0] if terminated or truncated else next_obs
        return buffer

    assert_smaller_and_same(run(True), run(False))
