"""Memory comes back when it should, and not before."""

import contextlib
import ctypes
import gc
import itertools

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer, ReplayMemory
from goreplay._native import _bridge
from support.platforms import ADDRESS_LIMIT, FORK, LINUX, OWN_MEMORY, needs
from support.process import address_space, memory
from support.safety_kit import (
    MB,
    check,
    exercise,
    fill,
    filled,
    in_child,
    isolated,
    make_go_collect,
    observation,
)

POOLED = 4096  # items of an observation, such that a batch of 8 comes from the pool


@OWN_MEMORY
@isolated()
def test_dropping_or_closing_a_buffer_frees_its_memory():
    def drop_in():
        steps = ReplayMemory(400)
        for n in range(400):
            steps.push(observation(n, MB // 64), n, observation(n + 1, MB // 64), 0.0)
        return steps

    def sampled():
        buffer = filled(400, MB // 64)
        buffer.sample(100)  # leaves spare blocks in the pool
        return buffer

    filled()
    gc.disable()  # a buffer that waits for the cycle collector holds gigabytes meanwhile
    start = memory()
    for make, close in [(sampled, False), (sampled, True), (drop_in, False)]:
        buffer = make()
        assert memory() > start + 40 * MB
        if close:
            buffer.close()
        else:
            del buffer
        assert memory() < start + 15 * MB


@OWN_MEMORY
@isolated()
def test_many_short_lived_buffers_leave_no_mappings():
    exercise(filled())
    start = memory("mapped")
    for _ in range(1000):
        filled(2)
    assert memory("mapped") < start + 400 * MB  # Go may start a thread or two


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[3:, ::2].T, memoryview])
def test_an_output_is_not_recycled_while_a_view_lives(view):
    buffer = filled(50, POOLED)
    kept = view(buffer.sample(8).obs)
    expected = np.array(kept)
    for _ in range(50):
        check(buffer.sample(8)).obs.fill(-1)
    buffer.close()
    del buffer
    gc.collect()
    assert np.array_equal(kept, expected)


def test_a_tensor_keeps_its_block():
    pytest.importorskip("torch")
    buffer = fill(ReplayBuffer(50, device="cpu"), range(50), POOLED)
    kept = buffer.sample(8).obs[2:].detach()
    expected = kept.clone()
    for _ in range(50):
        buffer.sample(8).obs.fill_(-1)
    buffer.close()
    assert kept.equal(expected)


def test_outputs_overlap_neither_each_other_nor_the_buffer():
    buffer = filled(50, POOLED)
    batches = [buffer.sample(8) for _ in range(40)]  # more than the pool keeps
    arrays = [array for batch in batches for array in (batch.obs, batch.next_obs)]
    assert not any(np.may_share_memory(a, b) for a, b in itertools.combinations(arrays, 2))
    for array in arrays:
        array.fill(-1)
    check(buffer.get(buffer.ids()))


@isolated()
def test_the_pool_recycles_blocks_and_is_bounded():
    pool = _bridge.Pool()
    np.frombuffer(pool.take(MB), np.uint8).fill(7)
    assert np.frombuffer(pool.take(MB), np.uint8).all()  # fresh pages would be zeros
    start = memory("mapped")
    for size in range(1, 300):
        pool.take(size * MB)
        assert memory("mapped") < start + 260 * MB


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("others", ctypes.c_size_t * 7),
        ("used", ctypes.c_size_t),
        ("rest", ctypes.c_size_t * 2),
    )


@needs("glibc 2.33", LINUX and hasattr(ctypes.CDLL(None), "mallinfo2"))
@isolated(PYTHONMALLOC="malloc")
def test_no_call_leaks():
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    buffer, obs, ids = filled(), observation(0), np.array([-1])
    # More spans than the bridge keeps on its stack.
    wide, leaves = ReplayBuffer(2), dict.fromkeys("abcdefghijklmno", obs)

    def refused():
        with contextlib.suppress(IndexError):
            buffer.get(ids)

    calls = {
        "add": lambda: buffer.add(obs.copy(), 0, 0.0, obs, False),
        "wide add": lambda: wide.add(leaves, 0, 0.0, leaves, False),
        "sample": lambda: buffer.sample(4),
        "update": lambda: buffer.update_priorities(ids.copy(), [1.0]),
        "end_episode": buffer.end_episode,
        "stats": buffer.stats,
        "error": refused,
    }
    for name, call in calls.items():
        used = []
        for _ in range(3):
            for _ in range(1000):
                call()
            gc.collect()
            used.append(mallinfo().used)
        # A leak shows in every round, at 32 bytes a call or more. A cache fills once.
        assert np.diff(used).min() < 8000, (name, used)


@ADDRESS_LIMIT
@isolated()
def test_too_little_address_space_for_the_runtime():
    buffer = ReplayBuffer(10, sampler=Prioritized())
    with address_space(500 * MB), pytest.raises(MemoryError, match="ulimit -v"):
        fill(buffer, [0])
    exercise(buffer)


@ADDRESS_LIMIT
@isolated(GOMAXPROCS="8")
def test_the_least_address_space_that_loads_is_enough_to_run():
    buffer = ReplayBuffer(10, sampler=Prioritized())
    for room in range(1000 * MB, 4000 * MB, 10 * MB):
        with address_space(room), contextlib.suppress(MemoryError):
            exercise(buffer)
            break
    assert len(buffer) == 5


@ADDRESS_LIMIT
@pytest.mark.parametrize("shared", [False, True])
@isolated(GOMAXPROCS="16")
def test_a_buffer_that_cannot_grow_stays_usable(shared):
    size = MB // 64
    buffer = fill(ReplayBuffer(100_000, shared=shared), [0], size)
    with address_space(600 * MB):
        with pytest.warns(RuntimeWarning, match="will take 13"), pytest.raises(MemoryError):
            fill(buffer, range(1, 100_000), size)
        stored = len(buffer)
        assert stored > 100
        assert check(buffer.get([0, stored - 1])).action.tolist() == [0, stored - 1]
        with pytest.raises(MemoryError):
            buffer.sample(10_000)
        make_go_collect()  # the first time, this starts threads, which need room
    fill(buffer, range(stored, stored + 50), size)
    check(buffer.sample(32))
    assert (len(buffer), buffer.stats()["episodes"]) == (stored + 50, 1)


@ADDRESS_LIMIT
@FORK
@isolated()
def test_a_process_that_cannot_map_what_another_has_added_can_try_again():
    buffer = fill(ReplayBuffer(100, shared=True), [0], MB // 64)
    in_child(fill, buffer, range(1, 100), MB // 64)
    with address_space(100 * MB), pytest.raises(MemoryError, match="cannot map"):
        len(buffer)
    assert check(buffer.get([99])).action == 99
