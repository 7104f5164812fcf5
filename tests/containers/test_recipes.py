"""The recipes in docs/containers.md keep what they say they keep."""

import random

import numpy as np
import pytest

from support import manual


def recipe(name):
    return manual.names_after(f"class {name}:")[name]


def chi_square(counts):
    return (np.square(counts - counts.mean()) / counts.mean()).sum()


def test_a_reservoir_holds_each_step_equally_often():
    random.seed(0)
    reservoir, kept = recipe("Reservoir"), []
    for _ in range(400):
        memory = reservoir(2)
        for step in range(6):
            memory.add((np.full(3, step), step))
        assert len(memory.steps) == 2
        kept += [step for _, step in memory.steps]
    assert chi_square(np.bincount(kept, minlength=6)) < 15  # 1% for 5 degrees of freedom


def test_the_best_episodes_stay_and_their_steps_are_drawn_evenly():
    np.random.seed(0)
    memory, returns = recipe("BestEpisodes")(4, 5), np.random.permutation(30) - 40
    for number, episode_return in enumerate(returns):
        length = 1 + episode_return % 5
        memory.add([(np.full(3, number), t) for t in range(length)], episode_return)
        assert set(memory.sample(50)[0][:, 0]) <= set(np.argsort(returns[: number + 1])[-4:])
    episodes, times = memory.sample(3000)
    steps, counts = np.unique([returns[episodes[:, 0]], times], axis=1, return_counts=True)
    assert steps.T.tolist() == [[x, t] for x in range(-14, -10) for t in range(1 + x % 5)]
    assert chi_square(counts) < 27.7  # 1% for 13 degrees of freedom
    with pytest.raises(AssertionError):
        memory.add([(np.zeros(3), 0)] * 6, 0)
