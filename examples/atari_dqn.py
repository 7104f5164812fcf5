"""DQN on real Atari, for the `replay_memory.py` interface. `--module` picks the implementation.

    python examples/atari_dqn.py --memory prioritized
    python examples/atari_dqn.py --memory prioritized --module replay_memory   # your own copy

With the same seed, both print the same digest of their losses.
"""

import argparse
import hashlib
import importlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from atari import make_atari

BATCH_SIZE, GAMMA = 32, 0.99
LEARN_START, STEPS_PER_UPDATE, TARGET_PERIOD = 500, 4, 250
MEMORIES = ("plain", "low_footprint", "prioritized")


def make_network(actions: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(4, 16, 8, stride=4), nn.ReLU()),
        *(nn.Conv2d(16, 32, 4, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 9 * 9, 256), nn.ReLU(), nn.Linear(256, actions)),
    )


def as_state(obs: Any) -> torch.Tensor:
    return torch.from_numpy(obs).float().unsqueeze(0)


def td_errors(batch: Any, online: nn.Module, target: nn.Module) -> torch.Tensor:
    """`batch` is one Transition whose fields are tuples."""
    values: torch.Tensor = online(torch.cat(batch.state) / 255).gather(1, torch.cat(batch.action))
    non_final = torch.tensor([state is not None for state in batch.next_state])
    next_states = torch.cat([state for state in batch.next_state if state is not None])
    next_values = torch.zeros(len(values))
    with torch.no_grad():
        next_values[non_final] = target(next_states / 255).amax(dim=1)
    return torch.cat(batch.reward) + GAMMA * next_values - values.squeeze(1)


def train(
    module: Any, kind: str, game: str, updates: int, capacity: int, seed: int
) -> Iterator[float]:
    """Yield the loss of each update."""
    random.seed(seed)
    torch.manual_seed(seed)
    env = make_atari(game)
    actions = int(env.action_space.n)  # type: ignore[attr-defined]
    online, target = make_network(actions), make_network(actions)
    optimizer = torch.optim.Adam(online.parameters(), lr=1e-4)
    if kind == "prioritized":
        memory = module.PrioritizedReplayBuffer(capacity, updates, 0)
    else:
        memory = module.ReplayMemory(capacity, low_footprint=kind == "low_footprint")

    state = as_state(env.reset(seed=seed)[0])
    for step in range(-LEARN_START, updates * STEPS_PER_UPDATE):
        if random.random() < max(0.05, 1 - 2 * step / (updates * STEPS_PER_UPDATE)):
            action = random.randrange(actions)
        else:
            with torch.no_grad():
                action = int(online(state / 255).argmax())
        obs, reward, terminated, truncated, _ = env.step(action)
        next_state = None if terminated or truncated else as_state(obs)
        clipped = torch.tensor([float(reward)]).sign()
        memory.push(state, torch.tensor([[action]]), next_state, clipped)
        state = as_state(env.reset()[0] if next_state is None else obs)
        if step < 0 or step % STEPS_PER_UPDATE:
            continue

        if step % (TARGET_PERIOD * STEPS_PER_UPDATE) == 0:
            target.load_state_dict(online.state_dict())
        if kind == "prioritized":
            transitions, indices, weights = memory.sample(BATCH_SIZE)
        else:
            transitions, weights = memory.sample(BATCH_SIZE), [1.0] * BATCH_SIZE
        errors = td_errors(module.Transition(*zip(*transitions, strict=True)), online, target)
        if kind == "prioritized":
            memory.update_priority_on_tree(indices, errors.detach().abs().numpy())
        losses = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        loss = (torch.tensor(weights) * losses).mean()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        yield loss.item()
    env.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--memory", choices=MEMORIES, default="prioritized")
    parser.add_argument("--module", default="goreplay", help="what to import the memory from")
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--updates", type=int, default=500)
    parser.add_argument("--capacity", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    sys.path.append("")  # so that --module finds a file in the working directory
    module = importlib.import_module(args.module)
    run = train(module, args.memory, args.game, args.updates, args.capacity, args.seed)
    losses = np.array(list(tqdm(run, total=args.updates, unit="update")))
    digest = hashlib.sha256(losses.tobytes()).hexdigest()[:16]
    print(f"mean loss {losses.mean():.6f}, digest of all {len(losses)} losses {digest}")


if __name__ == "__main__":
    main()
