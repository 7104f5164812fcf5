"""Whole DQN and SAC training on the CPU with each buffer, to show what share of a run replay is."""

import argparse
import copy
import random
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from support import play, report, workloads
from support.feeds import Feed, Step
from support.harness import Contender, Fed, contest, isolated, spread
from support.libraries import GAMMA, MODULES, Task, library_of

STEPS_PER_TIMING = 4
PEERS = ["cpprb", "Tianshou", "TorchRL", "Stable-Baselines3"]


class Replay:
    """A full buffer that takes an environment's steps and gives tensors, and times all of that."""

    def __init__(self, setup: str, task: Task) -> None:
        self._adapter = workloads.filled(setup, task, feed := Feed(task.data))
        self._convert: Callable[[Any], Tensor] = torch.as_tensor
        if feed.images:
            self._convert = workloads.float_tensors(self._adapter)
        self.seconds = 0.0

    def add(self, step: Step) -> None:
        start = time.perf_counter()
        self._adapter.add(self._adapter.pack(step))
        self.seconds += time.perf_counter() - start

    def sample(self, size: int) -> tuple[Step, Tensor | float]:
        """The steps, and their weights."""
        start = time.perf_counter()
        b = self._adapter.sample(size)
        self._ids = b.ids
        reward, terminated = (torch.as_tensor(x).float().ravel() for x in (b.reward, b.terminated))
        action = torch.as_tensor(b.action).reshape(size, -1)
        steps = Step(self._convert(b.obs), action, reward, self._convert(b.next_obs), terminated)
        weights = torch.as_tensor(b.weights).float() if self._adapter.task.prioritized else 1.0
        self.seconds += time.perf_counter() - start
        return steps, weights

    def update(self, errors: Tensor) -> None:
        start = time.perf_counter()
        if self._adapter.task.prioritized:
            self._adapter.update(self._ids, errors.numpy())
        self.seconds += time.perf_counter() - start


def _stepper(env: gym.Env[Any, Any], replay: Replay, act: Callable[[Tensor], Any]) -> Any:
    obs = env.reset(seed=0)[0]

    def step() -> None:
        nonlocal obs
        with torch.no_grad():
            action = act(torch.as_tensor(obs))
        after, reward, terminated, truncated, _ = env.step(action)
        # Treating a time limit as a termination would hurt learning, but only speed matters here.
        replay.add(Step(obs, action, float(reward), after, bool(terminated or truncated)))
        obs = env.reset()[0] if terminated or truncated else after

    return step


def dqn(replay: Replay) -> Callable[[], None]:
    """The Nature network, and a batch of 32 for every four steps."""
    from atari import make_atari
    from pendulum_sac import descend

    online = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, stride=4), nn.ReLU(), nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(64 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, 6)),
    )
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), 1e-4, fused=True)

    def act(obs: Tensor) -> np.int64:
        explore = random.random() < 0.1
        return np.int64(random.randrange(6) if explore else online(obs[None] / 255).argmax().item())

    step = _stepper(make_atari(play.GAME), replay, act)

    def train() -> None:
        for _ in range(STEPS_PER_TIMING):
            step()
        batch, weights = replay.sample(32)
        with torch.no_grad():
            goal = batch.reward + GAMMA * (1 - batch.terminated) * target(batch.next_obs).amax(1)
        value = online(batch.obs).gather(1, batch.action).squeeze(1)
        losses = nn.functional.huber_loss(value, goal, reduction="none")
        descend(optimizer, (weights * losses).mean())
        replay.update((goal - value.detach()).abs())

    return train


def sac(replay: Replay) -> Callable[[], None]:
    """Two hidden layers of 256, and a batch of 256 for every step."""
    from pendulum_sac import MAX_TORQUE, TAU, TEMPERATURE, act, descend, values

    def mlp(inputs: int, outputs: int) -> nn.Module:
        hidden = nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(256, outputs))

    actor, critics = mlp(3, 2), nn.ModuleList([mlp(4, 1), mlp(4, 1)])
    targets = copy.deepcopy(critics)
    actor_optimizer = torch.optim.Adam(actor.parameters(), 3e-4, fused=True)
    critic_optimizer = torch.optim.Adam(critics.parameters(), 3e-4, fused=True)
    env = gym.wrappers.TransformAction(gym.make("Pendulum-v1"), lambda x: MAX_TORQUE * x, None)
    step = _stepper(env, replay, lambda obs: act(actor, obs)[0].numpy())

    def train() -> None:
        for _ in range(STEPS_PER_TIMING):
            step()
            (obs, taken, reward, next_obs, terminated), _weights = replay.sample(256)
            with torch.no_grad():
                action, log_prob = act(actor, next_obs)
                soft_value = values(targets, next_obs, action).amin(0) - TEMPERATURE * log_prob
                goal = reward + GAMMA * (1 - terminated) * soft_value
            descend(critic_optimizer, (values(critics, obs, taken) - goal).square().mean())
            action, log_prob = act(actor, obs)
            loss = TEMPERATURE * log_prob - values(critics, obs, action).amin(0)
            descend(actor_optimizer, loss.mean())
            for slow, fast in zip(targets.parameters(), critics.parameters(), strict=True):
                slow.detach().lerp_(fast.detach(), TAU)

    return train


# Each part's title, task and set-ups. Stable-Baselines3 has no priorities, and runs without.
PARTS = {
    "dqn": (
        f"Prioritized DQN on {play.GAME}",
        Task("Atari", 20_000, prioritized=True),
        [
            *("goreplay, float32", "goreplay, float32, one thread", "goreplay, float32, compress"),
            *("cpprb", "cpprb, stack_compress", "Tianshou", "Tianshou, stack_num", *PEERS[2:]),
        ],
    ),
    "sac": ("SAC on Pendulum", Task("3 floats", 100_000), ["goreplay, tensors", *PEERS]),
}


def prepare(part: str, setup: str, capacity: int) -> Contender:
    random.seed(0)
    torch.manual_seed(0)
    task = PARTS[part][1]
    prioritized = task.prioritized and library_of(setup) != "Stable-Baselines3"
    replay = Replay(setup, task._replace(capacity=capacity, prioritized=prioritized))
    train, timings = {"dqn": dqn, "sac": sac}[part](replay), []

    def timed(_: None) -> None:
        replay.seconds, start = 0.0, time.perf_counter()
        train()
        timings.append((replay.seconds, time.perf_counter() - start))

    def facts() -> dict[str, float]:
        replaying, whole = map(sum, zip(*timings, strict=True))
        return {"share": replaying / whole}

    for _ in range(5):  # the first calls compile and allocate
        train()
    return Contender({"train": Fed(lambda: None, timed, STEPS_PER_TIMING)}, facts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--libraries", choices=MODULES.values(), nargs="+")
    parser.add_argument("--quick", action="store_true", help="small and short: only a smoke test")
    args = parser.parse_args()
    isolated(play.record)
    for part in args.only:
        title, task, every = PARTS[part]
        wanted = ["goreplay", *(args.libraries or MODULES.values())]
        setups = [x for x in every if MODULES[library_of(x)] in wanted]
        capacity, rounds = (task.capacity // 10, 2) if args.quick else (task.capacity, 21)
        results = contest(prepare, [(part, x, capacity) for x in setups], rounds, seconds=0.4)
        headings = "set-up", "steps a second (quartiles)", "replay, µs a step", "replay's share"
        report.table(f"{title}, {capacity:,} steps stored", *headings)
        for setup, (times, _, facts) in zip(setups, results, strict=True):
            note = " (uniform)" if task.prioritized and setup == "Stable-Baselines3" else ""
            speed, share = spread([1e6 / x for x in times["train"]]), facts["share"]
            replaying = f"{share * median(times['train']):,.0f}"
            report.row([setup + note, speed, replaying, f"{share:.1%}"])


if __name__ == "__main__":
    main()
