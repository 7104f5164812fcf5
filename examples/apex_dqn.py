"""Ape-X learns CartPole: actors play and set their steps' priorities, and one learner trains.

It starts Ray on this machine, unless RAY_ADDRESS names a cluster.
"""

import argparse
import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import ray
import torch
from torch import nn
from tqdm import tqdm

from cartpole_dqn import evaluate, td_errors
from goreplay import Prioritized
from goreplay.integrations.ray import ShardedReplayBuffer

ROUNDS, UPDATES_PER_ROUND, STEPS_PER_ROUND = 100, 40, 250  # each actor plays that many steps
BATCH_SIZE, LEARNING_RATE, GAMMA = 256, 2e-3, 0.99

Weights = list[Any]


def q_values(weights: Weights, obs: Any) -> Any:
    """The network in NumPy, so that an actor need not load PyTorch."""
    *hidden, (last, last_bias) = zip(weights[::2], weights[1::2], strict=True)
    for matrix, bias in hidden:
        obs = np.maximum(matrix @ obs + bias, 0)
    return last @ obs + last_bias


class Actor:
    def __init__(self, buffer: ShardedReplayBuffer, epsilon: float, seed: int) -> None:
        self.buffer, self.epsilon, self.random = buffer, epsilon, np.random.default_rng(seed)
        self.env = gym.make("CartPole-v1")
        self.obs = self.env.reset(seed=seed)[0]

    def play(self, weights: Weights, steps: int) -> None:
        for _ in range(steps):
            values = q_values(weights, self.obs)
            exploring = self.random.random() < self.epsilon
            action = int(self.random.integers(2) if exploring else values.argmax())
            next_obs, reward, terminated, truncated, _ = self.env.step(action)
            future = 0.0 if terminated else GAMMA * q_values(weights, next_obs).max()
            error = float(reward) + future - values[action]
            self.buffer.add(self.obs, action, reward, next_obs, terminated, truncated, error=error)
            self.obs = self.env.reset()[0] if terminated or truncated else next_obs
        self.buffer.flush()


def train(buffer: ShardedReplayBuffer, actors: int, rounds: int, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    online = nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), lr=LEARNING_RATE, fused=True)
    kind: Any = ray.remote(num_cpus=0)(Actor)
    epsilons = np.geomspace(0.4, 0.05, actors)  # each actor explores at its own rate
    players = [kind.remote(buffer, x, seed * actors + i) for i, x in enumerate(epsilons)]

    def play() -> list[Any]:
        weights = ray.put([x.detach().numpy().copy() for x in online.parameters()])
        return [player.play.remote(weights, STEPS_PER_ROUND) for player in players]

    ray.get(play())
    for number in tqdm(range(rounds), unit="round", mininterval=0.5):
        playing = play()  # the actors play their next round while the learner trains
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - number / rounds)
        target.load_state_dict(online.state_dict())
        for _ in range(UPDATES_PER_ROUND):
            batch = buffer.sample(BATCH_SIZE, beta=0.4 + 0.6 * number / rounds)
            errors = td_errors(batch, online, target)
            buffer.update_priorities(batch.ids, errors)
            optimizer.zero_grad()
            (batch.weights * errors**2).mean().backward()
            optimizer.step()
        ray.get(playing)
    return online


def main(argv: Sequence[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    with ShardedReplayBuffer(
        100_000,
        shards=2,
        prefetch=2,
        sampler=Prioritized(),
        n_step=8,
        gamma=GAMMA,
        device="cpu",
        seed=args.seed,
    ) as buffer:
        result = evaluate(train(buffer, args.actors, args.rounds, args.seed))
        stats = buffer.stats()
    print(f"Return over 10 test episodes: {result:.0f} of 500 (random play gets about 22)")
    print(f"{stats['added']:,} steps were added and {stats['sampled']:,} sampled")
    return result


if __name__ == "__main__":
    main()
