"""Waiting for the lock, for steps and for a rate limit: none of them stops threads or Ctrl-C."""

import contextlib
import itertools
import math
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from goreplay import RateLimit, ReplayBuffer
from support.platforms import FORK, SHARING
from support.safety_kit import check, fill, isolated
from support.sharing_kit import Peer, locked_by_a_peer, until

pytestmark = [SHARING, FORK]


@contextlib.contextmanager
def waiting(why):
    """Yield a call that waits, and one that ends the wait."""
    limit = RateLimit(1, slack=0) if why in ("to add", "to sample") else None
    buffer = fill(ReplayBuffer(10, shared=True, rate_limit=limit), [0, 1])
    if why == "for the lock":
        with locked_by_a_peer(buffer) as peer:
            yield lambda: fill(buffer, [2]), peer.kill
    elif why == "for steps":
        yield lambda: buffer.wait_for(3), lambda: fill(buffer, [2])
    elif why == "to add":
        yield lambda: fill(buffer, [2]), lambda: buffer.sample(1)
    else:
        buffer.sample(2)
        yield lambda: buffer.sample(1), lambda: fill(buffer, [2])
    assert check(buffer.get(buffer.ids())).action.tolist() == [0, 1, 2]


@pytest.mark.parametrize("why", ["for the lock", "for steps", "to add", "to sample"])
@isolated()
def test_a_wait_yields_to_ctrl_c_and_to_other_threads(why):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with waiting(why) as (wait, end):
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            wait()
        with ThreadPoolExecutor() as threads:
            waiter = threads.submit(wait)
            time.sleep(0.05)
            assert not waiter.done()
            end()
            waiter.result()


@isolated()
def test_a_stopped_holder_blocks_the_rest_until_it_goes_on():
    buffer = ReplayBuffer(10, shared=True)
    with Peer(fill, buffer, itertools.count()) as peer, ThreadPoolExecutor() as threads:
        buffer.wait_for(10)
        peer.stop_inside(buffer)
        waiter = threads.submit(buffer.sample, 4)
        time.sleep(0.1)
        assert not waiter.done()
        peer.resume()
        check(waiter.result())


def test_closing_ends_a_wait():
    buffer = ReplayBuffer(10, shared=True)
    closer = threading.Timer(0.02, buffer.close)
    closer.start()
    with pytest.raises(ValueError, match="closed"):
        buffer.wait_for(1, timeout=60)
    closer.join()


def test_wait_for_times_out_and_refuses_what_could_never_come():
    buffer = fill(ReplayBuffer(10), range(3))
    buffer.wait_for(3, timeout=0)
    buffer.wait_for(0, timeout=math.inf)
    start = time.monotonic()
    with pytest.raises(TimeoutError, match=r"3 of 4 steps after 0\.05 s"):
        buffer.wait_for(4, timeout=0.05)
    assert time.monotonic() - start >= 0.05
    for size, timeout in [(11, 0), (-1, 0), (4, -1), (4, math.nan)]:
        with pytest.raises(ValueError, match=r"size|timeout"):
            buffer.wait_for(size, timeout)


def test_wait_fors_timeout_names_a_rate_limit_that_holds_the_size_back():
    buffer = ReplayBuffer(100, rate_limit=RateLimit(4, min_size=2, slack=20, timeout=0))
    with pytest.raises(TimeoutError):
        fill(buffer, range(100))
    assert len(buffer) == 8
    with pytest.raises(TimeoutError, match=r"stopped at 8 steps.*min_size"):
        buffer.wait_for(9, timeout=0)
    buffer.sample(1)  # so there is a learner, and this caller only looks on
    with pytest.raises(TimeoutError, match=r"0 s\. Other processes"):
        buffer.wait_for(9, timeout=0)


@pytest.mark.parametrize("shared", [False, True])
def test_a_timeout_changes_nothing(shared):
    limit = RateLimit(2, min_size=3, slack=1, timeout=0.01)
    buffer, obs = ReplayBuffer(10, shared=shared, rate_limit=limit), np.zeros((1, 64), int)

    def times_out(side, call, *args):
        before = pickle.dumps(buffer)
        with pytest.raises(TimeoutError, match=f"{side} waited 0.01 s"):
            call(*args)
        assert pickle.dumps(buffer) == before

    for number in range(3):
        times_out("sampling", buffer.sample, 1)
        fill(buffer, [number])
    fill(buffer, [3])
    times_out("adding", fill, buffer, [4])
    for add in (buffer.extend, buffer.add_vector):
        times_out("adding", add, obs, [0], [0], obs, [False])
    buffer.sample_sequences(4, 100)  # each counts once
    times_out("sampling", buffer.sample_sequences, 1, 2)
    check(buffer.get(buffer.ids()))  # never waits
    buffer = pickle.loads(pickle.dumps(buffer))
    times_out("sampling", buffer.sample, 1)
    fill(buffer, [4]).sample(1)


@pytest.mark.parametrize(
    ("ratio", "batch", "slack"), [(1, 1, 0), (0.25, 7, 0), (8, 256, 3), (32, 5, 100)]
)
@isolated()
def test_the_ratio_holds_between_processes(ratio, batch, slack):
    limit = RateLimit(ratio, min_size=5, slack=slack, timeout=60)
    buffer = ReplayBuffer(20, shared=True, rate_limit=limit)

    def learn():
        while True:
            check(buffer.sample(batch))

    def far_enough():
        stats = buffer.stats()
        lead = max(stats["added"] - 5, 0) * ratio - stats["sampled"]
        assert -slack - batch <= lead <= slack + ratio
        return stats["added"] > 200

    endless = itertools.count()
    with Peer(fill, buffer, endless), Peer(fill, buffer, endless), Peer(learn), Peer(learn):
        until(far_enough)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("samples_per_insert", 0),
        ("samples_per_insert", math.inf),
        ("min_size", 0),
        ("min_size", 11),
        ("slack", -1),
        ("slack", math.nan),
        ("timeout", -1),
    ],
)
def test_a_senseless_rate_limit_is_refused(name, value):
    with pytest.raises(ValueError, match=name):
        ReplayBuffer(10, rate_limit=RateLimit(**{"samples_per_insert": 1, name: value}))
