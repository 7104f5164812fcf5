"""The bytes of other kinds of input: windows, text and ragged arrays."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from goreplay import Ragged, ReplayBuffer
from support import report
from support.harness import isolated, resident_bytes

STEPS, EPISODE = 200_000, 1000
# An episode's observations, each with the bytes of it that no earlier one had.
Episode = Iterator[tuple[Any, int]]


def _windows(rng: np.random.Generator, width: int, depth: int, flat: bool) -> Episode:
    new = rng.standard_normal((EPISODE + depth, width), np.float32)
    new[: depth - 1] = 0
    for t in range(EPISODE + 1):
        yield new[t : t + depth].ravel() if flat else new[t : t + depth], new[0].nbytes


def _clouds(rng: np.random.Generator) -> Episode:
    for points in rng.integers(10, 500, EPISODE + 1):
        yield (cloud := rng.random((points, 3), np.float32)), cloud.nbytes


def _prompts(rng: np.random.Generator) -> Episode:
    prompt = rng.bytes(250).hex()
    for _ in range(EPISODE + 1):
        yield prompt, 0


DATA: dict[str, tuple[Callable[[np.random.Generator], Episode], Any]] = {
    "a flat stack of 4 times 376 floats": (lambda rng: _windows(rng, 376, 4, True), None),
    "a stack of 64 times 17 floats": (lambda rng: _windows(rng, 17, 64, False), None),
    "10 to 500 points of 3 floats": (_clouds, Ragged((3,), np.float32)),
    "500 characters, new each episode": (_prompts, None),
}


def measure(name: str) -> tuple[float, float]:
    """The resident and the new bytes a step, after the buffer has been filled twice over."""
    play, space = DATA[name]
    rng, new = np.random.default_rng(0), 0
    ReplayBuffer(1).add(0, 0, 0, 0, False)  # loads Go's runtime before the measurement
    before, buffer = resident_bytes(), ReplayBuffer(STEPS, observation_space=space)
    for _ in range(2 * STEPS // EPISODE):
        for (obs, _), (next_obs, size) in itertools.pairwise(play(rng)):
            last, new = buffer.add(obs, 0, 0.0, next_obs, False), new + size
        buffer.end_episode()
    resident = resident_bytes() - before
    assert np.array_equal(buffer.get([last]).next_obs[0], next_obs)
    return resident / STEPS, new / (2 * STEPS)


def main() -> None:
    report.table("Bytes a step", "observation", "new", "resident")
    for name in DATA:
        resident, new = isolated(measure, name)
        report.row([name, f"{new:,.0f}", f"{resident:,.0f}"])


if __name__ == "__main__":
    main()
