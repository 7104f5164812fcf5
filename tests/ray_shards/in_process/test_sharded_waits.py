"""Signal handlers, and waits that would never end, with shards in this process."""

import signal
import threading

import pytest

from goreplay import RateLimit
from goreplay._native import system
from goreplay._steps import pacing
from support import sharded_kit as kit
from support.handler_kit import assert_a_handler_can_join, handling
from support.sharded_kit import ShardedReplayBuffer, fill

pytestmark = kit.MARKS


def test_a_handler_can_wait_for_another_save_to_the_same_folder(tmp_path, monkeypatch):
    replace, saved = system.replace_durably, []

    def signal_once(*arguments):
        monkeypatch.setattr(system, "replace_durably", replace)
        signal.raise_signal(signal.SIGTERM)
        replace(*arguments)

    def handle(*_):
        saver = threading.Thread(target=buffer.save, args=[tmp_path], daemon=True)
        saver.start()
        saver.join(20)
        saved.append(not saver.is_alive())

    with ShardedReplayBuffer(100, shards=1) as buffer, handling(signal.SIGTERM, handle):
        fill(buffer, range(5))
        monkeypatch.setattr(system, "replace_durably", signal_once)
        buffer.save(tmp_path)
    assert saved == [True]


def test_a_handler_can_join_a_thread_that_adds():
    with ShardedReplayBuffer(100, shards=1, write_batch=2) as buffer:
        client = buffer._core
        assert_a_handler_can_join(
            lambda: (fill(buffer, range(3)), buffer.flush()),
            locks=lambda: [client._writer._lock, client.connection._lock],
        )


def test_wait_for_gives_up_on_a_size_that_the_rate_limit_holds_back(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_SAMPLE_SECONDS", 0)
    with ShardedReplayBuffer(100, shards=1, rate_limit=RateLimit(1, slack=0)) as buffer:
        fill(buffer, range(2))
        buffer.flush()
        with pytest.raises(TimeoutError, match="min_size"):
            buffer.wait_for(50, timeout=0)
        with pytest.raises(RuntimeError, match=r"gives up.*min_size"):
            buffer.wait_for(50)
