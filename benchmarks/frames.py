"""Bytes a step on Atari: with and without compression, as floats, and in a program's own types."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import mean
from typing import Any

import numpy as np

from goreplay import Prioritized, ReplayBuffer, deque
from support import play, report
from support.harness import isolated, resident_bytes

STEPS, ENVS = 1_000_000, 8
KIND_STEPS = 200_000

# What a program may make of the stacks of all environments, of shape (ENVS, 4, 84, 84).
KINDS: dict[str, Callable[[Any], Any]] = {
    "bytes": lambda k: k,
    "bytes, channels last": lambda k: np.ascontiguousarray(np.moveaxis(k, 1, -1)),
    "bytes, with an axis of 1": lambda k: k[:, None],
    "`k / 255`": lambda k: k.astype(np.float32) / 255,
    "`(k - 128) / 128`": lambda k: (k.astype(np.float32) - 128) / 128,
    "`k / 127.5 - 1`, float64": lambda k: k / 127.5 - 1,
    "`(k - mean) / std`, float16": lambda k: ((np.arange(256) - 33.3) / 7.7).astype(np.float16)[k],
}


class LazyFrames:
    """A stack that keeps its frames apart, and joins them when it is first used."""

    def __init__(self, stack: Any) -> None:
        self.frames: Any = [frame[None].copy() for frame in stack]
        self.joined: Any = None

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if self.joined is None:
            self.frames, self.joined = None, np.concatenate(self.frames)
        return self.joined


@dataclass
class Step:
    obs: Any
    action: int
    reward: float
    next_obs: Any
    done: bool


def _lazy_step(obs: Any, action: int, reward: float, next_obs: Any, done: bool) -> Any:
    np.asarray(used := LazyFrames(obs))  # as the agent does to choose its action
    return used, action, reward, LazyFrames(next_obs), done


# What to name in `by_value`, and how to make one environment's step.
TYPES: dict[str, tuple[type, Callable[..., Any]]] = {
    "a list": (list, lambda *values: [*values]),
    "a dataclass": (Step, Step),
    "a tuple with `LazyFrames`": (LazyFrames, _lazy_step),
}


def _steps(games: Iterator[play.Episode]) -> Iterator[tuple[Any, Any, bool]]:
    """One environment's steps. All environments take their next game from the same `games`."""
    for game in games:
        stacks = play.stacks(game)
        for at in range(len(game) - 1):
            yield stacks[at], stacks[at + 1], at == len(game) - 2


def atari_bytes(game: str, compress: bool, laps: float) -> float:
    """Resident bytes a step, after adding `laps` times the capacity to test the reuse of space."""
    games = play.endless_games(game)
    envs = [_steps(games) for _ in range(ENVS)]
    vector = (map(np.array, zip(*steps, strict=True)) for steps in zip(*envs, strict=True))
    actions, rewards = np.zeros(ENVS, np.int64), np.zeros(ENVS, np.float32)
    ReplayBuffer(1).add(0, 0, 0, 0, False)  # loads Go's runtime before the measurement
    next(vector)  # loads the recording
    before = resident_bytes()
    buffer = ReplayBuffer(STEPS, sampler=Prioritized(), n_step=3, compress=compress, seed=0)
    for obs, next_obs, done in itertools.islice(vector, int(laps * STEPS / ENVS)):
        ids = buffer.add_vector(obs, actions, rewards, next_obs, done)
    size = resident_bytes() - before
    last = buffer.get(ids, n_step=1)
    assert np.array_equal(last.obs, obs)
    assert np.array_equal(last.next_obs, next_obs)
    assert len(buffer) == STEPS
    assert buffer.stats()["frames"] > STEPS
    return size / STEPS


def kind_bytes(kind: str, in_deque: bool) -> float:
    """Resident bytes for each environment's step. An item of the deque holds those of all."""
    games = play.endless_games()
    envs = [_steps(games) for _ in range(ENVS)]
    vector = (map(np.array, zip(*steps, strict=True)) for steps in zip(*envs, strict=True))
    buffer, items, zeros = ReplayBuffer(STEPS), deque[Any](), np.zeros(ENVS, np.float32)
    sizes = []
    for count in (KIND_STEPS // 4, KIND_STEPS):
        for *pair, done in itertools.islice(vector, count // ENVS):
            obs, next_obs = map(KINDS[kind], pair)
            if in_deque:
                items.append((obs, zeros, zeros, next_obs, done))
            else:
                ids = buffer.add_vector(obs, zeros, zeros, next_obs, done)
        sizes.append(resident_bytes())
    assert np.array_equal(items[-1][3] if in_deque else buffer.get(ids).next_obs, next_obs)
    return (sizes[1] - sizes[0]) / KIND_STEPS


def type_bytes(name: str) -> float:
    named, make = TYPES[name]
    steps, items, sizes = _steps(play.endless_games()), deque[Any](by_value=[named]), []
    for count in (KIND_STEPS // 4, KIND_STEPS):
        for obs, next_obs, done in itertools.islice(steps, count):
            items.append(make(obs.copy(), 0, 0.0, next_obs.copy(), done))
        sizes.append(resident_bytes())
    last = items[-1]
    assert np.array_equal(last.next_obs if named is Step else last[3], next_obs)
    return (sizes[1] - sizes[0]) / KIND_STEPS


def kinds() -> None:
    report.table("Resident bytes a step, by kind", "observation", "`ReplayBuffer`", "`deque`")
    for kind in KINDS:
        report.row([kind, *(f"{isolated(kind_bytes, kind, x):,.0f}" for x in (False, True))])
    for name in TYPES:
        report.row([f"{name}, in `by_value`", "", f"{isolated(type_bytes, name):,.0f}"])


def noise_bytes(compress: bool) -> float:
    buffer, rng = ReplayBuffer(STEPS, history_length=4, compress=compress), np.random.default_rng(0)
    frames = (rng.integers(256, size=(84, 84), dtype=np.uint8) for _ in itertools.count())
    steps, sizes = itertools.pairwise(frames), []
    for count in (10_000, 50_000):
        for obs, next_obs in itertools.islice(steps, count):
            buffer.add(obs, 0, 0.0, next_obs, False)
        sizes.append(resident_bytes())
    return (sizes[1] - sizes[0]) / 50_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", action="store_true", help="measure only the first table")
    only_kinds = parser.parse_args().kinds
    isolated(play.record_game, play.GAME)
    kinds()
    if only_kinds:
        return
    for game in play.GAMES:
        isolated(play.record_game, game)
    report.table("Resident bytes a step", "data", "`compress`", "bytes")
    size = isolated(atari_bytes, play.GAME, False, 1.05)
    report.row([play.GAME, "no", f"{size:,.0f}"])
    sizes = []
    for game in play.GAMES:
        sizes.append(isolated(atari_bytes, game, True, 1.5))
        report.row([game, "yes", f"{sizes[-1]:,.0f}"])
    report.row(["mean of the six", "yes", f"{mean(sizes):,.0f}"])
    raw, packed = (isolated(noise_bytes, compress) for compress in (False, True))
    report.row(["noise", "no; yes", f"{raw:,.0f}; {packed:,.0f}"])


if __name__ == "__main__":
    main()
