"""Draws from Python's `random` module: the very ones that the originals make, but faster."""

import functools
import itertools
import random

import numpy as np

from .._base.types import Array
from .._native.store import pick_distinct

_STANDARD_SAMPLE = random.sample


def uniforms(count: int) -> Array:
    """`count` calls of `random.random`."""
    calls = itertools.starmap(random.random, itertools.repeat((), count))
    return np.fromiter(calls, np.float64, count)


def distinct(population: int, count: int) -> Array:
    """`random.sample(range(population), count)`."""
    # Go has only the method that random.sample uses in a population over about 12 times the count.
    large = population > 12 * count + 21 and count >= 16
    if large and random.sample is _STANDARD_SAMPLE and _go_agrees():
        return pick_distinct(random.getrandbits, population, count)
    return np.array(random.sample(range(population), count), np.int64)


@functools.cache
def _go_agrees() -> bool:
    """Python does not promise to keep its method of sampling, so compare the two once."""
    ours, theirs = random.Random(0), random.Random(0)
    cases = [(12 * count + 22, count) for count in (16, 22, 86, 342)]
    same = all(
        pick_distinct(ours.getrandbits, n, count).tolist() == theirs.sample(range(n), count)
        for n, count in cases
    )
    return same and ours.getstate() == theirs.getstate()
