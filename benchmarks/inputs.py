"""Other kinds of input: the bytes of windows, text and ragged arrays, and the time of tensors."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np

from goreplay import Ragged, ReplayBuffer
from support import report
from support.harness import Contender, Fed, contest, isolated, ratio, resident_bytes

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


SIZES = {
    "`add`, 17": (17,),
    "`add`, 376": (376,),
    "`add_vector`, 16 x 17": (16, 17),
    "`add_vector`, 256 x 40": (256, 40),
    "`add_vector`, 1,024 x 48": (1024, 48),
}


def _adding(make: Callable[[Any], Any], *shape: int) -> Fed:
    """Steps whose five values `make` has just made, with observations of this shape."""
    rng, rows, count = np.random.default_rng(0), shape[:-1], 50
    buffer, last = ReplayBuffer(STEPS), make(np.zeros(shape, np.float32))
    add = buffer.add_vector if rows else buffer.add

    def floats(*more: int) -> Any:
        return make(rng.random((*rows, *more), np.float32))

    def feed() -> list[tuple[Any, ...]]:
        nonlocal last
        seen = [last, *(floats(shape[-1]) for _ in range(count))]
        last = seen[-1]
        return [
            (obs, floats(6), floats(), next_obs, make(np.zeros(rows, bool)))
            for obs, next_obs in itertools.pairwise(seen)
        ]

    return Fed(feed, lambda steps: [add(*step) for step in steps], count)


def adding(as_tensors: bool) -> Contender:
    import torch

    make = torch.tensor if as_tensors else np.array
    return Contender({name: _adding(make, *shape) for name, shape in SIZES.items()})


def tensors() -> None:
    title = "Adding, in µs: with malloc pinned, and in brackets by default"
    report.table(title, "call", "arrays", "tensors", "tensors over arrays")
    arrays, others = contest(adding, [[False], [True]], 9, 9, seconds=0.04)
    runs = (arrays.pinned, others.pinned), (arrays.default, others.default)
    for name in SIZES:
        figures = [(median(a[name]), median(b[name]), ratio(b[name], a[name])) for a, b in runs]
        report.row([name, *(f"{a:.2f} ({b:.2f})" for a, b in zip(*figures, strict=True))])


def memory() -> None:
    report.table("Bytes a step", "observation", "new", "resident")
    for name in DATA:
        resident, new = isolated(measure, name)
        report.row([name, f"{new:,.0f}", f"{resident:,.0f}"])


def main() -> None:
    parts = {"memory": memory, "tensors": tensors}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
