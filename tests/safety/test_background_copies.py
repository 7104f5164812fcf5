"""Frames are copied outside the lock, through forks, interrupts, and readers that stop or die."""

import contextlib
import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.platforms import FORK, POSIX_SIGNALS, SHARING, case
from support.safety_kit import MB, check, fill, filled, in_child, isolated, repeating
from support.sharing_kit import until

SIZE = 4096  # numbers in an observation, which make 32 KB


@pytest.mark.parametrize("shared", [False, case(True, needing=SHARING)])
@isolated()
def test_readers_get_whole_steps_from_a_ring_that_a_writer_laps(shared):
    buffer = fill(ReplayBuffer(8, shared=shared), range(8), SIZE)
    batches, numbers = buffer.prefetch(64, ahead=2), iter(range(8, 10**9))
    with repeating(lambda: fill(buffer, [next(numbers)], SIZE), lambda: check(next(batches))):
        for _ in range(30):
            check(buffer.sample(300))
            check(next(batches))


@FORK
@pytest.mark.parametrize("shared", [False, case(True, needing=SHARING)])
@isolated()
def test_a_child_draws_its_own_batches_from_an_inherited_iterator(shared):
    buffer = fill(ReplayBuffer(100, shared=shared, seed=0), range(100), SIZE)
    batches, seen = buffer.prefetch(256, ahead=4), multiprocessing.RawArray("q", 256)

    def child():
        seen[:] = check(next(batches)).ids
        before = buffer.stats()["bytes"]
        batches.close()
        fill(buffer, range(100, 1000), SIZE)
        assert shared or buffer.stats()["bytes"] < before + MB  # its parent's readers hold nothing

    for _ in range(5):
        check(next(batches))
        in_child(child)
        assert check(next(batches)).ids.tolist() != seen[:]


@FORK
@SHARING
@isolated()
def test_a_child_adds_stacks_after_its_parents_helpers_have():
    frames = np.random.default_rng(0).integers(256, size=(64, 12, 84, 84), dtype=np.uint8)
    buffer, zeros = ReplayBuffer(128, shared=True), np.zeros(64)

    def add(*steps):
        for step in steps:
            obs, next_obs = frames[:, step : step + 4], frames[:, step + 1 : step + 5]
            batch = buffer.get(buffer.add_vector(obs, zeros, zeros, next_obs, zeros > 0))
            assert np.array_equal(batch.obs, obs)
            assert np.array_equal(batch.next_obs, next_obs)

    add(0, 1, 2)
    in_child(lambda: add(3, 4, 5))
    add(3, 4)


@POSIX_SIGNALS
@isolated()
def test_the_iterator_goes_on_after_ctrl_c():
    buffer = filled(100, SIZE)
    batches = buffer.prefetch(64, ahead=2)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for attempt in range(300):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + attempt % 90))
            while True:
                next(batches)
        fill(buffer, range(attempt, attempt + 5), SIZE, stream=attempt)
        check(next(batches))


@isolated()
def test_a_process_can_end_or_drop_its_buffer_with_batches_under_way():
    for _ in range(10):
        batches = filled(100, SIZE).prefetch(256, ahead=8)
        check(next(batches))
    threading.Thread(target=list, args=[map(id, batches)], daemon=True).start()


def read_for_ever(buffer, count):
    while True:
        check(buffer.sample(1024))
        count.value += 1


@SHARING
@FORK
@isolated()
def test_a_reader_that_is_stopped_in_its_copy_holds_up_no_writer_and_gets_no_torn_step():
    buffer, count = (
        fill(ReplayBuffer(50, shared=True), range(50), SIZE),
        multiprocessing.RawValue("q"),
    )
    fork = multiprocessing.get_context("fork")
    reader = fork.Process(target=read_for_ever, args=[buffer, count], daemon=True)
    reader.start()
    # A reader that is stopped as it picks does hold the lock. Nearly all of its time is the copy.
    overtaken, start = 0, 50
    while overtaken < 5 or buffer.stats()["bytes"] < 60 * MB:
        until(lambda seen=count.value: count.value > seen or not reader.is_alive())
        assert reader.is_alive()
        os.kill(reader.pid, signal.SIGSTOP)
        writer = threading.Thread(target=fill, args=[buffer, range(start, start + 3000), SIZE])
        writer.start()
        writer.join(5)
        overtaken, start = overtaken + (not writer.is_alive()), start + 3000
        os.kill(reader.pid, signal.SIGCONT)
        writer.join()
        assert start < 3000 * 60, "the reader was never stopped with its frames held back"
    until(lambda seen=count.value: count.value > seen + 1 or not reader.is_alive())
    assert reader.is_alive()
    assert buffer.stats()["bytes"] < 70 * MB
