"""Fills the replay buffer of SB3's DQN from real Atari, and reports the memory that it took.

Its play is random, so many frames repeat. If none did, a step would cost a little over one frame.

python benchmarks/sb3_atari.py [--steps 1000000] [--game Breakout]
"""

import argparse
import hashlib
import resource
import time
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from goreplay.integrations.sb3 import ReplayBuffer

_TRAINING_STEPS = 1000  # all earlier steps come before `learning_starts`, so are played at random
_ENVS, _CHECKED = 8, 10_240


def resident_gb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e9


def digests(*columns: Any) -> list[int]:
    """A hash of each step, given columns of obs, next_obs, action, reward and done."""
    found = []
    for obs, next_obs, *scalars in zip(*columns, strict=True):
        hashed = hashlib.sha1(np.array(scalars, np.float32).tobytes())
        hashed.update(obs.tobytes())
        hashed.update(next_obs.tobytes())
        found.append(int.from_bytes(hashed.digest()[:7]))
    return found


class Witnessed(ReplayBuffer):
    """Keeps a digest of each step as SB3 handed it over, to check samples against."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.digests = np.zeros((self.buffer_size, self.n_envs), np.int64)
        self.start = time.perf_counter()

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        timeouts = np.array([info.get("TimeLimit.truncated", False) for info in infos])
        self.digests[self.pos] = digests(obs, next_obs, action, reward, done & ~timeouts)
        super().add(obs, next_obs, action, reward, done, infos)
        if self.pos % max(self.buffer_size // 10, 1) == 0:
            steps, seconds = self.size() * self.n_envs, time.perf_counter() - self.start
            print(f"{steps:>9,} steps {seconds:6.0f} s {resident_gb():6.2f} GB", flush=True)

    def count_wrong(self, count: int) -> int:
        data = self.sample(count)
        scalars = [x[:, 0].numpy() for x in (data.actions, data.rewards, data.dones)]
        drawn = digests(data.observations.numpy(), data.next_observations.numpy(), *scalars)
        return count - int(np.isin(drawn, self.digests).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000, help="the buffer's size")
    parser.add_argument("--game", default="Breakout")
    args = parser.parse_args()

    torch.set_num_threads(1)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    gym.register_envs(ale_py)
    env = VecFrameStack(make_atari_env(f"{args.game}NoFrameskip-v4", _ENVS, seed=0), 4)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=args.steps,
        learning_starts=max(args.steps - _TRAINING_STEPS, 0),
        replay_buffer_class=Witnessed,
        device="cpu",
        seed=0,
    )
    buffer, before = model.replay_buffer, resident_gb()
    assert isinstance(buffer, Witnessed)
    model.learn(args.steps)

    stats = buffer.stats()
    print(f"full: {buffer.full}, with {stats['episodes']:,} episodes, {model._n_updates} updates")
    print(f"resident: {resident_gb():.2f} GB, of which {before:.2f} GB before the first step")
    print(f"buffer: {stats['bytes'] / 1e9:.2f} GB, {stats['bytes_per_step']:,.0f} bytes a step")
    print(f"SB3's own observation arrays: {2 * 4 * 84 * 84 * args.steps / 1e9:.2f} GB")
    wrong = sum(buffer.count_wrong(256) for _ in range(_CHECKED // 256))
    print(f"sampled steps that differ from what was added: {wrong} of {_CHECKED:,}")
    if wrong or not buffer.full:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
