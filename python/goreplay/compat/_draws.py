"""Faster ways to make exactly the draws that the originals make from Python's `random`."""

import itertools
import random

import numpy as np

from .._base.types import Array
from .._native.draws import distinct_from_global


def uniforms(count: int) -> Array:
    """The results of `count` calls of `random.random`, as an array."""
    calls = itertools.starmap(random.random, itertools.repeat((), count))
    return np.fromiter(calls, np.float64, count)


def distinct(population: int, count: int) -> Array:
    """The result of `random.sample(range(population), count)`, as an array."""
    return np.frombuffer(distinct_from_global(population, count), np.int64)
