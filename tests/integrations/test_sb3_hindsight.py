"""HerReplayBuffer gives what SB3's own can, and a DQN learns with it."""

import gzip
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

from goreplay.integrations.sb3 import HerReplayBuffer
from support.adapter_kit import draw
from support.sb3_kit import steps

pytestmark = pytest.mark.usefixtures("one_thread")
STORED = Path(__file__).with_name("her1.pkl.gz")


class Counting(BitFlippingEnv):
    """Its rewards need the `info`."""

    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info | {"bonus": 10 * self.current_step}

    def compute_reward(self, achieved, desired, infos):
        bonus = 0 if infos is None else np.array([info.get("bonus", 0) for info in infos])
        return super().compute_reward(achieved, desired, None) + bonus


def bit_flipping(count=2, bits=5, **options):
    envs = make_vec_env(lambda: Counting(bits, **options), count, seed=0)
    envs.action_space.seed(0)
    return envs


def both_filled(envs, count, size=100, **options):
    arguments = size, envs.observation_space, envs.action_space, envs, "cpu", envs.num_envs
    both = [kind(*arguments, **options) for kind in (HerReplayBuffer, sb3.HerReplayBuffer)]
    for step in steps(envs, count):
        for buffer in both:
            buffer.add(*step)
    return both


def rows(buffer, envs=None):
    np.random.seed(0)
    x = buffer.sample(40_000, envs)
    parts = [*x.observations.values(), *x.next_observations.values(), x.actions, x.dones, x.rewards]
    return Counter(map(bytes, np.hstack([part.flatten(1).double() for part in parts])))


@pytest.mark.filterwarnings("ignore:The last trajectory")
@pytest.mark.parametrize(
    ("options", "env_options"),
    [
        ({}, {}),
        ({"goal_selection_strategy": "final", "n_sampled_goal": 1}, {"discrete_obs_space": True}),
        ({"goal_selection_strategy": "episode", "copy_info_dict": True}, {"continuous": True}),
        ({"handle_timeout_termination": False}, {"normalized": True}),
    ],
)
def test_it_draws_the_rows_that_sb3s_does_and_as_often(options, env_options):
    if env_options.get("normalized"):
        envs = normalizer = VecNormalize(bit_flipping(), norm_obs=False)
    else:
        envs, normalizer = bit_flipping(**env_options), None
    both = both_filled(envs, 12, **options)
    for buffer in both:
        buffer.truncate_last_trajectory()
    ours, theirs = (rows(buffer, normalizer) for buffer in both)
    assert ours.keys() == theirs.keys()
    assert all(abs(ours[x] - theirs[x]) < 5 * (ours[x] + theirs[x]) ** 0.5 for x in ours)


@pytest.mark.parametrize("count", [0, 7, 13])
def test_its_episodes_are_sb3s(count):
    ours, theirs = both_filled(bit_flipping(), count)
    for name in ("ep_start", "ep_length", "_current_ep_start"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name)), name


def test_no_goal_crosses_an_end_that_is_assigned_later():
    ours, _ = both_filled(bit_flipping(1, 30), 6, goal_selection_strategy="final")
    ours.her_ratio = 1
    draw(ours, 0)
    ours.dones[2] = 1
    goals = {bytes(x.numpy()) for x in draw(ours, 0).observations["desired_goal"]}
    assert goals == {bytes(ours.next_observations["achieved_goal"][row, 0]) for row in (2, 5)}


def test_dqn_learns_bit_flipping_and_goes_on_after_a_load(tmp_path):
    envs = make_vec_env(lambda: BitFlippingEnv(9), 4, seed=0)
    options = {"learning_rate": 2e-3, "train_freq": 1, "batch_size": 128, "gamma": 0.9}
    options |= {"target_update_interval": 200, "exploration_final_eps": 0.02, "seed": 0}
    model = sb3.DQN("MultiInputPolicy", envs, replay_buffer_class=HerReplayBuffer, **options)
    assert np.mean(model.learn(9000).ep_success_buffer) > 0.9
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = sb3.DQN.load(tmp_path / "model", envs)
    with pytest.warns(UserWarning, match="last trajectory"):
        loaded.load_replay_buffer(tmp_path / "buffer")
    assert loaded.learn(200).replay_buffer.stats()["added"] == 9200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_steps": 3}, "no n-step returns"),
        ({"goal_selection_strategy": "random"}, "goal_selection_strategy must be"),
        ({"n_sampled_goal": -1}, "n_sampled_goal must be"),
    ],
)
def test_misuse_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        both_filled(bit_flipping(), 0, **options)


def specimen():
    envs = bit_flipping()
    spaces = envs.observation_space, envs.action_space
    buffer = HerReplayBuffer(8, *spaces, envs, "cpu", 2, copy_info_dict=True)
    for at in range(6):
        obs, after = (dict.fromkeys(spaces[0], np.eye(7, 5)[[x, x]]) for x in (at, at + 1))
        buffer.add(obs, after, [at % 5, 0], [-1, -1], [at == 3, False], [{"bonus": at}, {}])
    return buffer


def test_a_stored_pickle_draws_what_its_source_would():
    loaded = pickle.loads(gzip.decompress(STORED.read_bytes()))
    with pytest.raises(ValueError, match="call set_env"):
        loaded.sample(1)
    loaded.set_env(bit_flipping())
    assert rows(loaded) == rows(specimen())


if __name__ == "__main__":  # how the file was written; a new format gets a new file
    with STORED.open("xb") as file:
        file.write(gzip.compress(pickle.dumps(specimen(), 4), mtime=0))
