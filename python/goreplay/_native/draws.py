"""The draws of `random.sample`, made sooner than Python makes them."""

import array
import functools
import random
from typing import Any

from . import _bridge

_MOST = 2**32 - 2
_STANDARD_SAMPLE = random.sample
_GLOBAL: random.Random = random.getstate.__self__  # type: ignore[attr-defined]


def distinct(generator: random.Random, population: int, count: int) -> Any:
    """What `generator.sample(range(population), count)` gives, as a buffer of int64."""
    # A subclass may make its numbers in another way.
    is_usual = type(generator) is random.Random and type(count) is int
    if is_usual and 0 <= count <= population <= _MOST and _agrees():
        return _bridge.distinct(generator.getrandbits, population, count)
    return array.array("q", random.Random.sample(generator, range(population), count))


def distinct_from_global(population: int, count: int) -> Any:
    """The same for `random.sample`, which a program or its tests may have replaced."""
    if random.sample is _STANDARD_SAMPLE:
        return distinct(_GLOBAL, population, count)
    return array.array("q", random.sample(range(population), count))


@functools.cache
def _agrees() -> bool:
    """Whether the bridge picks as this Python does, whose two algorithms may change."""
    ours, theirs = random.Random(0), random.Random(0)
    limits = [(21, 5), (85, 6), (85, 21), (277, 22), (1045, 86)]  # of the first algorithm
    same = all(
        [*memoryview(_bridge.distinct(ours.getrandbits, n, count)).cast("q")]
        == theirs.sample(range(n), count)
        for limit, count in limits
        for n in (limit, limit + 1)
    )
    return same and ours.getstate() == theirs.getstate()
