"""A recurrent world model learns CartPole from positions alone, on sequences with no padding."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from goreplay import Batch, ReplayBuffer
from goreplay.integrations.gymnasium import RecordTransitions

BATCH_SIZE, BURN_IN, LENGTH, HIDDEN = 64, 4, 12, 64
SCALE = 20  # brings positions near to 1


class WorldModel(nn.Module):
    """Predicts how the positions will change. Only its memory can tell it the velocities."""

    def __init__(self) -> None:
        super().__init__()
        self.memory, self.head = nn.GRU(3, HIDDEN, batch_first=True), nn.Linear(HIDDEN, 2)

    def forward(self, batch: Batch[torch.Tensor]) -> Any:
        inputs = torch.cat([SCALE * batch.obs, 2 * batch.action[..., None] - 1], -1)
        return self.head(self.memory(inputs)[0]) / SCALE


def random_play(steps: int, seed: int) -> ReplayBuffer:
    buffer = ReplayBuffer(steps, device="cpu", seed=seed)
    positions = gym.spaces.Box(-np.inf, np.inf, (2,))
    blind: Any = gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda x: x[::2], positions
    )
    env = RecordTransitions(blind, buffer)
    env.action_space.seed(seed)
    env.reset(seed=seed)
    for _ in range(steps):
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            env.reset()
    return buffer


def unexplained(model: WorldModel, buffer: ReplayBuffer, size: int) -> Any:
    """The squared error as a share of the squared change. Full sequences need no mask."""
    batch = buffer.sample_sequences(size, LENGTH, burn_in=BURN_IN, full=True)
    change = (batch.next_obs - batch.obs)[:, BURN_IN:]
    return (model(batch)[:, BURN_IN:] - change).square().mean() / change.square().mean()


def train(updates: int, seed: int = 0) -> float:
    """Return the share of the motion in new episodes that the model fails to predict."""
    torch.manual_seed(seed)
    model, buffer = WorldModel(), random_play(10_000, seed)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in tqdm(range(updates), unit="update", mininterval=0.5, leave=False):
        optimizer.zero_grad()
        unexplained(model, buffer, BATCH_SIZE).backward()
        optimizer.step()
    with torch.no_grad():
        return float(unexplained(model, random_play(2_000, seed + 1), 1024))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=1000)
    torch.set_num_threads(1)
    print(f"motion predicted: {1 - train(parser.parse_args(arguments).updates):.1%}")


if __name__ == "__main__":
    main()
