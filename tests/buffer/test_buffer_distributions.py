"""Chi-square tests that hold each sampler to its distribution."""

import itertools
from collections import Counter

import numpy as np
import pytest

from goreplay import Hindsight, Prioritized, ReplayBuffer, Uniform
from support.buffer_model import add_chain

chisquare = pytest.importorskip("scipy.stats").chisquare

LEVEL = 1e-4
SIZE = 70  # more than one node of the tree holds
ERRORS = np.random.default_rng(0).uniform(0.1, 4, SIZE) * np.resize([1, -1], SIZE)
SAMPLERS = [
    Uniform(),
    Uniform(replace=False),
    Prioritized(),
    Prioritized(stratified=False),
    Prioritized(alpha=0),
    Prioritized(alpha=1, eps=0.5, normalize="buffer", stratified=False),
    Prioritized(alpha=2, floor=1.5),
]


def filled(sampler, state="wrapped"):
    buffer = ReplayBuffer(SIZE if state == "wrapped" else 5 * SIZE, sampler=sampler, seed=1)
    add_chain(buffer, range(24), terminated=True, error=100)
    if state == "cleared":
        buffer.clear()
    for episode in range(SIZE // 7):
        add_chain(buffer, range(8), terminated=True, stream=episode % 3)
    buffer.update_priorities(buffer.ids(), ERRORS)
    return buffer


def p_value(buffer, ids, sampler):
    masses = np.ones(SIZE)
    if isinstance(sampler, Prioritized):
        masses = np.maximum(abs(ERRORS) + sampler.eps, sampler.floor) ** sampler.alpha
    counts = np.bincount(np.ravel(ids) - buffer.ids()[0], minlength=SIZE)
    return chisquare(counts, masses / masses.sum() * counts.sum()).pvalue


def draw_steps(buffer):
    return np.array([buffer.sample(32).ids for _ in range(1000)])


def draw_sequences(buffer):
    return np.array([buffer.sample_sequences(32, 3, burn_in=2).ids[:, 2] for _ in range(1000)])


@pytest.mark.parametrize("draw", [draw_steps, draw_sequences])
@pytest.mark.parametrize("state", ["wrapped", "cleared"])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_a_batch_and_its_slices_follow_the_distribution(sampler, state, draw):
    buffer = filled(sampler, state)
    ids = draw(buffer)
    for part in (ids, ids[:, :4], ids[:, 12:20], ids[:, -4:]):
        assert p_value(buffer, part, sampler) > LEVEL


@pytest.mark.parametrize("draw", [draw_steps, draw_sequences])
@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("alpha", [0.45, 0.75])
def test_the_check_rejects_a_wrong_alpha(alpha, stratified, draw):
    buffer = filled(Prioritized(alpha=alpha, stratified=stratified))
    assert p_value(buffer, draw(buffer), Prioritized(alpha=0.6)) < LEVEL


def test_the_check_rejects_slices_of_an_unshuffled_batch():
    buffer = filled(Prioritized())
    assert p_value(buffer, np.sort(draw_steps(buffer))[:, :4], Prioritized()) < LEVEL


@pytest.mark.parametrize(
    ("sampler", "outcomes"),
    [
        (Uniform(), list(itertools.product(range(4), repeat=3))),
        (Prioritized(stratified=False), list(itertools.product(range(4), repeat=3))),
        (Uniform(replace=False), list(itertools.permutations(range(5), 3))),
        (Prioritized(), list(itertools.permutations(range(4)))),
    ],
)
def test_whole_batches_of_equal_steps_are_equally_likely(sampler, outcomes):
    buffer = ReplayBuffer(9, sampler=sampler, seed=2)
    add_chain(buffer, range(np.max(outcomes) + 2))
    counts = Counter(tuple(buffer.sample(len(outcomes[0])).ids.tolist()) for _ in range(3000))
    assert set(counts) == set(outcomes)
    assert chisquare(list(counts.values())).pvalue > LEVEL


def test_a_step_of_priority_zero_is_never_drawn():
    buffer = ReplayBuffer(500, sampler=Prioritized(eps=0), seed=0)
    ids = np.array(add_chain(buffer, range(301)))
    buffer.update_priorities(ids, ids % 100 == 50)
    assert set(buffer.sample(10_000).ids.tolist()) == {50, 150, 250}


def fits(found, chances):
    """Whether the outcomes that were found follow these relative chances."""
    counts, total = Counter(found), sum(chances.values())
    expected = [chance / total * counts.total() for chance in chances.values()]
    return (
        counts.keys() == chances.keys()
        and chisquare([*map(counts.get, chances)], expected).pvalue > LEVEL
    )


@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_full_sequences_follow_the_distribution_among_themselves(sampler):
    buffer = filled(sampler)
    batches = buffer.sample_sequences(16, 3, burn_in=2, full=True, batches=1500)
    ids, masses = buffer.ids(), buffer.priorities(buffer.ids())
    chances = {step: masses[at] for at, step in enumerate(ids) if 2 <= at % 7 <= 4}
    assert batches.valid.all()
    for part in (batches.ids[..., 2], batches.ids[:, :3, 2]):
        assert fits(part.ravel(), chances)
    assert not fits(
        batches.ids[..., 2].ravel(), {x: y * (1 + x % 2 / 5) for x, y in chances.items()}
    )


@pytest.mark.parametrize("sampler", [Uniform(), Prioritized()], ids=repr)
def test_each_choice_of_episodes_is_as_likely_whatever_their_lengths_and_priorities(sampler):
    buffer = ReplayBuffer(50, sampler=sampler, seed=3)
    firsts = [
        add_chain(buffer, range(n + 1), truncated=True, error=n)[0] for n in (9, 1, 2, 30, 5, 7)
    ]
    add_chain(buffer, range(3))
    found = [tuple(buffer.sample_episodes(2).ids[:, 0]) for _ in range(3000)]
    assert fits(found, dict.fromkeys(itertools.permutations(firsts[1:], 2), 1))


def test_each_order_of_an_epoch_is_as_likely():
    buffer = ReplayBuffer(4, seed=4)
    add_chain(buffer, range(5))
    found = [tuple(next(buffer.epoch(4)).ids) for _ in range(2000)]
    assert fits(found, dict.fromkeys(itertools.permutations(range(4)), 1))


@pytest.mark.parametrize("sampler", [Uniform(), Prioritized(alpha=1, stratified=False)], ids=repr)
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_hindsight_goals_follow_their_strategy_in_every_slice(strategy, sampler):
    buffer, ratio = ReplayBuffer(12, sampler=sampler, seed=5), 0.7
    for at in range(15):  # two streams take turns, and each step achieves its id
        obs, after = ({"achieved_goal": x, "desired_goal": -1} for x in (at - 2, at))
        buffer.add(obs, 0, 0, after, at == 8, stream=at % 2, error=1 + at % 3)
    chances = {}
    for episode in ([4, 6, 8], [10, 12, 14], [3, 5, 7, 9, 11, 13]):
        for at, (step, mass) in enumerate(zip(episode, buffer.priorities(episode), strict=True)):
            goals = {"future": episode[at:], "final": episode[-1:], "episode": episode}[strategy]
            chances |= {(step, goal): mass * ratio / len(goals) for goal in goals}
            chances[step, -1] = mass * (1 - ratio)
    hindsight = Hindsight(lambda achieved, *_: achieved, strategy=strategy, ratio=ratio)
    batches = buffer.sample(4, batches=20_000, hindsight=hindsight)
    pairs = np.stack([batches.ids, batches.obs["desired_goal"]], -1)
    for part in (pairs.reshape(-1, 2), pairs[:, 0], pairs[:, -1]):
        assert fits(map(tuple, part.tolist()), chances)
