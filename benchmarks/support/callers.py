"""Uses a replay memory as real projects use the originals, the classes that goreplay replaces.

Each public function measures one side, "original" or "goreplay", and runs in a process of its own.
"""

import gc
import importlib
import itertools
import os
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from . import play
from .harness import ROOT, Steps, resident_bytes

REFERENCE = Path(os.environ.get("GOREPLAY_ORIGINALS") or ROOT.parent / "shared" / "reference")


def originals() -> Any:
    """The package that holds the original classes and their trees."""
    sys.path.insert(0, str(REFERENCE.parent))
    return importlib.import_module(REFERENCE.name)


def _load(side: str, name: str) -> Any:
    random.seed(0)
    np.random.seed(0)
    if side == "goreplay":
        return importlib.import_module(f"goreplay.compat.{name}")
    return originals().load(name)


def _make(module: Any, kind: str, capacity: int) -> Any:
    if kind in ("plain", "low_footprint"):
        return module.ReplayMemory(capacity, kind == "low_footprint")
    name = "PrioritizedReplayBuffer" + ("_slow" if kind == "slow" else "")
    return getattr(module, name)(capacity, 1e8, 0)


def _episodes(data: str) -> list[play.Episode]:
    if data == "CartPole":
        return play.cartpole_episodes()
    if data == "Atari":
        return play.atari_games()
    return [game.copy() for game in itertools.islice(play.endless_games(), len(play.atari_games()))]


def _push(memory: Any, episode: play.Episode, ahead: int = 1, divisor: int = 1) -> int:
    """Push an episode, each state as a tensor of its own, and return the number of steps."""
    states = play.stacks(episode) if episode.ndim == 3 else episode

    def tensor(at: int) -> torch.Tensor:
        return torch.from_numpy(states[at : at + 1].copy()).float().div_(divisor)

    steps = len(states) - 1
    for at in range(steps):
        next_state = tensor(at + ahead) if at + ahead < steps else None
        memory.push(tensor(at), torch.tensor([[at % 2]]), next_state, torch.tensor([1.0]))
    return steps


def _marginal_bytes(episodes: list[play.Episode], add: Callable[[play.Episode], int]) -> float:
    """The resident bytes of one more step. Early episodes pay one-off costs, and are left out."""
    warm_up = len(episodes) // 6
    sum(map(add, episodes[:warm_up]))
    before = resident_bytes()
    steps = sum(map(add, episodes[warm_up:]))
    return (resident_bytes() - before) / steps


def step_bytes(side: str, kind: str, data: str, ahead: int, divisor: int) -> float:
    episodes = _episodes(data)
    if kind == "slow" and data == "CartPole":
        episodes = episodes[: len(episodes) // 3]  # the original's push reads every priority
    memory = _make(_load(side, "replay_memory"), kind, sum(map(len, episodes)))
    return _marginal_bytes(episodes, lambda episode: _push(memory, episode, ahead, divisor))


def folded_step_bytes(side: str) -> float:
    """The bytes a step of `utils_memory`, which holds obs and next_obs as one stack of five frames.

    The original allocates all its memory when it is made, so that is divided by its capacity.
    """
    episodes, module = _episodes("distinct"), _load(side, "utils_memory")
    capacity, before = sum(map(len, episodes)), resident_bytes()
    memory = module.Prioritized_ReplayMemory(5, capacity, 0.6, "cpu")
    if side == "original":
        return (resident_bytes() - before) / capacity

    def add(game: play.Episode) -> int:
        for folded in play.stacks(game, 5)[1:]:
            memory.push(torch.from_numpy(folded[None].copy()), 0, 0, False)
        return len(game) - 1

    return _marginal_bytes(episodes, add)


class _BareMemory:
    """Does only what a memory that copies must: it reads some rows and makes a tensor of each.

    It checks nothing, draws with NumPy, reuses its outputs, and turns garbage collection off.
    """

    def __init__(self, data: str, capacity: int, batch_size: int) -> None:
        states = (play.stacks(x) if x.ndim == 3 else x for x in _episodes(data))
        rows = itertools.islice(itertools.chain.from_iterable(states), capacity + 1)
        seen = torch.from_numpy(np.stack([*rows]))
        actions = torch.ones(capacity, 1, dtype=torch.int64)
        self._columns = seen[:-1], actions, seen[1:], torch.ones(capacity)
        self._outputs = [x[:batch_size].clone() for x in self._columns]
        self._floats = [x.float() if x.dtype is torch.uint8 else None for x in self._outputs]
        gc.disable()

    def sample(self, size: int) -> list[tuple[Any, ...]]:
        rows, columns = torch.from_numpy(np.random.randint(len(self._columns[0]), size=size)), []
        for column, output, floats in zip(self._columns, self._outputs, self._floats, strict=True):
            torch.index_select(column, 0, rows, out=output)
            joined = output if floats is None else floats.copy_(output)
            columns.append(joined.unsafe_split_with_sizes((1,) * size))
        return list(zip(*columns, strict=True))


def sampling(side: str, kind: str, data: str) -> Steps:
    """Steps that sample, join the tensors and update priorities, by `sample` or `sample_batch`.

    For a plain memory, the side may also be "bare".
    """
    batch_size, capacity = (128, 100_000) if data == "CartPole" else (32, 20_000)
    module = _load(side, "replay_memory")
    if side == "bare":
        memory: Any = _BareMemory(data, capacity, batch_size)
    else:
        memory, pushed = _make(module, kind, capacity), 0
        for episode in _episodes(data):
            if pushed < capacity:
                pushed += _push(memory, episode)
    errors = itertools.cycle(np.random.rand(64, batch_size).astype(np.float32))

    def learn(sample: Callable[[int], Any], join: Callable[[Any], object]) -> None:
        if kind != "prioritized":
            join(sample(batch_size))
            return
        steps, indices, _ = sample(batch_size)
        join(steps)
        memory.update_priority_on_tree(indices, next(errors))

    def cat(transitions: Any) -> object:
        batch = module.Transition(*zip(*transitions, strict=True))
        next_states = [state for state in batch.next_state if state is not None]
        return list(map(torch.cat, (batch.state, batch.action, next_states, batch.reward)))

    calls: Steps = {"sample": lambda: learn(memory.sample, cat)}
    if side == "goreplay":
        calls["sample_batch"] = lambda: learn(memory.sample_batch, id)
    return calls


def training_loop(side: str, name: str) -> Steps:
    """Four adds, a sample and an update, on a full memory of the size that its callers use."""
    capacity, steps, add, learn = LOOPS[name](_load(side, name))
    for step in itertools.islice(steps, capacity):
        add(*step)
    # These are made before the timing. There are more than a run uses, because goreplay would
    # not have to store a frame that came again.
    upcoming = itertools.cycle(list(itertools.islice(steps, 60_000)))

    def loop() -> None:
        for _ in range(4):
            add(*next(upcoming))
        learn()

    return {"loop": loop}


Loop = tuple[int, Iterator[tuple[Any, ...]], Callable[..., None], Callable[[], object]]


def _cartpole_steps() -> Iterator[tuple[Any, Any, bool]]:
    for episode in itertools.cycle(play.cartpole_episodes()):
        for at in range(len(episode) - 1):
            yield episode[at].copy(), episode[at + 1].copy(), at == len(episode) - 2


def _td_memory(module: Any) -> Loop:
    memory, tensor = module.ReplayMemory(200), torch.from_numpy
    steps = (
        (tensor(state[None]), np.int64(1), 1.0, done, tensor(after[None]), random.random())
        for state, after, done in _cartpole_steps()
    )

    def learn() -> None:
        indices, tds, _ = memory.get_memory(32)
        for row in range(32):
            tds[row] = random.random()
        memory.update_memory(indices, tds)

    return 200, steps, memory.add_memory, learn


def _prioritized_memory(module: Any) -> Loop:
    args = SimpleNamespace(
        gamma=0.99, priority_weight=0.4, priority_exponent=0.6, absolute_error_upper=1.0
    )
    memory = module.PrioritizedReplayMemory(args, 1_000_000)
    steps = ((state, 1, 1.0, after, done) for state, after, done in _cartpole_steps())
    errors = itertools.cycle(np.random.rand(64, 64, 1).astype(np.float32))

    def learn() -> None:
        memory.update_priorities(memory.sample(64)[0], next(errors))

    return 1_000_000, steps, memory.append, learn


def _mxnet_memory(module: Any) -> Loop:
    memory = module.ReplayMemory(4, 1_000_000, 100, state_dim=(84, 84))
    steps = (
        (frame.copy(), 1, 0.0, at == len(game) - 1)
        for game in play.endless_games()
        for at, frame in enumerate(game)
    )
    return 1_000_000, steps, memory.append, lambda: memory.sample(32)


def _utils_memory(module: Any) -> Loop:
    memory = module.Prioritized_ReplayMemory(5, 100_000, 0.6, "cpu")
    steps = (
        (torch.from_numpy(folded[None].copy()), 1, 0, False)
        for game in play.endless_games()
        for folded in play.stacks(game, 5)[1:]
    )
    priorities = itertools.cycle(torch.rand(64, 32, 1, requires_grad=True) + 0.01)

    def learn() -> None:
        memory.update_priorities(memory.sample(32, 0.4)[5], next(priorities))

    return 100_000, steps, memory.push, learn


LOOPS = {
    "td_memory": _td_memory,
    "prioritized_memory": _prioritized_memory,
    "mxnet_memory": _mxnet_memory,
    "utils_memory": _utils_memory,
}
