"""How few calls a learner makes, and that its draws and updates are right nonetheless."""

import time
import zlib

import numpy as np
import pytest

from goreplay import Prioritized, Uniform
from support import sharded_kit as kit
from support.sharded_kit import ShardedReplayBuffer, fill, in_another_process, shards_of

from goreplay.integrations.ray import _connection, _updates  # isort: skip

pytestmark = kit.MARKS
EXACT = Prioritized(alpha=1, eps=0)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a slow machine too, a loop is taken for one, and no update is sent for its age."""
    for module in (_connection, _updates):
        monkeypatch.setattr(module, "HOLD_SECONDS", 100)


def filled(steps=3000, **options):
    buffer = ShardedReplayBuffer(12 * steps, shards=4, **{"sampler": EXACT} | options)
    for stream in range(4):
        fill(buffer, range(stream * steps, (stream + 1) * steps), stream=stream)
    buffer.flush()
    return buffer


def learn(buffer, turns, rng):
    for _ in range(turns):
        batch = buffer.sample(16)
        assert buffer.update_priorities(batch.ids, rng.uniform(0.5, 2, 16)) == 16
    return batch


def calls_during(buffer, work):
    for shard in shards_of(buffer):
        shard.calls.clear()
    work()
    return [shard.calls for shard in shards_of(buffer)]


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"seed": 0, "steps": 5}], ids=str)
def test_a_batch_and_its_update_take_one_call_to_each_shard(options):
    with filled(**options) as buffer:
        learn(buffer, 2, rng := np.random.default_rng(0))
        assert calls_during(buffer, lambda: learn(buffer, 20, rng)) == [["draw"] * 20] * 4


def test_that_holds_while_others_add():
    with filled() as buffer:
        actor, rng = in_another_process(buffer), np.random.default_rng(0)

        def work():
            for turn in range(20):
                fill(actor, range(5), stream=turn % 4, error=[1] * 5)
                actor.flush()
                learn(buffer, 1, rng)

        learn(buffer, 2, rng)
        assert [len(x) - x.count("add") for x in calls_during(buffer, work)] == [20] * 4


def test_prefetching_takes_a_call_for_several_batches():
    with filled(prefetch=8) as buffer:
        learn(buffer, 13, rng := np.random.default_rng(0))
        kit.until(lambda: buffer.stats()["sampled"] == 16 * (13 + 8))

        def work():
            learn(buffer, 40, rng)
            kit.until(lambda: sum(x.shard._sampled for x in shards_of(buffer)) == 16 * (53 + 8))

        assert calls_during(buffer, work) == [["draw"] * 10] * 4


def test_a_reply_that_comes_in_pieces(monkeypatch):
    with filled(50, seed=0) as whole, filled(50, seed=0) as cut:
        expected = [whole.sample(64).action.tolist() for _ in range(3)]
        monkeypatch.setattr(_connection, "_PIECE_BYTES", 100)
        assert [cut.sample(64).action.tolist() for _ in range(3)] == expected


def test_weights_follow_the_real_chances_when_a_mass_is_a_little_off():
    with ShardedReplayBuffer(10, shards=2, sampler=EXACT) as buffer:
        fill(buffer, [0], stream=0, error=[1])
        fill(buffer, [1], stream=1, error=[3])
        buffer.sample(1)
        in_another_process(buffer).update_priorities(buffer.ids()[:1], [1.008])
        batch = buffer.sample(4000, beta=1)
        assert batch.action.sum() == 3000
        np.testing.assert_allclose(batch.weights, np.where(batch.action, 1 / 3, 1), 1e-6)


@pytest.mark.parametrize("sampler", [EXACT, Uniform(), Uniform(replace=False)], ids=repr)
def test_a_draw_by_masses_that_are_far_off_is_repeated_and_counted_once(sampler):
    with ShardedReplayBuffer(9000, shards=2, sampler=sampler) as buffer:
        fill(buffer, [0] * 1000, stream=0)
        buffer.sample(1)
        with in_another_process(buffer) as actor:
            fill(actor, [1] * 3000, stream=1)
        assert 650 < buffer.sample(1000).action.sum() < 850
        assert buffer.stats()["sampled"] == 1001


def test_no_step_comes_twice_from_a_shard_that_has_just_shrunk():
    with ShardedReplayBuffer(90, shards=2, sampler=Uniform(replace=False), seed=0) as buffer:
        fill(buffer, range(30), stream=0)
        fill(buffer, range(30, 60), stream=1)
        puppet, actor = shards_of(buffer)[0], in_another_process(buffer)

        def shrink(method):
            if puppet.calls.count("draw") == 2 and puppet.shard._table.size() == 30:
                puppet.shard.clear()
                fill(actor, [0, 1], stream=0)
                actor.flush()

        puppet.fault = shrink
        assert len({*buffer.sample(25).action}) == 25


def draws_of_a_seed(sampler, other=lambda buffer: buffer):
    """A checksum of a run in which a second process adds now and then."""
    rng, names = np.random.default_rng(0), []
    with filled(400, sampler=sampler, seed=7) as buffer:
        actor = other(buffer)
        for turn in range(60):
            batch = buffer.sample(64) if turn % 9 else buffer.sample_sequences(8, 2)
            buffer.update_priorities(batch.ids, rng.exponential(size=batch.ids.shape))
            names.append(batch.action.tobytes())
            if turn % 7 > 4:
                fill(actor if turn % 2 else buffer, [turn], stream=turn, error=[1])
                actor.flush()
    return zlib.crc32(b"".join(names))


@pytest.mark.parametrize(
    ("sampler", "released"), [(Prioritized(), 1470503902), (Uniform(), 1276097697)]
)
def test_a_seed_gives_the_draws_of_the_first_release(sampler, released):
    assert draws_of_a_seed(sampler, in_another_process) == released


@pytest.mark.parametrize("then", ["flush", "drop", "wait"])
def test_others_get_to_see_a_loops_last_update(then, monkeypatch):
    if then == "wait":
        monkeypatch.setattr(_connection, "HOLD_SECONDS", 0.01)
    with filled(50) as buffer:
        learner = in_another_process(buffer)
        ids = learn(learner, 3, np.random.default_rng(0)).ids
        learner.update_priorities(ids, np.full(16, 9))
        if then == "flush":
            learner.flush()
        elif then == "drop":
            del learner
        else:
            kit.until(lambda: (buffer.priorities(ids) == 9).all())
        assert (buffer.priorities(ids) == 9).all()


def test_an_update_outside_a_loop_is_applied_when_it_returns(monkeypatch):
    with filled(50) as buffer:
        other = in_another_process(buffer)
        for error in (5, 6):
            ids = buffer.sample(4).ids
            buffer.update_priorities(ids, np.full(4, error))
            assert (other.priorities(ids) == error).all()
            monkeypatch.setattr(_updates, "HOLD_SECONDS", 0.01)
            time.sleep(0.02)


def test_a_step_that_is_added_after_an_update_gets_the_new_highest_priority():
    with ShardedReplayBuffer(99, shards=1, sampler=EXACT) as buffer:
        fill(buffer, range(20))
        ids = learn(buffer, 3, np.random.default_rng(0)).ids
        buffer.update_priorities(ids[:1], [50])
        fill(buffer, [20])
        assert buffer.priorities(buffer.ids())[-1] == 50


@pytest.mark.parametrize("ahead", [2, 5])
def test_a_prefetched_batch_misses_only_the_latest_updates(ahead):
    with ShardedReplayBuffer(100, shards=2, sampler=EXACT, prefetch=ahead, seed=0) as buffer:
        with pytest.raises(ValueError, match="empty"):
            buffer.sample(4)
        fill(buffer, range(10), stream=0)
        fill(buffer, range(10, 20), stream=1)
        ids = buffer.ids()
        for turn in range(20):
            buffer.update_priorities(ids, np.arange(20) == turn)
            batch = buffer.sample(4, beta=turn / 20)
            assert turn - ahead <= batch.action.min() <= turn
        assert buffer.sample(5).action.tolist() == [19] * 5  # other arguments draw afresh
