"""`remove`, `newest` and `max_draws`, while other processes write and shards fail."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support import sharded_kit as kit
from support.sharded_kit import ShardedReplayBuffer, fill, in_another_process, shards_of, stored

from goreplay.integrations.ray import _arrivals  # isort: skip

pytestmark = kit.MARKS
STORED = Path(__file__).parents[2] / "stored" / "sharded6"


def filled(**options):
    """Both shards are full."""
    buffer = ShardedReplayBuffer(20, shards=2, seed=0, **options)
    for stream in range(2):
        fill(buffer, range(10 * stream, 10 * stream + 10), stream=stream)
        buffer.flush()
    return buffer


def before(buffer, method, work):
    """Do some work just before the first shard's next call of a method."""
    waiting = [work]
    shards_of(buffer)[0].fault = lambda x: (
        waiting.pop()() and None if x == method and waiting else None
    )


def test_prefetched_batches_are_dropped_when_another_process_has_removed_steps():
    with filled(prefetch=4) as buffer:
        assert 15 in buffer.sample(200).action
        in_another_process(buffer).remove(buffer.ids()[15])
        buffer.flush()
        assert not any(15 in buffer.sample(200).action for _ in range(6))


def test_an_episode_that_loses_a_step_between_its_draw_and_its_read_is_drawn_anew():
    with filled(max_draws=1) as buffer:
        buffer.end_episode(0)
        other, ids = in_another_process(buffer), buffer.ids()

        def change():
            other.remove(ids[5])
            other.end_episode(1)
            other.flush()

        before(buffer, "get", change)
        assert buffer.sample_episodes(1).action.tolist() == [[*range(10, 20)]]


def test_a_draw_whose_steps_are_overwritten_before_it_reads_them_takes_the_others_back():
    with filled(max_draws=1) as buffer:
        other = in_another_process(buffer)
        before(buffer, "read_drawn", lambda: (fill(other, [20], stream=0), other.flush()))
        assert sorted(buffer.sample(20).action) == [*range(1, 21)]
        assert buffer.stats()["sampled"] == 20


def test_a_full_sequence_that_loses_its_start_before_it_is_read_is_drawn_anew():
    with filled(max_draws=1) as buffer:
        other = in_another_process(buffer)
        before(buffer, "read_drawn", lambda: (fill(other, [20], stream=0), other.flush()))
        assert buffer.sample_sequences(2, 1, burn_in=9, full=True).valid.all()


@pytest.mark.filterwarnings("ignore:goreplay. shard 0 is down")
def test_a_lost_reply_gives_no_step_twice():
    with filled(max_draws=1) as buffer:
        losses = [None, "reply"]  # the survey, and then the round that counts draws
        shards_of(buffer)[0].fault = lambda x: losses.pop(0) if x == "draw" and losses else None
        first = buffer.sample(6).action.tolist()
        rest = buffer.sample(len(buffer)).action.tolist()
        assert not losses
        assert max(Counter(first + rest).values()) == 1
        assert {*range(10, 20)} <= {*first, *rest}


@pytest.mark.filterwarnings("ignore:goreplay. shard 0 died")
@pytest.mark.parametrize("load", [None, {}, {"shards": 3}], ids=repr)
def test_removed_steps_stay_out_after_restarts(tmp_path, load):
    def remove(name):
        assert buffer.remove(ids[name]) == 1
        left.remove(name)

    with filled() as first:
        first.save(tmp_path)
        with first if load is None else ShardedReplayBuffer.load(tmp_path, **load) as buffer:
            ids, left = dict(zip(stored(buffer), buffer.ids(), strict=True)), {*range(20)}
            names = iter(ids)  # the first shard's come first
            for saves in (False, False, True):
                remove(next(names))  # after the first turn, by an id from before the restart
                if saves:
                    buffer.save(tmp_path)
                    ids = dict(zip(stored(buffer), buffer.ids(), strict=True))
                    remove(next(names))
                shards_of(buffer)[0].restart()
                assert {*stored(buffer)} == left


@pytest.mark.filterwarnings("ignore:goreplay. shard 0 died")
def test_removing_a_step_that_a_restart_has_lost_takes_out_no_other(tmp_path):
    with filled() as buffer:
        buffer.save(tmp_path)
        fill(buffer, [20], stream=0)
        assert buffer.remove(lost := buffer.ids()[9]) == 1
        shards_of(buffer)[0].restart()
        fill(buffer, [21], stream=0)
        assert buffer.remove(lost) == 0
        buffer.save(tmp_path)
        shards_of(buffer)[0].restart()
        assert 21 in stored(buffer)


def test_a_restart_warns_that_draws_are_forgotten():
    with filled(max_draws=1) as buffer:
        shards_of(buffer)[0].restart()
        with pytest.warns(RuntimeWarning, match="more than max_draws"):
            len(buffer)


def test_steps_that_a_shard_has_overwritten_count_towards_newest():
    with filled() as buffer:
        fill(buffer, range(20, 40), stream=0)
        assert {*buffer.sample(500, newest=15).action} == {*range(30, 40)}
        assert {*buffer.sample(500, newest=22).action} == {18, 19, *range(30, 40)}


def test_an_idle_shard_has_none_of_the_newest_steps_even_after_a_load(tmp_path):
    with filled() as buffer:
        assert {*buffer.sample(500, newest=8).action} == {*range(12, 20)}
        buffer.save(tmp_path)
    with ShardedReplayBuffer.load(tmp_path) as loaded:
        fill(loaded, [20], stream=0)
        assert {*loaded.sample(500, newest=6).action} == {*range(15, 21)}


def test_steps_whose_arrival_is_unknown_are_equally_old(tmp_path):
    with ShardedReplayBuffer.load(shutil.copytree(STORED, tmp_path / "stored")) as loaded:
        assert sorted(loaded.sample(5, newest=10).action) == [*range(5, 10)]


def test_merged_arrivals_stay_few_and_within_a_hundredth():
    shards, owners = (
        [_arrivals.Arrivals([0, 0], [0]) for _ in range(2)],
        np.arange(40_000) // 700 % 2,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_arrivals.time, "time_ns", iter(range(1, 10**6)).__next__)
        counts = [0, 0]
        for owner in owners:
            counts[owner] += 1
            shards[owner].note(counts[owner])
    for newest in (1, 100, 1234, 15_000):
        found = {at: x.of_last(newest) for at, x in enumerate(shards)}
        wanted = np.bincount(owners[-newest:], minlength=2)
        assert abs(_arrivals.divide(newest, found, 2) - wanted).max() <= newest / 100
    assert len(shards[0].of_last(counts[0])) < 16 * 2000


def test_a_stored_checkpoint_has_its_gaps_and_its_counts_of_draws(tmp_path):
    with ShardedReplayBuffer.load(shutil.copytree(STORED, tmp_path / "stored")) as loaded:
        assert stored(loaded) == [x for x in range(20) if x != 3]
        assert sorted(loaded.sample(len(loaded)).action) == [0, 1, 2, *range(4, 15)]


if __name__ == "__main__":  # how the folder was written; a new format gets a new folder
    with kit.puppets(), filled(max_draws=1) as source:
        source.remove(source.ids()[3])
        source.sample(5, newest=5)
        source.save(STORED)
