"""The data that scenarios push. It depends only on the step's number, and differs for each step."""

import functools
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._base.types import Array

CAPACITIES = (1, 2, 3, 4, 5, 6, 7, 8, 11, 13, 16, 33)
BATCH_SIZES = (1, 2, 3, 4, 5, 8)
ERRORS = np.array([0.875, 0.125, 0.5, 0.25])  # TD errors for a full memory of four steps
_POOL = 1 << 16


@functools.cache
def _noise() -> Array:
    # NumPy promises never to change RandomState's numbers, so the recorded traces stay valid.
    return np.random.RandomState(0).random_sample(2 * _POOL)


def fractions(number: int, count: int) -> Array:
    """`count` float64s between 0 and 1, always the same ones for the same `number`."""
    start = number * 131 % _POOL
    return _noise()[start : start + count].copy()


def vector(step: int) -> Array:
    return np.asarray(fractions(step, 4) * 4 - 2, np.float32)


def frames(steps: Sequence[int]) -> Array:
    pixels: Array = np.stack([fractions(step, 84 * 84) for step in steps]) * 256
    return pixels.astype(np.uint8).reshape(-1, 84, 84)


def action(step: int) -> int:
    return step * 7 % 18


def reward(step: int) -> float:
    return float(fractions(step, 1)[0] * 6 - 3)


def priorities(rng: random.Random, count: int) -> Array:
    """Positive priorities, both below and above 1.0, since some classes clip there."""
    return (fractions(rng.randint(0, 999), count) + 0.01) * rng.choice([1, 3, 0.1, 50])


class Episodes(NamedTuple):
    """Divides the steps into episodes, whose lengths cycle through `lengths`."""

    lengths: tuple[int, ...]

    @classmethod
    def chosen(cls, rng: random.Random, lengths: Sequence[int]) -> "Episodes":
        return cls(tuple(rng.choice(lengths) for _ in range(3)))

    def around(self, step: int) -> range:
        """The steps of the episode that contains `step`."""
        start = step - step % sum(self.lengths)
        for length in self.lengths:
            if step < start + length:
                break
            start += length
        return range(start, start + length)

    def ends_at(self, step: int) -> bool:
        return step == self.around(step)[-1]

    def stack(self, step: int, depth: int) -> Array:
        """The last `depth` frames up to `step`, padded with the first frame of its episode."""
        first = self.around(step).start
        return frames([max(earlier, first) for earlier in range(step - depth + 1, step + 1)])

    def __str__(self) -> str:
        return f"episodes of {', '.join(map(str, self.lengths))} steps"


SHORT = (1, 2, 3, 4, 5, 9, 20)  # episode lengths
