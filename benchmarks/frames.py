"""Bytes a step on Atari, with and without compression."""

import argparse
import itertools
from collections.abc import Iterator
from statistics import mean
from typing import Any

import numpy as np

from goreplay import Prioritized, ReplayBuffer
from support import play, report
from support.harness import isolated, resident_bytes

STEPS, ENVS = 1_000_000, 8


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
    argparse.ArgumentParser(description=__doc__).parse_args()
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
