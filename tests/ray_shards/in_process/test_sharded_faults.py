"""Errors that pass, restarts that go wrong, and a caller's slips, with shards in this process."""

import contextlib
import errno
import threading
import time

import numpy as np
import pytest

from goreplay import Prioritized, RateLimit, ReplayBuffer
from support import sharded_kit as kit
from support.sharded_kit import ShardedReplayBuffer, fill, ray, shards_of, stored

# After the kit, which skips this file if there is no Ray.
from goreplay.integrations.ray import _connection, _life, _pace  # isort: skip

pytestmark = [*kit.MARKS, pytest.mark.filterwarnings("ignore:goreplay. shard . (is down|died)")]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(_life, "_RETRY_SECONDS", (0, 0, 0))


def fail_once(puppet, method, fault):
    faults = [fault]
    puppet.fault = lambda called: faults.pop() if called == method and faults else None


def fail_loads(patch, errors):
    load = ReplayBuffer.load

    def flaky(*args, **options):
        if errors:
            raise errors.pop()
        return load(*args, **options)

    patch.setattr(ReplayBuffer, "load", flaky)


@pytest.mark.parametrize("kind", ["OutOfMemoryError", "NodeDiedError", "RaySystemError"])
def test_a_system_error_counts_as_down(kind):
    error = getattr(ray.exceptions, kind)("passing")
    with ShardedReplayBuffer(100, shards=1, timeout=0.3) as buffer:
        (puppet,) = shards_of(buffer)
        fail_once(puppet, "add", error)
        fill(buffer, range(5))
        with pytest.warns(RuntimeWarning, match="shard 0 is down"):
            buffer.flush()
        puppet.fault = lambda method: method == "add" and error
        fill(buffer, [5])
        with pytest.raises(TimeoutError):
            buffer.flush()
        puppet.fault = lambda method: None
        buffer.flush()
        assert stored(buffer) == [*range(6)]


@pytest.mark.parametrize("method", ["add", "status"])
def test_a_call_that_is_never_answered_is_sent_again(method, monkeypatch):
    monkeypatch.setattr(_connection, "_PROBE_AGAIN_SECONDS", 0.2)
    with ShardedReplayBuffer(100, shards=1, timeout=0.1) as buffer:
        (puppet,) = shards_of(buffer)
        if method == "status":
            fail_once(puppet, "status", "call")
            assert len(buffer) == 0
        fail_once(puppet, method, ray.exceptions.GetTimeoutError())
        fill(buffer, range(5))
        with contextlib.suppress(TimeoutError):
            buffer.flush()
        time.sleep(0.2)
        buffer.flush()
        assert stored(buffer) == [*range(5)]


def test_an_epoch_skips_no_step_for_a_late_answer_or_a_shard_that_was_down(monkeypatch):
    with ShardedReplayBuffer(100, shards=2, write_batch=2) as buffer:
        with monkeypatch.context() as patch:
            patch.setattr(_connection.Connection, "ready", lambda *_: False)
            for first in range(0, 12, 2):
                fill(buffer, [first, first + 1], stream=first // 6)
            batches = buffer.epoch(1)
        fail_once(shards_of(buffer)[1], "status", "call")
        assert len(buffer) == 6
        assert sorted(batch.action.item() for batch in batches) == [*range(12)]


def test_an_old_answer_does_not_undo_what_a_newer_one_has_told(monkeypatch):
    with ShardedReplayBuffer(4, shards=1, write_batch=4, sampler=Prioritized()) as buffer:
        monkeypatch.setattr(_connection.Connection, "ready", lambda *_: False)
        fill(buffer, range(4))
        old = buffer.ids()
        with kit.in_another_process(buffer) as actor:
            fill(actor, range(4))
        for _ in range(2):
            buffer.update_priorities(buffer.sample(1).ids, [1])
        monkeypatch.undo()
        assert buffer.update_priorities(old, np.ones(4)) == 0


def test_any_other_error_is_raised_once_and_its_steps_are_sent_again():
    with ShardedReplayBuffer(100, shards=1) as buffer:
        fail_once(shards_of(buffer)[0], "add", KeyError("passing"))
        fill(buffer, range(5))
        with pytest.raises(KeyError, match="passing"):
            buffer.flush()
        buffer.flush()
        assert stored(buffer) == [*range(5)]


@pytest.mark.parametrize("flush", [False, True])
def test_an_add_that_has_taken_its_step_leaves_errors_to_the_next_call(flush):
    with ShardedReplayBuffer(100, shards=1, write_batch=1) as buffer:
        (puppet,) = shards_of(buffer)
        fail_once(puppet, "status", "call")
        assert len(buffer) == 0
        fail_once(puppet, "status", KeyError("passing"))
        fill(buffer, [0])
        with pytest.raises(KeyError, match="passing"):
            buffer.flush() if flush else fill(buffer, [1])
        fill(buffer, [1])
        assert stored(buffer) == [0, 1]


def test_a_restart_outlasts_passing_read_errors(tmp_path, monkeypatch):
    with ShardedReplayBuffer(100, shards=1) as buffer:
        fill(buffer, range(5))
        buffer.save(tmp_path)
        fail_loads(monkeypatch, [OSError(errno.EIO, "passing"), MemoryError()])
        shards_of(buffer)[0].restart()
        assert stored(buffer) == [*range(5)]


def test_saves_keep_a_generation_that_a_shard_could_not_read(tmp_path, monkeypatch):
    with ShardedReplayBuffer(100, shards=1) as buffer:
        fill(buffer, range(5))
        buffer.save(tmp_path)
        (good,) = tmp_path.glob("*/shard-*")
        fail_loads(monkeypatch, [MemoryError()] * 4)
        shards_of(buffer)[0].restart()
        with pytest.warns(RuntimeWarning, match="unreadable .MemoryError"):
            assert len(buffer) == 0
        for _ in range(2):
            with pytest.warns(RuntimeWarning, match=good.parent.name):
                buffer.save(tmp_path)
            shards_of(buffer)[0].restart()
        assert len([*tmp_path.glob("generation-*")]) == 2
    with ShardedReplayBuffer.load(tmp_path) as later:
        later.save(tmp_path)
    with ReplayBuffer.load(good) as rescued:
        assert stored(rescued) == [*range(5)]


def test_a_shard_with_a_bad_directory_says_so_and_recovers(tmp_path):
    folder = tmp_path / "frames"
    with ShardedReplayBuffer(100, shards=1, directory=folder) as buffer:
        folder.rename(tmp_path / "moved")
        folder.touch()
        with pytest.raises(OSError, match="frames"):
            ShardedReplayBuffer(100, shards=1, directory=folder)
        shards_of(buffer)[0].restart()
        with pytest.warns(RuntimeWarning, match="takes no steps .*frames"):
            assert len(buffer) == 0
        with pytest.raises(OSError, match="frames"):
            buffer.save(tmp_path / "saved")
        fill(buffer, range(5))
        with pytest.raises(OSError, match="frames"):
            buffer.flush()
        folder.unlink()
        buffer.flush()
        assert stored(buffer) == [*range(5)]


def test_a_thread_that_a_rate_limit_holds_lets_others_save(tmp_path, monkeypatch):
    limit = RateLimit(1, slack=1, timeout=10)
    with ShardedReplayBuffer(100, shards=1, rate_limit=limit, write_batch=1) as buffer:
        fill(buffer, range(5))
        waiting, wait = threading.Event(), _pace.wait_to_add
        monkeypatch.setattr(_pace, "wait_to_add", lambda link: (waiting.set(), wait(link)))
        adder = threading.Thread(target=fill, args=[buffer, [5]])
        adder.start()
        assert waiting.wait(10)
        buffer.save(tmp_path)
        assert adder.is_alive()
        buffer.sample(4)
        adder.join()
        assert stored(buffer) == [*range(6)]


def test_a_death_during_a_save_aborts_it(tmp_path):
    with ShardedReplayBuffer(100, shards=2) as buffer:
        fill(buffer, range(5), stream=1)
        buffer.save(tmp_path)
        before, puppet = sorted(tmp_path.iterdir()), shards_of(buffer)[1]
        fill(buffer, range(5, 10), stream=1)

        def die(method):
            if method != "save":
                return None
            puppet.restart()
            puppet.fault = lambda method: None
            return "call"

        puppet.fault = die
        with pytest.raises(RuntimeError, match="shard 1 died during the save"):
            buffer.save(tmp_path)
        assert sorted(tmp_path.iterdir()) == before
        buffer.save(tmp_path)


def test_a_shard_keeps_the_newest_steps_of_every_stream():
    with ShardedReplayBuffer(120, shards=2) as buffer:
        obs, flags = np.zeros((3, 2)), np.zeros(3, bool)
        for turn in range(200):
            buffer.add_vector(obs, 3 * turn + np.arange(3), np.zeros(3), obs, flags)
        names = np.array(stored(buffer))
        assert np.bincount(names % 3).tolist() == [30, 60, 30]
        assert names[names % 3 != 1].min() == 3 * 170


def test_ids_that_are_cut_short_or_made_up_are_refused():
    with ShardedReplayBuffer(100, shards=2, sampler=Prioritized()) as buffer:
        fill(buffer, range(32), extras=np.zeros(32))
        rounded = buffer.ids().astype(np.float64).astype(np.int64)
        for ids in (buffer.ids().astype(np.int32), np.arange(32), rounded):
            for update in (buffer.update_priorities, buffer.update_extras):
                with pytest.raises(IndexError, match="64 bits"):
                    update(ids, np.ones(32))
            with pytest.raises(IndexError, match="64 bits"):
                buffer.get(ids)
        assert buffer.update_priorities([-1], [1]) == 0


def test_empty_shards_are_named_in_timeouts_and_in_one_warning():
    limit = RateLimit(1, min_size=20, timeout=0)
    with ShardedReplayBuffer(30, shards=3, rate_limit=limit) as buffer:
        fill(buffer, range(10), stream=0)
        with pytest.raises(TimeoutError, match=r"10 of 20 .*`flush`.* shards 1, 2 are empty"):
            buffer.wait_for(20, timeout=0)
        with pytest.raises(TimeoutError, match=r"sampling .*`flush`.* shards 1, 2 are empty"):
            buffer.sample(1)
        fill(buffer, range(11), stream=1)
        with pytest.warns(RuntimeWarning, match="shard 1 is overwriting .* shard 2 is empty"):
            len(buffer)
        assert len(buffer) == 20


def test_load_takes_a_rate_limit_and_fills_no_existing_buffer(tmp_path):
    with ShardedReplayBuffer(30, shards=1, rate_limit=RateLimit(1, 20, timeout=0)) as buffer:
        fill(buffer, range(5))
        buffer.save(tmp_path)
        with pytest.raises(TypeError, match="fills no existing"):
            buffer.load(tmp_path)
    with ShardedReplayBuffer.load(tmp_path) as loaded, pytest.raises(TimeoutError):
        loaded.sample(1)
    with ShardedReplayBuffer.load(tmp_path, rate_limit=None) as loaded:
        assert len(loaded.sample(1).ids) == 1
    with pytest.raises(TypeError, match="rate_limit"):
        ShardedReplayBuffer.load(tmp_path, rate_limit=3)
