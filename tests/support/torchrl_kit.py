"""Steps and comparisons for the TorchRL tests."""

# ruff: noqa: E402

import multiprocessing

import pytest

pytest.importorskip("gymnasium")
# Importing TorchRL warns, which importorskip hides, and makes every other test spawn its children.
_start_method = multiprocessing.get_start_method(allow_none=True)
pytest.importorskip("torchrl.collectors")
multiprocessing.set_start_method(_start_method, force=True)

import numpy as np
import torch
from tensordict import TensorDict
from torchrl import data as rl
from torchrl.collectors import Collector
from torchrl.envs import Compose, GymEnv, InitTracker, RewardSum, SerialEnv, StepCounter

from goreplay.integrations.torchrl import Storage

TRAJECTORY = ("collector", "traj_ids")
FRAMES = torch.from_numpy(np.arange(400 * 256).reshape(400, 16, 16) * 7919 % 65521 % 256).byte()


def cartpole():
    """Its episodes end both by falling and by the time limit."""
    transforms = Compose(StepCounter(14), RewardSum(), InitTracker())
    return GymEnv("CartPole-v1", categorical_action_encoding=True).append_transform(transforms)


def collector(envs, length, batches, policy=None, **options):
    torch.manual_seed(0)
    env = cartpole() if envs is None else SerialEnv(envs, cartpole)
    env.set_seed(0)
    frames = length * (envs or 1)
    return Collector(env, policy, frames_per_batch=frames, total_frames=frames * batches, **options)


def steps(*shape, seed=0):
    """Made-up steps shaped (..., T), with every kind of key. Some terminate, some are truncated."""
    generator = torch.Generator().manual_seed(seed)

    def random(*rest, dtype=torch.float32):
        return torch.randn(*shape, *rest, generator=generator).to(dtype)

    terminated, truncated = random(1) > 1.3, random(1) > 1.3
    data = TensorDict(batch_size=shape)
    for key, rest in [("observation", (9,)), (("sensors", "depth"), (2, 3))]:
        data["next", key] = random(*rest)
        data[key] = data["next", key].roll(1, len(shape) - 1)
    data["action"], data["done"] = random(2, dtype=torch.float16), random(1) > 0
    data["policy", "logit"] = random(dtype=torch.float64)
    data["next", "info", "lives"] = (9 * random(1)).to(torch.int8)
    data["unlike"], data["next", "unlike"] = random(2), random(3)
    data["reward"], data["next", "reward"] = random(1), random(1)
    data["next", "terminated"], data["next", "truncated"] = terminated, truncated
    data["next", "done"] = terminated | truncated
    return data


def assert_same(got, expected):
    """The same keys, batch sizes, dtypes and bits."""
    assert got.batch_size == expected.batch_size
    assert set(got.keys()) == set(expected.keys())
    for key, value in expected.items():
        if isinstance(value, torch.Tensor):
            assert (got[key].dtype, got[key].shape) == (value.dtype, value.shape), key
            assert got[key].numpy().tobytes() == value.numpy().tobytes(), key
        else:
            assert_same(got[key], value)


def assert_windows(buffer, rows, n_step, gamma):
    """`rows` holds each environment's steps in order, with their "index"."""
    for row in rows:
        got, done = buffer[row["index"]], row["next", "done"].flatten().tolist()
        lasts, sums = [], []
        for first in range(len(row)):
            last = first
            while last - first + 1 < n_step and last + 1 < len(row) and not done[last]:
                last += 1
            lasts.append(last)
            rewards = row["next", "reward"][first : last + 1]
            sums.append(sum(gamma**k * reward for k, reward in enumerate(rewards)))
        lengths = (torch.tensor(lasts) - torch.arange(len(row)) + 1)[:, None]
        assert lengths.max() == n_step
        torch.testing.assert_close(got.pop("steps_to_next_obs"), lengths)
        torch.testing.assert_close(got.pop("gamma"), gamma**lengths)
        torch.testing.assert_close(got.pop(("next", "reward")), torch.stack(sums))
        assert torch.equal(got.pop(("next", "original_reward")), row["next", "reward"])
        assert_same(got.exclude("next"), row.exclude("next"))
        assert_same(got["next"], row["next"].exclude("reward")[lasts])


def played(start, stop):
    """Episodes of 7 steps, with stacks of 4 frames."""
    times = torch.arange(start, stop)
    after = {
        "pixels": FRAMES[times[:, None] + torch.arange(1, 5)],
        "reward": times[:, None] / 4,
        "done": times[:, None] % 7 == 6,
        "terminated": times[:, None] % 7 == 6,
    }
    memory = (times[:, None, None] + torch.arange(2 * 70).view(2, 70)).to(torch.bfloat16)
    steps = {"pixels": FRAMES[times[:, None] + torch.arange(4)], "action": times, "next": after}
    steps |= {"episode": times // 7, "agents": TensorDict({"memory": memory}, [len(times), 2])}
    return TensorDict(steps, [len(times)])


def plain(data):
    return data.apply(lambda x: x.float() if x.dtype is torch.bfloat16 else x.clone())


def assert_alike(ours, theirs):
    assert_same(plain(ours), plain(theirs))


def both(make=rl.TensorDictReplayBuffer, size=30, options=dict, **storage):
    kinds = Storage(size, compress=size % 2 == 1, **storage), rl.LazyTensorStorage(size, **storage)
    return [make(storage=kind, batch_size=12, **options()) for kind in kinds]
