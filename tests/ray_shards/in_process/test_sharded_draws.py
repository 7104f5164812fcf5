"""How few calls a learner makes, and that its draws and updates are right nonetheless."""

import contextlib
import time
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from goreplay import Hindsight, Prioritized, RateLimit, Uniform
from support import sharded_kit as kit
from support.sharded_kit import ShardedReplayBuffer, fill, in_another_process, shards_of

from goreplay.integrations.ray import _connection, _table, _tasks, _updates  # isort: skip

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


down = pytest.mark.filterwarnings("ignore:goreplay. shard . is down")


def cut(buffer, fault):
    for shard in shards_of(buffer):
        shard.fault = lambda method: fault


@down
@pytest.mark.parametrize("fault", ["call", KeyError("passing"), kit.GetTimeoutError()], ids=repr)
@pytest.mark.parametrize("then", ["flush", "wait"])
def test_an_update_outlasts_the_call_that_carries_it(fault, then, monkeypatch):
    with filled(50) as buffer:
        if then == "wait":
            monkeypatch.setattr(_connection, "HOLD_SECONDS", 0.01)
        learner = in_another_process(buffer)
        ids = learn(learner, 3, np.random.default_rng(0)).ids
        cut(buffer, fault)
        assert learner.update_priorities(ids, np.full(16, 9)) == 16
        with contextlib.suppress(KeyError, TimeoutError):
            len(learner)
        time.sleep(0.05)
        cut(buffer, None)
        if then == "flush":
            learner.flush()
        deadline = time.monotonic() + 10 * (then == "wait")
        while (buffer.priorities(ids) != 9).any():
            assert time.monotonic() < deadline


@down
def test_an_update_that_is_sent_again_undoes_no_later_one():
    with filled(50) as buffer:
        learner = in_another_process(buffer)
        ids = learn(learner, 3, np.random.default_rng(0)).ids
        learner.update_priorities(ids, np.full(16, 9))
        cut(buffer, "reply")
        len(learner)
        cut(buffer, None)
        buffer.update_priorities(ids, np.full(16, 5))
        learner.flush()
        assert (buffer.priorities(ids) == 5).all()


@down
@pytest.mark.parametrize("field", ["priorities", "reward", "extras"])
def test_an_update_for_a_shard_that_is_cut_off_arrives_later(field):
    with ShardedReplayBuffer(10, shards=2, sampler=EXACT) as buffer:
        for stream in range(2):
            fill(buffer, [0], stream=stream, extras=[0.0])
        ids, values = buffer.ids(), np.array([7.0, 8.0])
        shards_of(buffer)[1].fault = lambda method: "call"
        assert getattr(buffer, "update_" + field.replace("reward", "rewards"))(ids, values) == 1
        values[:] = 0
        cut(buffer, None)
        found = vars(buffer.get(ids)) | {"priorities": buffer.priorities(ids)}
        assert found[field].tolist() == [7, 8]


def test_a_worker_whose_tasks_cannot_be_seen_to_end_holds_no_update(monkeypatch):
    with filled(50) as buffer:
        monkeypatch.setattr(_tasks, "global_worker", SimpleNamespace(mode=kit.ray.WORKER_MODE))
        monkeypatch.setattr(_table, "_end_task", lambda: None)
        learner = in_another_process(buffer)
        ids = learn(learner, 3, np.random.default_rng(0)).ids
        learner.update_priorities(ids, np.full(16, 9))
        assert (buffer.priorities(ids) == 9).all()


def test_old_ids_are_skipped_after_loading_a_checkpoint_without_steps(tmp_path):
    with ShardedReplayBuffer(10, shards=2) as buffer:
        buffer.save(tmp_path)
        fill(buffer, range(3), extras=np.zeros(3))
        ids = buffer.ids()
    with ShardedReplayBuffer.load(tmp_path) as loaded:
        for update in (loaded.update_priorities, loaded.update_extras, loaded.update_rewards):
            assert update(ids, np.ones(3)) == 0
            with pytest.raises(IndexError, match="never added"):
                update([3], [1])


def test_any_steps_can_share_a_batch_without_replacement_after_all_shards_have_grown():
    firsts, neighbours = set(), 0
    for _ in range(25):
        with ShardedReplayBuffer(40, shards=2, sampler=Uniform(replace=False)) as buffer:
            for start, writer in ((0, buffer), (5, in_another_process(buffer))):
                for stream in range(2):
                    fill(writer, 100 * stream + start + np.arange(5), stream=stream)
                writer.flush()
                names = np.sort(buffer.sample(10).action)
            firsts.add((names < 100).sum())
            neighbours += (np.diff(names) == 1).sum()
    assert len(firsts) > 2
    assert 80 < neighbours < 135  # 106.6 on average, give or take 5.5


def test_steps_are_chosen_freely_from_a_shard_that_has_just_grown():
    with ShardedReplayBuffer(400, shards=1, sampler=Uniform(replace=False), seed=0) as buffer:
        fill(buffer, range(100))
        (puppet,), actor = shards_of(buffer), in_another_process(buffer)

        def grow(method):
            if method == "draw" and puppet.calls.count("draw") == 2:
                fill(actor, range(100, 200))
                actor.flush()

        puppet.fault = grow
        for names in np.sort(buffer.sample(100, batches=3).action):
            assert 35 < (np.diff(names) == 1).sum() < 65
            assert np.diff(names).all()


def test_a_draw_without_replacement_takes_one_call_while_others_add():
    with filled(sampler=Uniform(replace=False)) as buffer:
        actor = in_another_process(buffer)
        buffer.sample(1)

        def work():
            for turn in range(20):
                fill(actor, range(5), stream=turn % 4)
                actor.flush()
                assert len({*buffer.sample(4000).ids}) == 4000

        assert [x.count("draw") for x in calls_during(buffer, work)] == [20] * 4


def goals_of_a_seed(who_adds, another_draws):
    hindsight, found = Hindsight(lambda achieved, desired, extras: desired), []
    with ShardedReplayBuffer(900, shards=2, seed=3) as buffer:
        other = in_another_process(buffer)
        writer = other if who_adds == "other" else buffer
        for turn in range(8):
            at = 20.0 * turn + np.arange(20)
            obs, after = ({"achieved_goal": x, "desired_goal": 0 * x} for x in (at, at + 1))
            writer.extend(obs, at, at, after, at == at[-1], stream=turn // 3)
            writer.flush()
            if another_draws:
                other.sample(8, hindsight=hindsight)
            found += [buffer.sample(8, hindsight=hindsight).reward.tolist() for _ in range(2)]
    return found


def test_a_seed_repeats_the_goals_of_hindsight_whoever_else_draws():
    assert goals_of_a_seed("creator", False) == goals_of_a_seed("other", True)


@pytest.mark.parametrize("ahead", [2, 8, 32])
def test_prefetching_takes_no_more_batches_than_a_rate_limit_allows(ahead):
    served = []
    for prefetch in (0, ahead):
        with filled(10, rate_limit=RateLimit(1, slack=8, timeout=0), prefetch=prefetch) as buffer:
            served.append(0)
            with contextlib.suppress(TimeoutError):
                while buffer.sample(7):
                    served[-1] += 1
            assert buffer.stats()["sampled"] == 7 * served[-1]
    assert served[1] == served[0] > 4


@pytest.mark.parametrize("then", ["len", "flush", "end_task"])
def test_no_batch_from_before_another_process_cleared_is_served(then):
    with filled(50, prefetch=8) as buffer:
        buffer.sample(4)
        kit.until(lambda: sum(x.shard._sampled for x in shards_of(buffer)) == 4 * 9)
        if then != "len":
            getattr(buffer._core, then)()
        with in_another_process(buffer) as other:
            other.clear()
            fill(other, [-1])
        if then == "len":
            len(buffer)
        assert {name for _ in range(9) for name in buffer.sample(4).action} == {-1}
