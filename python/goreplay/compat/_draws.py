"""Faster ways to make exactly the draws that the originals make from Python's `random`."""

import functools
import itertools
import random

import numpy as np

from .._base.types import Array
from .._native.store import pick_distinct

_STANDARD_SAMPLE = random.sample


def uniforms(count: int) -> Array:
    """The results of `count` calls of `random.random`, as an array."""
    calls = itertools.starmap(random.random, itertools.repeat((), count))
    return np.fromiter(calls, np.float64, count)


def distinct(population: int, count: int) -> Array:
    """The result of `random.sample(range(population), count)`, as an array."""
    # random.sample has two algorithms. Go implements only the one that it uses when the population
    # is more than about 12 times the count.
    large = population > 12 * count + 21 and count >= 16
    if large and random.sample is _STANDARD_SAMPLE and _go_agrees():
        return pick_distinct(random.getrandbits, population, count)
    return np.array(random.sample(range(population), count), np.int64)


@functools.cache
def _go_agrees() -> bool:
    """Whether Go picks as this Python's `random.sample` does, whose algorithm may change."""
    ours, theirs = random.Random(0), random.Random(0)
    cases = [(12 * count + 22, count) for count in (16, 22, 86, 342)]
    same = all(
        pick_distinct(ours.getrandbits, n, count).tolist() == theirs.sample(range(n), count)
        for n, count in cases
    )
    return same and ours.getstate() == theirs.getstate()
