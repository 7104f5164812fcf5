"""How time and memory grow when one dimension of a full buffer is ten times its usual size."""

import argparse
import itertools
import time
from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from goreplay import Prioritized, ReplayBuffer
from support import report
from support.harness import ROOT, isolated, ratio

PLACES: dict[str, dict[str, Any]] = {
    "memory": {},
    "shared": {"shared": True},
    "disk": {"directory": ROOT / ".cache"},
}
ROUNDS, CALLS = 15, 20


class Case(NamedTuple):
    capacity: int = 2000
    leaves: int = 1
    shape: tuple[int, ...] = (64,)  # of each leaf's floats
    history_length: int | None = None
    n_step: int = 1
    length: int = 0
    batch: int = 32
    stream_for_each_step: bool = False


# The usual case, the one with ten times as much, and how much larger that makes the job of an add,
# of a sample, and of storing a step.
DIMENSIONS = {
    "frames a step, 32 to 320": (
        Case(shape=(32, 16)),
        Case(shape=(32, 16), leaves=10),
        (10, 10, 10),
    ),
    "leaves, 8 to 80": (Case(leaves=8, shape=(9,)), Case(leaves=80, shape=(9,)), (10, 10, 10)),
    "streams, up to 2²⁰": (
        Case(2**20 // 10, shape=(9,), stream_for_each_step=True),
        Case(2**20 - 1, shape=(9,), stream_for_each_step=True),
        (1, 1, 1),
    ),
    "`history_length`, 4 to 40": (Case(history_length=4), Case(history_length=40), (10, 10, 10)),
    "`n_step`, 3 to 30": (Case(n_step=3), Case(n_step=30), (1, 10, 1)),
    "sequence length, 16 to 160": (Case(length=16), Case(length=160), (1, 10, 1)),
    "batch, 256 to 2,560": (Case(batch=256), Case(batch=2560), (1, 10, 1)),
    "capacity, up to 1,000,000": (Case(100_000), Case(1_000_000), (1, 1, 1)),
}


class Subject:
    """A buffer that has been filled and has wrapped. No observation comes twice."""

    def __init__(self, case: Case, place: str) -> None:
        self._case, self._random, self._streams = case, np.random.default_rng(0), itertools.count()
        self._last = self._noise(1)
        self.buffer = ReplayBuffer(
            case.capacity,
            sampler=Prioritized(),
            n_step=case.n_step,
            history_length=case.history_length,
            seed=0,
            **PLACES[place],
        )
        rows = case.capacity // 20
        add = self.buffer.add_vector if case.stream_for_each_step else self.buffer.extend
        for _ in range(20):
            # Rows take the streams from their call's number on, so calls are that many apart.
            first = next(self._streams) * rows if case.stream_for_each_step else 0
            add(*self._columns(rows), stream=first)
        self._streams = itertools.count(20 * rows)
        for _ in range(2):
            self.time_adds()

    def _noise(self, count: int) -> Any:
        return self._random.random((self._case.leaves, count, *self._case.shape), np.float32)

    def _columns(self, count: int) -> tuple[Any, ...]:
        ends = np.full(count, self._case.stream_for_each_step)
        seen = np.concatenate([self._last, self._noise(count)], axis=1)
        self._last = seen[:, -1:]
        obs, next_obs = (dict(enumerate(x)) for x in (seen[:, :-1], seen[:, 1:]))
        return obs, np.zeros(count), np.ones(count), next_obs, ends

    def _steps(self) -> Iterator[tuple[tuple[Any, ...], int]]:
        obs, _, _, next_obs, ends = self._columns(CALLS)
        for at in range(CALLS):
            before, after = ({key: x[at] for key, x in side.items()} for side in (obs, next_obs))
            yield (before, 0.0, 1.0, after, ends[at]), next(self._streams) if ends[at] else 0

    def time_adds(self) -> float:
        steps = list(self._steps())
        start = time.perf_counter()
        ids = [self.buffer.add(*step, stream=stream) for step, stream in steps]
        seconds = time.perf_counter() - start
        newest = self.buffer.get(ids[-1:]).next_obs[0].ravel()
        assert np.array_equal(newest[-9:], self._last[0].ravel()[-9:])
        return seconds / CALLS * 1e6

    def time_samples(self) -> float:
        case, start = self._case, time.perf_counter()
        for _ in range(CALLS):
            if case.length:
                self.buffer.sample_sequences(case.batch, case.length)
            else:
                self.buffer.sample(case.batch)
        return (time.perf_counter() - start) / CALLS * 1e6


def growth(dimension: str, place: str) -> list[str]:
    """Cells for an add, a sample and a step's bytes: the usual figure, and its growth."""
    subjects = [Subject(case, place) for case in DIMENSIONS[dimension][:2]]
    cells = []
    for measure in (Subject.time_adds, Subject.time_samples):
        usual, large = zip(*([measure(x) for x in subjects] for _ in range(ROUNDS)), strict=True)
        cells.append(f"{ratio(large, usual):.1f}x of {median(usual):,.0f} µs")
    few, many = (x.buffer.stats()["bytes_per_step"] for x in subjects)
    return [*cells, f"{many / few:.1f}x of {few:,.0f}"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    headings = "dimension", "the job grows", "place", "add", "sample", "bytes a step"
    report.table("Ten times the usual size", *headings)
    for (dimension, (*_, job)), place in itertools.product(DIMENSIONS.items(), PLACES):
        jobs = ", ".join(f"{x}x" for x in job)
        report.row([dimension, jobs, place, *isolated(growth, dimension, place)])


if __name__ == "__main__":
    main()
