"""Chi-square tests that hold each draw to its distribution, over shards that are far from equal.

A step's action is its name.
"""

import itertools
from collections import Counter

import numpy as np
import pytest

from goreplay import Hindsight, Prioritized, Uniform

chisquare = pytest.importorskip("scipy.stats").chisquare

LEVEL = 1e-4
UNEVEN = pytest.mark.filterwarnings("ignore:goreplay. shard 0 is overwriting")
# The stream of each episode of 7 steps. The shard with the fewest steps has the largest errors.
STREAMS = np.array([0] * 10 + [1, 2, 2, 2])
NAMES = np.arange(7 * len(STREAMS))
ERRORS = np.random.default_rng(0).uniform(0.1, 4, len(NAMES)) * (1 - NAMES % 2 * 2)
ERRORS *= np.array([1, 6, 0.3])[STREAMS[NAMES // 7]]
SAMPLERS = [
    Uniform(),
    Uniform(replace=False),
    Prioritized(),
    Prioritized(stratified=False),
    Prioritized(alpha=0),
    Prioritized(alpha=1, eps=0.5, normalize="buffer", stratified=False),
    Prioritized(alpha=2, floor=4),
]


def add(buffer, names, stream, ends=True, **options):
    names = np.asarray(names)
    last = ends & (names == names[-1])
    buffer.extend(names, names, names, names + 1, last, stream=stream, **options)


def filled(make, sampler, state="wrapped", **options):
    """It holds NAMES alone. If it is sharded, only the first shard has wrapped around."""
    room = 3 * 70 if make.kind == "sharded" else len(NAMES)
    buffer = make(room if state == "wrapped" else 5 * room, sampler=sampler, seed=1, **options)
    add(buffer, range(1000, 1023), 0, error=np.full(23, 100))
    if state == "cleared":
        buffer.clear()
    for names, stream in zip(NAMES.reshape(-1, 7), STREAMS, strict=True):
        add(buffer, names, stream)
    buffer.update_priorities(buffer.ids(), ERRORS[buffer.get(buffer.ids()).action])
    return buffer


def masses_of(sampler, errors=ERRORS):
    if isinstance(sampler, Uniform):
        return np.ones(len(errors))
    return np.maximum(abs(errors) + sampler.eps, sampler.floor) ** sampler.alpha


def fits(found, chances):
    """Whether the outcomes that were found follow these relative chances."""
    if isinstance(found, np.ndarray):
        found = found.ravel().tolist()
    chances = chances if isinstance(chances, dict) else dict(enumerate(chances))
    counts, total = Counter(found), sum(chances.values())
    expected = [chance / total * counts.total() for chance in chances.values()]
    return (
        counts.keys() <= chances.keys()
        and chisquare([counts[x] for x in chances], expected).pvalue > LEVEL
    )


def draw_steps(buffer):
    return buffer.sample(32, batches=1000, fields=["action"]).action


def draw_sequences(buffer):
    return buffer.sample_sequences(32, 2, burn_in=1, batches=1000, fields=["action"]).action[..., 1]


@pytest.mark.parametrize(("state", "draw"), [("wrapped", draw_steps), ("cleared", draw_sequences)])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_a_batch_and_its_slices_follow_the_distribution(make, sampler, state, draw):
    names = draw(filled(make, sampler, state))
    for part in (names, names[:, :4], names[:, 12:20], names[:, -4:]):
        assert fits(part, masses_of(sampler))


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("alpha", [0.5, 0.7])
def test_the_check_rejects_a_wrong_alpha(make, alpha, stratified):
    buffer = filled(make, Prioritized(alpha=alpha, stratified=stratified))
    assert not fits(draw_steps(buffer), masses_of(Prioritized(alpha=0.6)))


def test_the_check_rejects_slices_of_an_unshuffled_batch(make):
    names = np.sort(draw_steps(filled(make, Prioritized())))
    assert not fits(names[:, :4], masses_of(Prioritized()))


def test_strata_reach_over_all_steps(make):
    masses = masses_of(Prioritized())
    counts = np.bincount(filled(make, Prioritized()).sample(20_000).action)
    assert abs(counts - masses / masses.sum() * 20_000).max() < 2


@pytest.mark.parametrize("normalize", ["batch", "buffer"])
def test_a_learners_draws_and_weights_follow_its_own_updates(make, normalize):
    sampler = Prioritized(alpha=1, normalize=normalize, stratified=False)
    buffer, rng, errors = filled(make, sampler), np.random.default_rng(0), ERRORS.copy()
    names, expected = [], np.zeros(len(NAMES))
    for _ in range(150):
        batch, masses = buffer.sample(64, beta=0.7), masses_of(sampler, errors)
        least = masses.min() if normalize == "buffer" else masses[batch.action].min()
        np.testing.assert_allclose(batch.weights, (least / masses[batch.action]) ** 0.7, 1e-6)
        names.append(batch.action)
        expected += masses / masses.sum()
        errors[batch.action] = new = ERRORS[batch.action] * rng.uniform(0.2, 5, 64)
        assert buffer.update_priorities(batch.ids, new) == 64
    assert fits(np.array(names), expected)


def test_prefetched_batches_follow_the_distribution_and_differ(make):
    with filled(make, Prioritized(stratified=False)).prefetch(64, ahead=5) as batches:
        names = np.array([batch.action for batch in itertools.islice(batches, 150)])
    assert fits(names, masses_of(Prioritized()))
    assert len(np.unique(names, axis=0)) == 150


def uneven(make, count, **options):
    """The first step is alone in its stream."""
    buffer = make(30, seed=2, **options)
    add(buffer, [0], 1)
    add(buffer, range(1, count), 0)
    return buffer


@pytest.mark.parametrize(
    ("sampler", "outcomes"),
    [
        (Uniform(), list(itertools.product(range(4), repeat=3))),
        (Prioritized(stratified=False), list(itertools.product(range(4), repeat=3))),
        (Uniform(replace=False), list(itertools.permutations(range(5), 3))),
        (Prioritized(), list(itertools.permutations(range(4)))),
    ],
)
def test_whole_batches_of_equal_steps_are_equally_likely(make, sampler, outcomes):
    buffer = uneven(make, np.max(outcomes) + 1, sampler=sampler)
    found = buffer.sample(len(outcomes[0]), batches=3000).action.tolist()
    assert fits(map(tuple, found), dict.fromkeys(outcomes, 1))


def test_a_step_of_priority_zero_is_never_drawn(make):
    buffer = filled(make, Prioritized(eps=0))
    buffer.update_priorities(buffer.ids(), buffer.get(buffer.ids()).action % 45 == 5)
    assert set(buffer.sample(10_000).action.tolist()) == {5, 50, 95}


@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_full_sequences_follow_the_distribution_among_themselves(make, sampler):
    batches = filled(make, sampler).sample_sequences(16, 3, burn_in=2, full=True, batches=1500)
    chances = {x: mass for x, mass in enumerate(masses_of(sampler)) if 2 <= x % 7 <= 4}
    names = batches.action[..., 2]
    assert batches.valid.all()
    assert fits(names, chances)
    assert fits(names[:, :3], chances)
    assert not fits(names, {x: y * (1 + x % 2 / 5) for x, y in chances.items()})


@pytest.mark.parametrize("sampler", [Uniform(), Prioritized()], ids=repr)
def test_each_choice_of_episodes_is_as_likely_whatever_their_lengths_and_priorities(make, sampler):
    buffer, episodes = make(150, sampler=sampler, seed=3), [(1, 0), (2, 0), (30, 1), (5, 0)]
    for at, (length, stream) in enumerate(episodes):
        add(buffer, range(100 * at, 100 * at + length), stream, error=np.full(length, length))
    add(buffer, range(900, 903), 2, ends=False)
    found = [tuple(buffer.sample_episodes(2).action[:, 0] // 100) for _ in range(400)]
    assert fits(found, dict.fromkeys(itertools.permutations(range(4), 2), 1))


def test_each_order_of_an_epoch_is_as_likely(make):
    buffer = uneven(make, 4)
    found = [tuple(next(buffer.epoch(4)).action) for _ in range(500)]
    assert fits(found, dict.fromkeys(itertools.permutations(range(4)), 1))


@UNEVEN
@pytest.mark.parametrize("sampler", [Uniform(), Prioritized(alpha=1, stratified=False)], ids=repr)
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_hindsight_goals_follow_their_strategy_in_every_slice(make, strategy, sampler):
    buffer, ratio = make(18 if make.kind == "sharded" else 12, sampler=sampler, seed=5), 0.7
    for at in range(15):  # two streams take turns, and each step achieves its name
        obs, after = ({"achieved_goal": x, "desired_goal": -1} for x in (at - 2, at))
        buffer.add(obs, at, 0, after, at == 8, stream=at % 2, error=1 + at % 2 * 5 + at % 3)
    chances, masses = {}, masses_of(sampler, np.array([1 + x % 2 * 5 + x % 3 for x in range(15)]))
    for episode in ([4, 6, 8], [10, 12, 14], [3, 5, 7, 9, 11, 13]):
        for at, step in enumerate(episode):
            goals = {"future": episode[at:], "final": episode[-1:], "episode": episode}[strategy]
            chances |= {(step, goal): masses[step] * ratio / len(goals) for goal in goals}
            chances[step, -1] = masses[step] * (1 - ratio)
    hindsight = Hindsight(lambda achieved, *_: achieved, strategy=strategy, ratio=ratio)
    batches = buffer.sample(4, batches=6000, hindsight=hindsight)
    assert {*(batches.obs["desired_goal"] >= 0).sum(1)} == {2, 3}
    pairs = np.stack([batches.action, batches.obs["desired_goal"]], -1)
    for part in (pairs.reshape(-1, 2), pairs[:, 0], pairs[:, -1]):
        assert fits(map(tuple, part.tolist()), chances)


def in_order(make, sampler, **options):
    """It has had NAMES in order, an episode at a time, after steps that have vast priorities."""
    buffer = make(3 * 70 if make.kind == "sharded" else 120, sampler=sampler, seed=1, **options)
    add(buffer, range(1000, 1060), 0, error=np.full(60, 1e30))
    for names, stream in zip(NAMES.reshape(-1, 7), STREAMS, strict=True):
        add(buffer, names, stream, error=ERRORS[names])
        len(buffer)  # sends them, since shards go by when their steps arrive
    return buffer


def ids_of(buffer, names):
    ids = buffer.ids()
    return ids[np.isin(buffer.get(ids).action, names)]


def check_weights(batches, sampler, among, beta):
    masses = masses_of(sampler)
    drawn = masses[batches.action]
    by_buffer = getattr(sampler, "normalize", "") == "buffer"
    least = masses[among].min() if by_buffer else drawn.min(-1, keepdims=True)
    np.testing.assert_allclose(batches.weights, (least / drawn) ** beta, 1e-6)


@UNEVEN
@pytest.mark.parametrize("removed", [[], [3, 60, 61, 75, 97]], ids=["whole", "with gaps"])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_the_newest_steps_have_the_chances_and_weights_of_a_buffer_of_their_own(
    make, sampler, removed
):
    buffer = in_order(make, sampler)
    assert buffer.remove(ids_of(buffer, removed)) == len(removed)
    for newest in (17, 45):
        among, masses = np.setdiff1d(NAMES[-newest:], removed), masses_of(sampler)
        batches = buffer.sample(8, batches=1500, newest=newest, beta=0.7)
        for part in (batches.action, batches.action[:, :2]):
            assert fits(part, {x: masses[x] for x in among})
        check_weights(batches, sampler, among, 0.7)
    assert not fits(batches.action, {x: masses[x] * (1 + x % 2 / 4) for x in among})


@UNEVEN
@pytest.mark.parametrize("sampler", [Uniform(), Prioritized()], ids=repr)
def test_the_newest_sequences_and_episodes_follow_their_distributions(make, sampler):
    buffer, masses = in_order(make, sampler), masses_of(sampler)
    found = buffer.sample_sequences(8, 3, burn_in=2, full=True, batches=800, newest=32).action
    assert fits(found[..., 2], {x: masses[x] for x in NAMES[-32:] if 2 <= x % 7 <= 4})
    found = [buffer.sample_episodes(1, newest=32).action.item(0) for _ in range(200)]
    assert fits(found, dict.fromkeys([70, 77, 84, 91], 1))


def chances_in_turn(masses, most, count):
    """Of each batch, if its places are drawn one by one among the steps that have a draw left."""
    chances = {(): 1.0}
    for _ in range(count):
        left = {x: [at for at in range(len(masses)) if x.count(at) < most] for x in chances}
        chances = {
            (*x, at): chances[x] * masses[at] / masses[left[x]].sum()
            for x in left
            for at in left[x]
        }
    return chances


@pytest.mark.parametrize(
    ("sampler", "most"),
    [
        (Uniform(), 1),
        (Uniform(), 2),
        (Uniform(replace=False), 2),
        (Prioritized(alpha=1, stratified=False), 1),
        (Prioritized(alpha=1, stratified=False, normalize="buffer"), 2),
    ],
    ids=repr,
)
def test_under_max_draws_each_place_has_the_chances_of_the_steps_that_are_left(make, sampler, most):
    buffer, found = make(30, sampler=sampler, max_draws=most, seed=4), []
    errors = np.array([2.0, 1, 3])
    masses = masses_of(sampler, errors)
    for _ in range(200 if make.kind == "sharded" else 1000):
        add(buffer, [0], 1, error=errors[:1])
        add(buffer, [1, 2], 0, error=errors[1:])
        batch = buffer.sample(3, beta=0.5)
        least = masses[slice(None) if most > 1 else batch.action].min()
        assert batch.weights == pytest.approx((least / masses[batch.action]) ** 0.5)
        found.append(tuple(batch.action.tolist()))
        buffer.clear()
    assert fits(found, chances_in_turn(masses, most if sampler != SAMPLERS[1] else 1, 3))
    if isinstance(sampler, Prioritized):
        assert not fits(found, chances_in_turn(np.ones(3), most, 3))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_a_limit_on_draws_that_is_not_reached_changes_no_chance(make, sampler):
    buffer = filled(make, sampler, max_draws=10**6)
    batches = buffer.sample(64, batches=100, beta=0.7)
    assert fits(batches.action, masses_of(sampler))
    check_weights(batches, sampler, NAMES, 0.7)
