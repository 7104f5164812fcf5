"""DQN learns to flip bits until they match a goal: with hindsight it can, and without it cannot."""

import argparse
import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from tqdm import tqdm

from goreplay import Hindsight, ReplayBuffer

ENVS, BATCH_SIZE, UPDATES_PER_ROUND, EXPLORATION, GAMMA = 32, 128, 20, 0.2, 0.95
Bits = NDArray[np.bool_]


def solved(achieved: Bits, desired: Bits, extras: None = None) -> Any:
    return (achieved == desired).all(-1)


def reward(achieved: Bits, desired: Bits, extras: None = None) -> Any:
    return solved(achieved, desired) - 1.0


def values(network: nn.Module, obs: dict[str, Any]) -> Any:
    both = [torch.as_tensor(obs[key]) for key in ("achieved_goal", "desired_goal")]
    return network(2 * torch.cat(both, -1).float() - 1)


def play(
    network: nn.Module, bits: int, rng: np.random.Generator, buffer: ReplayBuffer | None = None
) -> float:
    """Play an episode in each environment, and return the share that reached their goal."""
    state, goal = rng.random((2, ENVS, bits)) < 0.5
    playing = ~solved(state, goal)
    for step in range(bits):
        obs = {"achieved_goal": state, "desired_goal": goal}
        action = values(network, obs).argmax(1).numpy()
        if buffer is not None:
            action = np.where(rng.random(ENVS) < EXPLORATION, rng.integers(bits, size=ENVS), action)
        state = state ^ (np.arange(bits) == action[:, None])
        done, out_of_time = solved(state, goal), np.full(ENVS, step == bits - 1)
        if buffer is not None:
            after = obs | {"achieved_goal": state}
            gain = reward(state, goal)
            buffer.add_vector(obs, action, gain, after, done, out_of_time, where=playing)
        playing &= ~done
    return float(1 - playing.mean())


def train(bits: int, rounds: int, hindsight: Hindsight | None, seed: int = 0) -> float:
    """Return the share of test episodes that the trained network solves."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    online = nn.Sequential(nn.Linear(2 * bits, 256), nn.ReLU(), nn.Linear(256, bits))
    optimizer = torch.optim.Adam(online.parameters(), lr=2e-3, fused=True)
    buffer = ReplayBuffer(100_000, gamma=GAMMA, device="cpu", seed=seed)
    for _ in tqdm(range(rounds), unit="round", mininterval=0.5, leave=False):
        play(online, bits, rng, buffer)
        target = copy.deepcopy(online).requires_grad_(False)
        for _ in range(UPDATES_PER_ROUND):
            batch = buffer.sample(BATCH_SIZE, hindsight=hindsight)
            goal = batch.target(values(target, batch.next_obs).amax(1).clamp(max=0))
            chosen = values(online, batch.obs).gather(1, batch.action[:, None]).squeeze(1)
            optimizer.zero_grad()
            (chosen - goal).square().mean().backward()
            optimizer.step()
    return float(np.mean([play(online, bits, rng) for _ in range(10)]))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=300)
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    for name, hindsight in [
        ("with hindsight", Hindsight(reward, compute_terminated=solved)),
        ("without", None),
    ]:
        print(f"solved {name}: {train(options.bits, options.rounds, hindsight):.0%}")


if __name__ == "__main__":
    main()
