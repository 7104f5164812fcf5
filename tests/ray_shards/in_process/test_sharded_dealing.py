"""Steps are dealt out to shards by `extend_from`, and by a `load` with another number of them."""

import numpy as np
import pytest

from goreplay import Prioritized, RateLimit, ReplayBuffer
from support import sharded_kit as kit
from support.sharded_kit import ShardedReplayBuffer, assert_same, shards_of, stored

from goreplay.integrations.ray import _dealing  # isort: skip

pytestmark = [*kit.MARKS, pytest.mark.filterwarnings("ignore:goreplay. shard . died")]
OPTIONS = {"sampler": Prioritized(), "history_length": 2, "n_step": 3}


def play(buffer, turns=40):
    """Three streams take turns, with episodes of 5, 6 and 7 steps. Actions count the steps."""
    for t in range(turns):
        names, ends = 3 * t + np.arange(3), (t + 1) % np.array([5, 6, 7]) == 0
        obs = names + 1000 * (t // np.array([5, 6, 7]))
        buffer.add_vector(obs, names, names, obs + 3, ends, stream=0, error=names + 1)
    return buffer


def content(buffer, **options):
    batch = buffer.get(buffer.ids(), **options)
    batch = batch[np.argsort(batch.action)]
    return vars(batch) | {"ids": None, "priorities": buffer.priorities(batch.ids)}


def sizes(buffer):
    return [x.shard._table.size() for x in shards_of(buffer)]


@pytest.mark.parametrize("shards", [1, 2, 5])
def test_a_load_with_room_to_spare_keeps_episodes_whole(shards, tmp_path):
    with play(ShardedReplayBuffer(150, shards=3, **OPTIONS)) as buffer:
        buffer.save(tmp_path)
        expected = content(buffer)
    with ShardedReplayBuffer.load(tmp_path, shards=shards, capacity=200) as loaded:
        assert_same(content(loaded), expected)
        assert max(sizes(loaded)) - min(sizes(loaded)) < 14
        shards_of(loaded)[-1].restart()
        assert_same(content(loaded), expected)
        loaded.save(tmp_path)
    with ShardedReplayBuffer.load(tmp_path) as again:
        assert (again.stats()["shards"], again.capacity) == (shards, 200)
        assert_same(content(again), expected)


@pytest.mark.parametrize("shards", [2, 7])
def test_a_full_buffer_loses_no_step_and_a_smaller_one_keeps_the_newest(shards, tmp_path):
    with play(ShardedReplayBuffer(90, shards=3, **OPTIONS)) as buffer:
        buffer.save(tmp_path)
        expected = content(buffer, n_step=1)
    with ShardedReplayBuffer.load(tmp_path, shards=shards) as loaded:
        assert_same(content(loaded, n_step=1), expected)
    with ShardedReplayBuffer.load(tmp_path, shards=shards, capacity=30) as loaded:
        assert sorted(stored(loaded)) == [*range(90, 120)]


def test_empty_shards_and_a_rate_limits_counts_are_dealt_too(tmp_path):
    limit = RateLimit(1, slack=5, timeout=0)
    with ShardedReplayBuffer(90, shards=3, rate_limit=limit) as buffer:
        buffer.save(tmp_path / "empty")
        kit.fill(buffer, range(11), stream=1)
        buffer.sample(15)
        buffer.save(tmp_path / "used")
    with ShardedReplayBuffer.load(tmp_path / "empty", shards=2) as loaded:
        assert len(loaded) == 0
    with ShardedReplayBuffer.load(tmp_path / "used", shards=2) as loaded:
        loaded.sample(1)
        with pytest.raises(TimeoutError, match="sampling waited"):
            loaded.sample(1)


def test_steps_cross_in_pieces_and_lost_replies_repeat_none(monkeypatch):
    monkeypatch.setattr(_dealing, "_PIECE_BYTES", 1000)
    source, back = play(ReplayBuffer(150, **OPTIONS)), ReplayBuffer(150, **OPTIONS)
    with ShardedReplayBuffer(200, shards=2, **OPTIONS) as buffer:
        puppet = shards_of(buffer)[1]
        puppet.fault = lambda method: len(puppet.calls) % 3 == 0 and "reply"
        with pytest.warns(RuntimeWarning, match="shard 1 is down"):
            buffer.extend_from(source)
        puppet.fault = lambda method: None
        assert min(sizes(buffer)) > 50
        assert_same(content(buffer), content(source))
        assert_same(back.get(back.extend_from(buffer)).action, np.array(stored(buffer)))
        assert_same(content(back), content(source))
        assert puppet.calls.count("piece") > 2 < shards_of(buffer)[0].calls.count("add")


def test_keys_in_another_order_are_no_obstacle_to_an_empty_shard():
    source = ReplayBuffer(9)
    for t in range(4):
        source.add({"b": t, "a": -t}, t, 0, {"b": t, "a": -t}, True)
    with ShardedReplayBuffer(20, shards=2) as buffer:
        buffer.add({"a": -9, "b": 9}, 9, 0, {"a": 0, "b": 0}, True, stream=0)
        buffer.extend_from(source)
        batch = buffer.get(buffer.ids())
    assert batch.obs["b"].tolist() == batch.action.tolist() == [9, 0, 1, 2, 3]


@pytest.mark.parametrize("capacity", [30, 48, 60])
def test_a_smaller_capacity_is_filled_however_uneven_the_shards_were(tmp_path, capacity):
    with ShardedReplayBuffer(120, shards=3) as buffer:
        for stream, names in enumerate([range(40), range(40, 46), range(46, 48)]):
            kit.fill(buffer, names, stream=stream)
        buffer.save(tmp_path)
    with ShardedReplayBuffer.load(tmp_path, capacity=capacity) as loaded:
        before = kit.stored(loaded)
        assert len({*before}) == min(capacity, 48)
        shards_of(loaded)[1].restart()
        with pytest.warns(RuntimeWarning, match="shard 1 died"):
            assert kit.stored(loaded) == before


@pytest.mark.parametrize("held", [(25, 0, 0), (30, 0, 30), (0, 30, 7), (30, 30, 30)])
@pytest.mark.parametrize("count", [1, 30, 53, 90])
def test_extend_from_overwrites_only_when_every_shard_is_full(held, count):
    kit.fill(source := ReplayBuffer(count), range(100, 100 + count))
    with ShardedReplayBuffer(90, shards=3) as buffer:
        for stream, size in enumerate(held):
            if size:
                kit.fill(buffer, range(size), stream=stream)
        buffer.extend_from(source)
        assert {*kit.stored(buffer)} >= {*range(100, 100 + count)}
        assert len(buffer) == min(sum(held) + count, 90)


@pytest.mark.parametrize("count", [1, 7])
def test_many_short_extensions_keep_the_newest_steps(count):
    with ShardedReplayBuffer(84, shards=3) as buffer:
        for stop in range(count, 253, count):
            kit.fill(source := ReplayBuffer(count), range(stop - count, stop))
            buffer.extend_from(source)
            assert len(buffer) == min(stop, 84)
            assert {*stored(buffer)} >= {*range(max(stop - 63, 0), stop)}


@pytest.mark.parametrize("seed", range(8))
def test_no_mix_of_episodes_is_overwritten_while_there_is_room(seed):
    rng, count = np.random.default_rng(seed), 0
    with ShardedReplayBuffer(100, shards=int(rng.integers(2, 6))) as buffer:
        while count < 100:
            with ShardedReplayBuffer(300, shards=3) as source:
                for stream in range(rng.integers(1, 4)):
                    if length := min(int(rng.integers(1, 30)), 100 - count):
                        kit.fill(source, range(count, count := count + length), stream=stream)
                buffer.extend_from(source)
            assert sorted(stored(buffer)) == [*range(count)]


@pytest.mark.filterwarnings("ignore:goreplay. shard . is down")
@pytest.mark.parametrize("lost", ["status", "add"])
def test_extend_from_waits_for_a_shard_of_the_source(lost):
    with ShardedReplayBuffer(90, shards=3) as source, ShardedReplayBuffer(90, shards=2) as buffer:
        faults = ["call"] * 4
        shards_of(source)[1].fault = lambda method: method == lost and faults and faults.pop()
        for stream in range(3):
            kit.fill(source, range(30 * stream, 30 * stream + 30), stream=stream)
        buffer.extend_from(source)
        assert sorted(stored(buffer)) == [*range(90)]
