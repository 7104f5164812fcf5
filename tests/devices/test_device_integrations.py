"""Stable-Baselines3, CleanRL and Gymnasium on a second device."""

import pickle

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.device_kit import assert_as_on_the_cpu, frames, torch

gym = pytest.importorskip("gymnasium")

from goreplay.integrations import cleanrl  # noqa: E402
from goreplay.integrations.gymnasium import RecordTransitions  # noqa: E402

PIXELS = frames(9, 2, 4, 16, 16)
IMAGE, ACTIONS = gym.spaces.Box(0, 255, (4, 16, 16), np.uint8), gym.spaces.Discrete(9)


def adapter(name):
    if name == "cleanrl":
        return cleanrl.ReplayBuffer
    pytest.importorskip("stable_baselines3")
    from goreplay.integrations import sb3

    return sb3.ReplayBuffer


@pytest.mark.parametrize("nested", [False, True], ids=["Box", "Dict"])
@pytest.mark.parametrize("name", ["cleanrl", "sb3"])
def test_adapters_take_steps_from_the_device_and_sample_there(second_device, name, nested):
    def program(at):
        space = gym.spaces.Dict(image=IMAGE) if nested else IMAGE
        buffer = adapter(name)(12, space, ACTIONS, at, n_envs=2)
        seen = [{"image": x} if nested else x for x in PIXELS.to(at)]
        for t in range(8):
            numbers = torch.tensor([t, t + 1], device=at)
            done = torch.full([2], t % 3 == 2, device=at)
            infos = [{"TimeLimit.truncated": flag} for flag in done & (numbers == 3)]
            buffer.add(seen[t], seen[0 if t % 3 == 2 else t + 1], numbers, numbers / 2, done, infos)
        return buffer.sample(9), pickle.loads(pickle.dumps(buffer)).sample(9)

    assert_as_on_the_cpu(program, second_device)


@pytest.mark.parametrize("algorithm", ["DQN", "PrioritizedDQN", "HER"])
def test_sb3_trains_saves_and_goes_on(second_device, algorithm, tmp_path):
    theirs = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.envs import BitFlippingEnv
    from stable_baselines3.common.logger import Logger

    from goreplay.integrations import sb3

    def program(at):
        kind = sb3.PrioritizedDQN if algorithm == "PrioritizedDQN" else theirs.DQN
        model = kind(
            "MultiInputPolicy",
            BitFlippingEnv(3, max_steps=4),
            replay_buffer_class=sb3.HerReplayBuffer if algorithm == "HER" else sb3.ReplayBuffer,
            policy_kwargs={"net_arch": [4]},
            buffer_size=50, learning_starts=12, exploration_final_eps=1, seed=0, device=at,
        )  # fmt: skip
        model.set_logger(Logger(None, []))
        model.learn(20).save_replay_buffer(tmp_path / "buffer.pkl")
        model.load_replay_buffer(tmp_path / "buffer.pkl", truncate_last_traj=False)
        batch = model.learn(4, reset_num_timesteps=False).replay_buffer.sample(5)
        assert model._n_updates == 3
        return batch

    assert_as_on_the_cpu(program, second_device)


class Simulator(gym.vector.VectorEnv):
    """Two environments whose every input and output is a tensor, as in a simulator on a GPU."""

    num_envs, single_observation_space, single_action_space = 2, IMAGE, ACTIONS

    def __init__(self, device, mode):
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode[mode]}
        self.pixels, self.time = PIXELS.to(device), torch.tensor([0, 1], device=device)

    def reset(self, *, seed=None, options=None):
        obs = self.pixels[self.time[0]].clone()
        obs[options["reset_mask"] if options else 0] //= 2
        return obs, {}

    def step(self, actions):
        self.time = self.time + 1
        terminated, truncated = self.time == 3, self.time == 6
        info = {"final_obs": 255 - self.pixels[self.time[0]], "_final_obs": terminated | truncated}
        return self.pixels[self.time[0]], actions / 2, terminated, truncated, info


class OneOfThem(gym.Env):
    observation_space, action_space = IMAGE, ACTIONS

    def __init__(self, device):
        self.both = Simulator(device, "DISABLED")

    def reset(self, *, seed=None, options=None):
        return self.both.reset()[0][0], {}

    def step(self, action):
        return *(x[0] for x in self.both.step(action[None])[:4]), {}


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED", "one environment"])
def test_recording_a_simulator_on_the_device(second_device, mode):
    def program(at):
        buffer, single = ReplayBuffer(20, device=at), mode == "one environment"
        env = RecordTransitions(OneOfThem(at) if single else Simulator(at, mode), buffer)
        env.reset()
        for t in range(7):
            _, _, terminated, truncated, _ = env.step(torch.tensor(t if single else [t, 1]).to(at))
            if (ended := terminated | truncated).any() and not mode.endswith("STEP"):
                env.reset(options={"reset_mask": ended})
        return buffer.get(buffer.ids())

    assert_as_on_the_cpu(program, second_device)


def test_cleanrl_takes_a_simulators_infos(second_device):
    def program(at):
        env, buffer = Simulator(at, "SAME_STEP"), cleanrl.ReplayBuffer(20, IMAGE, ACTIONS, at, 2)
        obs, _ = env.reset()
        for actions in torch.arange(7, device=at)[:, None].expand(7, 2):
            shown, reward, terminated, truncated, info = env.step(actions)
            real = torch.where(truncated[:, None, None, None], info["final_obs"], shown)
            buffer.add(obs, real, actions, reward, terminated, info)
            obs = shown
        return buffer.sample(30)

    assert_as_on_the_cpu(program, second_device)
