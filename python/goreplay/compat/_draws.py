"""Draws from Python's `random` module: the very ones that the originals make, but sooner."""

import functools
import itertools
import random
from collections.abc import Callable

import numpy as np

from .._base.types import Array
from .._native._bridge import call
from .._native.handle import Engine

_STANDARD_SAMPLE = random.sample


def uniforms(count: int) -> Array:
    """`count` calls of `random.random`."""
    calls = itertools.starmap(random.random, itertools.repeat((), count))
    return np.fromiter(calls, np.float64, count)


def distinct(engine: Engine, population: int, count: int) -> Array:
    """`random.sample(range(population), count)`. The caller holds the engine's lock."""
    # random.sample changes its method in populations up to about 12 times the count.
    large = population > 12 * count + 21 and count >= 16
    if large and random.sample is _STANDARD_SAMPLE and _go_agrees(engine):
        return _pick(engine, random.getrandbits, population, count)
    return np.array(random.sample(range(population), count), np.int64)


def _pick(engine: Engine, getrandbits: Callable[[int], int], population: int, count: int) -> Array:
    """Each pick takes at least one word, so asking for one a pick never draws too many."""
    picks, have, pick, root = np.empty(count, np.int64), 0, engine.go.Pick, engine.root
    while have < count:
        words = getrandbits(32 * (count - have)).to_bytes(4 * (count - have), "little")
        have = call(pick, [words, picks], root, population, have)
    return picks


_agreement: list[bool] = []


def _go_agrees(engine: Engine) -> bool:
    """Python does not promise to keep its method of sampling, so try it once."""
    if not _agreement:
        ours, theirs = random.Random(0), random.Random(0)
        pick = functools.partial(_pick, engine, ours.getrandbits)
        cases = [(12 * count + 22, count) for count in (16, 22, 86, 342)]
        same = all(pick(n, count).tolist() == theirs.sample(range(n), count) for n, count in cases)
        _agreement.append(same and ours.getstate() == theirs.getstate())
    return _agreement[0]
