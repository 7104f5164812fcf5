"""`remove`, `newest` and `max_draws`. A step's action is its name, and its reward is 1."""

import itertools
import threading
from collections import Counter

import numpy as np
import pytest

from goreplay import Hindsight, Prioritized, RateLimit, Uniform

SAMPLERS = pytest.mark.parametrize("sampler", [Uniform(), Prioritized()], ids=repr)


def add(buffer, names, stream=0, ends=True):
    names = np.asarray(names)
    obs, after = ({"achieved_goal": x, "desired_goal": 0 * x - 1} for x in (names - 1, names))
    buffer.extend(
        obs, names, np.ones(len(names)), after, ends & (names == names[-1]), stream=stream
    )
    return buffer


def filled(make, **options):
    """Three episodes of ten steps, each in a stream of its own."""
    buffer = make(90, seed=0, **options)
    for stream in range(3):
        add(buffer, range(10 * stream, 10 * stream + 10), stream)
    return buffer


def names_of(buffer):
    return buffer.get(buffer.ids()).action.tolist()


def drawn(batch):
    return Counter(batch.action.ravel().tolist())


@SAMPLERS
def test_a_removed_step_is_not_counted_drawn_read_or_updated(make, sampler):
    buffer = filled(make, sampler=sampler)
    ids, left = buffer.ids(), [x for x in range(30) if x not in (4, 29)]
    assert buffer.remove([[ids[4], ids[29]], [ids[4], -1]]) == 2
    assert buffer.remove(ids[4]) == buffer.remove([]) == 0
    assert len(buffer) == buffer.stats()["size"] == 28
    assert names_of(buffer) == sorted(drawn(buffer.sample(2000))) == left
    assert sorted(x for batch in buffer.epoch(8) for x in batch.action) == left
    with pytest.raises(IndexError, match="removed"):
        buffer.get(ids[3:5])
    assert buffer.get(ids[3:5], missing="mask").valid.tolist() == [True, False]
    assert buffer.update_rewards(ids[3:5], [2, 2]) == 1
    assert buffer.update_priorities(ids[3:5], [9, 9]) == (sampler == Prioritized())
    assert buffer.priorities(ids[4]) == 0
    assert 4 not in drawn(buffer.sample(2000))
    assert buffer.remove(ids) == 28
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)


def test_a_bad_id_removes_nothing(make):
    buffer = filled(make)
    ids = buffer.ids()
    with pytest.raises(IndexError, match="never added"):
        buffer.remove([ids[0], ids[-1] + 600])
    with pytest.raises(TypeError):
        buffer.remove(ids % 2 == 0)
    assert len(buffer) == 30


def test_no_window_sequence_episode_or_goal_crosses_a_removed_step(make):
    buffer, hindsight = filled(make), Hindsight(lambda goal, *_: goal, strategy="final", ratio=1)

    def draw():
        batch = buffer.sample(500, hindsight=hindsight)
        full = buffer.sample_sequences(500, 3, burn_in=1, full=True).action[:, 1]
        goals = zip(batch.action.tolist(), batch.obs["desired_goal"].tolist(), strict=True)
        return {x: goal for x, goal in goals if x < 10}, {x for x in full.tolist() if x < 10}

    assert draw() == (dict.fromkeys(range(10), 9), {*range(1, 8)})
    assert len(buffer.sample_episodes(3).ids) == 3
    ids = buffer.ids()
    buffer.remove(ids[4])
    assert draw() == (dict.fromkeys(range(4), 3) | dict.fromkeys(range(5, 10), 9), {1, 6, 7})
    batch = buffer.get(ids[2:3], n_step=5, gamma=0.5)
    assert (batch.reward, batch.discount, batch.next_obs["achieved_goal"]) == (1.5, 0.25, 3)
    around = buffer.get_sequences(ids[[3, 5]], 2, burn_in=1, cross_episodes=True)
    assert around.valid.tolist() == [[True, True, False], [False, True, True]]
    assert [len(x.ids) for x in buffer.episodes()] == [4, 5, 10, 10]
    with pytest.raises(ValueError, match="only 2 are finished"):
        buffer.sample_episodes(3)


def test_passes_and_prefetched_batches_lose_the_steps_that_are_removed_meanwhile(make):
    buffer = filled(make)
    epoch, episodes = buffer.epoch(4), buffer.episodes()
    with buffer.prefetch(200, ahead=4) as batches:
        assert 4 in drawn(next(batches))
        buffer.remove(buffer.ids()[4])
        assert not any(4 in drawn(batch) for batch in itertools.islice(batches, 6))
    assert sorted(x for batch in epoch for x in batch.action) == names_of(buffer)
    assert [len(x.ids) for x in episodes] == [4, 5, 10, 10]


def test_copies_have_the_gaps_and_the_counts_of_draws(make, make_other, tmp_path):
    buffer = filled(make, max_draws=2)
    buffer.remove(buffer.ids()[[4, 20]])
    before = drawn(buffer.sample(25))
    left = Counter(names_of(buffer) * 2) - before
    buffer.save(tmp_path / "saved")
    copies = [make.load(tmp_path / "saved", **x) for x in ({}, {"compress": True, "capacity": 99})]
    if make.kind == "sharded":
        copies.append(make.load(tmp_path / "saved", shards=2))
    copies.append(make_other(90, max_draws=2))
    ids = copies[-1].extend_from(buffer)
    assert ids is None or copies[-1].get(ids).action.tolist() == names_of(buffer)
    for copy in copies:
        assert (len(copy), copy.max_draws) == (len(left), 2)
        assert sorted(len(x.ids) for x in copy.episodes()) == [4, 5, 9, 10]
        assert drawn(copy.sample(left.total())) == left
        assert len(copy) == 0


@SAMPLERS
def test_with_one_draw_it_is_a_queue_whose_spent_steps_complete_windows(make, sampler):
    buffer = filled(make, sampler=sampler, max_draws=1, n_step=3, gamma=1)
    with buffer.prefetch(4, ahead=8) as ahead:
        batches = [next(ahead), buffer.sample(20)]
    buffer.update_priorities(batches[1].ids, np.full(20, 99))
    assert (len(buffer), len(buffer.ids()), buffer.stats()["size"]) == (6, 30, 6)
    for shape in ({"batch_size": 7}, {"batch_size": 4, "batches": 2}):
        with pytest.raises(ValueError, match="max_draws=1"):
            buffer.sample(**shape)
    batches.append(buffer.sample(6, hindsight=Hindsight(lambda goal, *_: 1 + 0 * goal)))
    assert sum(map(drawn, batches), Counter()) == Counter(range(30))
    for batch in batches:
        assert batch.reward.tolist() == np.minimum(10 - batch.action % 10, 3).tolist()
    assert (len(buffer), buffer.stats()["sampled"]) == (0, 30)


def test_a_draw_that_cannot_be_filled_counts_nothing(make):
    buffer = filled(make, max_draws=3)
    first = drawn(buffer.sample(40))
    with pytest.raises(ValueError, match="max_draws=3"):
        buffer.sample(51)
    assert buffer.stats()["sampled"] == 40
    assert first + drawn(buffer.sample(50)) == Counter([*range(30)] * 3)


def test_a_sequence_counts_for_its_drawn_step_and_an_episode_for_all_of_its_steps(make):
    buffer = filled(make, max_draws=1)
    (name,) = buffer.sample_sequences(1, 4, full=True).action[:, 0]
    assert len(buffer) == 29
    with pytest.raises(ValueError, match="only 2 are finished"):
        buffer.sample_episodes(3)
    assert name not in drawn(buffer.sample_episodes(2))
    assert len(buffer) == 9
    assert buffer.sample_sequences(6, 4, full=True).valid.all()
    with pytest.raises(ValueError, match="max_draws=1"):
        buffer.sample_sequences(1, 4, full=True)


def test_steps_that_are_gone_still_count_towards_newest(make):
    buffer = make(90, max_draws=1)
    len(add(buffer, range(10), 0))  # sends them, since shards go by when their steps arrive
    add(buffer, range(10, 13), 1).remove(buffer.ids()[-1])
    assert drawn(buffer.sample(4, newest=5)) == Counter([8, 9, 10, 11])
    with pytest.raises(ValueError, match="max_draws=1"):
        buffer.sample(1, newest=5)
    assert drawn(next(buffer.prefetch(8, newest=10**12))) == Counter(range(8))


def test_under_a_rate_limit_a_draw_waits_for_steps_and_lets_them_in(make):
    # Each step earns more samples than it can give, which would stop the adding for good.
    buffer = make(90, max_draws=1, rate_limit=RateLimit(4, slack=2, timeout=30))
    with pytest.raises(ValueError, match=r"max_draws=1|empty"):
        add(buffer, [0]).sample(91)

    def act():
        for name in range(1, 12):
            len(add(buffer, [name]))

    (actor := threading.Thread(target=act)).start()
    assert drawn(buffer.sample(12)) == Counter(range(12))
    actor.join()


def test_threads_share_out_a_queue(make):
    buffer, found = filled(make, max_draws=2), []

    def learn():
        found.extend(drawn(buffer.sample(2)) for _ in range(9))

    for thread in (threads := [threading.Thread(target=learn) for _ in range(3)]):
        thread.start()
    for thread in threads:
        thread.join()
    assert sum(found, drawn(buffer.sample(6))) == Counter([*range(30)] * 2)


@pytest.mark.parametrize(("value", "error"), [(0, ValueError), (1.5, TypeError), ("2", TypeError)])
def test_the_options_must_be_counts(make, value, error):
    with pytest.raises(error, match="max_draws"):
        make(9, max_draws=value)
    buffer = filled(make)
    for draw in (buffer.sample, buffer.sample_episodes, buffer.prefetch):
        with pytest.raises(error, match="newest"):
            draw(1, newest=value)
