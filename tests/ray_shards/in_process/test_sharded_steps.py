"""What a ShardedReplayBuffer does, with its shards in this process, where they fail on cue."""

import json
import os
import threading

import numpy as np
import pytest

from goreplay import Prioritized, RateLimit, ReplayBuffer
from support import sharded_kit as kit
from support.sharded_kit import ShardedReplayBuffer, assert_same, fill, shards_of, stored

pytestmark = [*kit.MARKS, pytest.mark.filterwarnings("ignore:goreplay. shard . (is down|died)")]
EXACT = Prioritized(alpha=1, eps=0)


@pytest.mark.filterwarnings("ignore:goreplay. shard 0 is overwriting")
def test_steps_that_are_overwritten_or_lost_can_be_masked():
    with ShardedReplayBuffer(4, shards=2) as buffer:
        fill(buffer, [1, 2], stream=0)
        fill(buffer, [7], stream=1)
        ids = buffer.ids()
        fill(buffer, [3], stream=0)
        shards_of(buffer)[1].restart()
        batch = buffer.get_sequences(ids, 2, missing="mask")
        assert batch.action.tolist() == [[0, 0], [2, 3], [0, 0]]
        assert batch.weights.tolist() == buffer.priorities(ids).tolist() == [0, 1, 0]


def test_lost_calls_and_replies_neither_repeat_nor_reorder_steps():
    plain, rng = ReplayBuffer(6000, n_step=3), np.random.default_rng(1)
    with ShardedReplayBuffer(6000, shards=2, write_batch=2, n_step=3) as sharded:
        for shard in shards_of(sharded):
            shard.fault = lambda method: rng.choice(["call", "reply", None, None, None])
        for turn in range(120):
            names = np.arange(10 * turn, 10 * turn + 1 + turn % 7)
            for buffer in (plain, sharded):
                fill(buffer, names, stream=turn % 3)
                if turn % 5 == 0:
                    buffer.end_episode(turn % 2)
        sharded.flush()
        for shard in shards_of(sharded):
            shard.fault = lambda method: None
        batch = sharded.get(sharded.ids())
        got = vars(batch[np.argsort(batch.action)])
        assert_same(got | {"ids": None}, vars(plain.get(plain.ids())) | {"ids": None})


def test_a_step_without_an_error_gets_the_highest_priority_of_its_shard():
    with ShardedReplayBuffer(10, shards=2, sampler=EXACT) as buffer:
        for stream, error in [(0, 2), (1, 50), (0, None), (0, 7), (0, None)]:
            buffer.add(0, 0, 0, 0, False, stream=stream, error=error)
        assert buffer.stats()["priority_total"] == 2 + 50 + 2 + 7 + 7


def test_the_others_serve_while_a_shard_is_down_and_its_writers_stop_at_a_bound():
    with ShardedReplayBuffer(1000, shards=2, write_batch=10, timeout=0.5) as buffer:
        fill(buffer, range(1000, 1005), stream=0)
        down = shards_of(buffer)[1]
        down.fault = lambda method: "call"
        with pytest.warns(RuntimeWarning, match="shard 1 is down"):
            assert buffer.sample(20).action.min() >= 1000
        assert buffer.stats()["shards_down"] == 1
        for name in range(40):
            fill(buffer, [name], stream=1)
        with pytest.raises(TimeoutError, match="shard 1, which is down"):
            fill(buffer, [40], stream=1)
        fill(buffer, [1005], stream=0)
        assert len(buffer) == 6
        down.fault = lambda method: None
        buffer.flush()
        assert stored(buffer) == [*range(1000, 1006), *range(40)]


def test_a_retry_is_recognised_from_the_checkpoint(tmp_path):
    with ShardedReplayBuffer(100, shards=1, write_batch=5) as buffer:
        (puppet,) = shards_of(buffer)
        puppet.fault = lambda method: "reply"
        fill(buffer, range(5))
        puppet.shard.save(str(tmp_path / "shard"))  # as another process's save would
        buffer._core.connection.kv_store.put("checkpoint", [str(tmp_path / "shard")])
        puppet.restart()
        puppet.fault = lambda method: None
        buffer.flush()
        assert stored(buffer) == [*range(5)]


def test_no_window_or_old_id_reaches_across_a_restart(tmp_path):
    with ShardedReplayBuffer(100, shards=1, sampler=EXACT, n_step=3, gamma=1) as buffer:
        fill(buffer, [1, 2], stream=0)
        buffer.save(tmp_path)
        seen = set()
        for _ in range(3):  # each life starts from the same checkpoint
            fill(buffer, [4, 8], stream=0)
            buffer.flush()
            old = buffer.ids()
            shards_of(buffer)[0].restart()
            fill(buffer, [16, 32], stream=0)  # the screen is still, so their bytes follow on
            assert buffer.get(buffer.ids()).reward.tolist() == [3, 2, 48, 32]
            assert buffer.update_priorities(old, np.zeros(len(old))) == 0
            with pytest.raises(IndexError, match="before a restart"):
                buffer.get(old[:1])
            seen |= {*old.tolist(), *buffer.ids().tolist()}
    for _ in range(2):
        with ShardedReplayBuffer.load(tmp_path) as loaded:
            assert not seen & {*loaded.ids().tolist()}
            seen |= {*loaded.ids().tolist()}
            fill(loaded, [4], stream=0)  # a numbered stream goes on after a load
            assert loaded.get(loaded.ids()).reward.tolist() == [7, 6, 4]


def test_a_restart_brings_no_cleared_step_back(tmp_path):
    with ShardedReplayBuffer(100, shards=1) as buffer:
        fill(buffer, range(5))
        buffer.save(tmp_path)
        buffer.clear()
        shards_of(buffer)[0].restart()
        assert len(buffer) == 0
        fill(buffer, [7])
        buffer.save(tmp_path)
        shards_of(buffer)[0].restart()
        assert stored(buffer) == [7]


def test_a_shard_that_was_given_up_for_dead_cannot_hide_a_later_loss():
    with ShardedReplayBuffer(100, shards=1) as buffer:
        (puppet,) = shards_of(buffer)
        given_up = puppet.shard
        puppet.restart()
        fill(buffer, range(20))
        buffer.flush()
        given_up._record_progress()
        puppet.restart()
        with pytest.warns(RuntimeWarning, match="lost at least 20 steps"):
            assert buffer.stats()["restarts"] == 2


def test_history_follows_a_stream_from_process_to_process():
    with ShardedReplayBuffer(100, shards=2, history_length=3) as buffer:
        writers = buffer, kit.in_another_process(buffer)
        for t in range(1, 21):
            writer = writers[t // 5 % 2]
            calls = len(shards_of(buffer)[1].calls)
            assert writer.history(t, 1).tolist() == [max(t - 2, 0), t - 1, t]
            assert t % 5 < 3 or len(shards_of(buffer)[1].calls) == calls
            writer.add(t, 0, 0, t + 1, False, stream=1)
            if t % 5 == 4:
                writer.flush()


@pytest.mark.parametrize("stream", [None, 1])
@pytest.mark.parametrize("event", ["clear", "restart"])
@pytest.mark.parametrize("then", ["len", "flush", "end_task"])
def test_history_is_what_will_be_stored_after_the_last_frames_are_gone(stream, event, then):
    with ShardedReplayBuffer(100, shards=2, history_length=3) as buffer:
        writer, shown = kit.in_another_process(buffer), []
        for t in range(1, 10):
            if t == 6:
                len(writer)  # the shard now has every step
                if then != "len":
                    getattr(writer._core, then)()
                if event == "clear":
                    buffer.clear()
                else:
                    for puppet in shards_of(buffer):
                        puppet.restart()
                if then == "len":
                    len(writer)
            shown.append(writer.history(t, stream).tolist())
            writer.add(t, 0, 0, t + 1, False, stream=stream)
        writer.flush()
        assert shown[5:] == buffer.get(buffer.ids()).obs.tolist()


def test_history_on_a_writers_own_stream_calls_no_shard():
    with ShardedReplayBuffer(100, shards=1, history_length=3) as buffer:
        shards_of(buffer)[0].calls.clear()
        for t in range(1, 6):
            assert buffer.history(t).tolist() == [max(t - 2, 0), t - 1, t]
            buffer.add(t, 0, 0, t + 1, False)
        assert not shards_of(buffer)[0].calls


def test_a_shard_whose_checkpoint_is_gone_comes_back_empty_and_says_so(tmp_path):
    with ShardedReplayBuffer(100, shards=1) as buffer:
        fill(buffer, range(5))
        buffer.save(tmp_path / "a")
        os.rename(tmp_path / "a", tmp_path / "b")
        shards_of(buffer)[0].restart()
        with pytest.warns(RuntimeWarning, match="empty, .* unreadable .* at least 5 steps"):
            assert len(buffer) == 0


def test_a_failed_save_leaves_the_last_checkpoint(tmp_path):
    with ShardedReplayBuffer(100, shards=2, timeout=0.5) as buffer:
        (tmp_path / "notes").mkdir()
        buffer.save(tmp_path)
        fill(buffer, range(5), stream=0)
        buffer.save(tmp_path)
        before = sorted(os.listdir(tmp_path))
        assert [x.split("-")[0] for x in before] == [
            ".lock",
            "generation",
            "manifest.json",
            "notes",
        ]
        fill(buffer, range(5, 10), stream=0)
        shards_of(buffer)[1].fault = lambda method: "call"
        with pytest.raises(TimeoutError):
            buffer.save(tmp_path)
        assert sorted(os.listdir(tmp_path)) == before
        shards_of(buffer)[0].restart()
        assert stored(buffer) == [*range(5)]
    with ShardedReplayBuffer.load(tmp_path) as loaded:
        assert stored(loaded) == [*range(5)]


def test_a_damaged_checkpoint_is_refused(tmp_path):
    with ShardedReplayBuffer(100, shards=2) as buffer:
        fill(buffer, range(5), stream=0)
        buffer.save(tmp_path)
    first, second = sorted(tmp_path.glob("*/shard-*"))
    second.write_bytes(first.read_bytes())
    with pytest.raises(ValueError, match="is not shard 1 of 2"):
        ShardedReplayBuffer.load(tmp_path)
    with pytest.raises(NotADirectoryError, match=r"ReplayBuffer\.load"):
        ShardedReplayBuffer.load(first)
    second.unlink()
    with pytest.raises(FileNotFoundError, match="shard-1"):
        ShardedReplayBuffer.load(tmp_path)
    manifest = tmp_path / "manifest.json"
    saved = json.loads(manifest.read_text())
    for change, cause in [({"format": 2}, "upgrade"), ({"generation": ".."}, "damaged")]:
        manifest.write_text(json.dumps(saved | change))
        with pytest.raises(ValueError, match=cause):
            ShardedReplayBuffer.load(tmp_path)


def test_a_rate_limit_holds_over_all_shards():
    limit = RateLimit(2, min_size=10, slack=5, timeout=0.1)
    with ShardedReplayBuffer(100, shards=3, rate_limit=limit, write_batch=1) as buffer:
        fill(buffer, range(9), stream=0)
        with pytest.raises(TimeoutError, match="sampling waited"):
            buffer.sample(1)
        fill(buffer, range(5), stream=1)  # earns 8 samples
        with pytest.raises(TimeoutError, match="adding waited"):
            fill(buffer, [0], stream=2)
        buffer.sample(14)
        with pytest.raises(TimeoutError, match="sampling waited"):
            buffer.sample(1)
        fill(buffer, [0], stream=2)
        assert len(buffer.sample(1).ids) == 1
        assert len(buffer) == 15


def test_threads_and_calls_of_any_size_lose_no_step():
    with ShardedReplayBuffer(60_000, shards=2, write_batch=50) as buffer:

        def write(stream):
            for names in np.split(np.arange(10_000), range(1, 300, 3)):
                fill(buffer, names + 10_000 * stream, stream=stream)

        threads = [threading.Thread(target=write, args=[x]) for x in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(stored(buffer)) == [*range(30_000)]


@pytest.mark.parametrize("write_batch", [1, 64])
@pytest.mark.parametrize("rows", [None, 2])
def test_wrong_wiring_is_refused_before_any_shard_has_a_step(rows, write_batch):
    with ShardedReplayBuffer(200, shards=2, write_batch=write_batch) as buffer:
        calls = []

        def add_in_place():
            for t in range(40):
                step = (t, t, 0, t, False)
                buffer.add_vector(*[[x] * rows for x in step]) if rows else buffer.add(*step)
                calls.append(t)

        with pytest.raises(ValueError, match=r"in place.*check_wiring=False"):
            add_in_place()
        assert sorted(stored(buffer)) == sorted(calls * (rows or 1))


def test_unrelated_steps_can_be_read_one_at_a_time_and_no_other_way():
    steps = *[2 * np.arange(50)] * 3, 2 * np.arange(50) + 1, np.zeros(50, bool)
    with ShardedReplayBuffer(100, shards=1) as buffer:
        buffer.extend(*steps)
        assert len(buffer.sample(4).ids) == 4
        with pytest.raises(ValueError, match="do not follow each other"):
            buffer.sample(4, n_step=2)
    with (
        ShardedReplayBuffer(100, shards=1, history_length=2) as buffer,
        pytest.raises(ValueError, match="its own `stream`"),
    ):
        buffer.extend(*steps)


def test_a_writer_that_joins_a_long_run_is_only_warned_and_loses_no_step():
    with ShardedReplayBuffer(100, shards=1) as buffer:
        fill(buffer, range(9))
        shards_of(buffer)[0].shard._sampled = 5_000_000
        with pytest.warns(RuntimeWarning, match="in place"):
            [buffer.add([t, t], t, 0, [t, t], False) for t in range(12)]
        assert len(buffer) == 21


def test_ending_a_row_by_a_number_that_it_lacks_is_refused():
    with ShardedReplayBuffer(9, shards=1) as buffer:
        buffer.add_vector([0], [0], [0], [1], [False])
        buffer.end_episode(0)
        with pytest.raises(ValueError, match="nothing to end"):
            buffer.end_episode(0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shared": True}, "`shared`"),
        ({"shards": 0}, "shards must"),
        ({"shards": 11}, "too few"),
        ({"write_batch": 0}, "write_batch"),
        ({"prefetch": -1}, "prefetch"),
        ({"rate_limit": RateLimit(1, min_size=11)}, "min_size"),
        ({"actor_options": {"max_restarts": 0}}, "max_restarts"),
        ({"n_stepp": 3}, "n_stepp"),
    ],
)
def test_bad_options_are_refused_by_name(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ShardedReplayBuffer(10, **{"shards": 2} | options)
