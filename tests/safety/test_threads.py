"""Threads may share a buffer, and only long calls let go of the GIL."""

import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.safety_kit import MB, check, fill, filled, isolated, observation, repeating

# 64 steps of this size make a long call.
LARGE = MB // 16


@isolated()
def test_writers_and_readers_share_a_buffer():
    sys.setswitchinterval(1e-5)
    buffer = filled(16, LARGE)

    def learn():
        batch = check(buffer.sample(2))
        buffer.update_priorities(batch.ids, batch.reward)

    def act(stream):
        fill(buffer, range(1000 * stream, 1000 * stream + 100), LARGE, stream)

    with repeating(learn, lambda: check(buffer.sample(64))), ThreadPoolExecutor(3) as pool:
        list(pool.map(act, range(3)))
    stats = buffer.stats()
    assert (stats["added"], stats["episodes"], stats["unannounced_breaks"]) == (316, 4, 0)


@isolated()
def test_threads_race_to_load_the_runtime_and_add_the_first_step():
    sys.setswitchinterval(1e-5)
    barrier = threading.Barrier(4)

    def first(buffer, n):
        barrier.wait()
        fill(buffer, [n], stream=n)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(30):
            buffer = ReplayBuffer(10)
            list(pool.map(first, [buffer] * 4, range(4)))
            assert sorted(check(buffer.get(buffer.ids())).action) == [0, 1, 2, 3]


@isolated()
def test_closing_waits_for_a_reader():
    def read(buffer, started):
        while True:
            check(buffer.sample(64))
            started.set()

    with ThreadPoolExecutor(1) as pool:
        for _ in range(5):
            buffer, started = filled(4, LARGE), threading.Event()
            reader = pool.submit(read, buffer, started)
            started.wait()
            buffer.close()
            with pytest.raises(ValueError, match="closed"):
                reader.result()


@contextlib.contextmanager
def waiting_for_the_gil():
    """Yield a list that stays empty until this thread lets go of the GIL of its own accord."""
    sys.setswitchinterval(1000)
    gate, ran = threading.Lock(), []
    gate.acquire()
    thread = threading.Thread(target=lambda: ran.append(gate.acquire()))
    thread.start()
    gate.release()
    yield ran
    thread.join()


@isolated()
def test_short_calls_keep_the_gil():
    buffer, obs, errors = filled(), observation(0), np.ones(8)
    with waiting_for_the_gil() as ran:
        for _ in range(2000):
            buffer.add(obs, 0, 0.0, obs, False)
            buffer.update_priorities(buffer.sample(8).ids, errors)
            len(buffer)
        assert not ran


@isolated()
def test_long_calls_release_the_gil():
    buffer = filled(4, LARGE)
    with waiting_for_the_gil() as ran:
        assert any(buffer.sample(64) and ran for _ in range(1000))


@pytest.mark.parametrize("batch_size", [1, 64])
@isolated()
def test_exit_with_a_daemon_thread_inside_a_call(batch_size):
    class SlowExit:
        def __del__(self, sleep=time.sleep):
            sleep(0.1)  # so that the call returns into an interpreter that is shutting down

    buffer, started = filled(4, LARGE), threading.Event()
    sys.slow_exit = SlowExit()

    def read():
        while True:
            buffer.sample(batch_size)
            started.set()

    threading.Thread(target=read, daemon=True).start()
    assert started.wait(60)
