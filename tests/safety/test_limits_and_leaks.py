"""At the system's limits a call raises, and no descriptor, memory or disk outlasts its need."""

import contextlib
import gc
import itertools
import mmap
import multiprocessing
import os
import sys
import tempfile
import threading
import time

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer, Uniform
from goreplay.compat import td_memory
from support.platforms import ADDRESS_LIMIT, FORK, OWN_MEMORY, PROC, SHARING, case
from support.process import address_space, memory
from support.safety_kit import MB, check, exercise, fill, filled, in_child, isolated
from support.sharing_kit import until, watch_files

MANY = 2_000_000
SAMPLERS = {"distinct": Uniform(replace=False), "prioritized": Prioritized()}


def of_many(sampler, **options):
    buffer, numbers = (
        ReplayBuffer(MANY, sampler=SAMPLERS[sampler], seed=0, **options),
        np.arange(MANY),
    )
    buffer.extend(numbers, numbers, numbers, numbers + 1, numbers < 0)
    return buffer, numbers


@ADDRESS_LIMIT
@pytest.mark.parametrize("sampler", SAMPLERS)
@isolated()
def test_a_huge_call_raises_whatever_room_it_has_and_changes_nothing(sampler):
    (buffer, numbers), (twin, _) = of_many(sampler), of_many(sampler)
    errors = numbers / MANY
    for call in [
        lambda x: x.sample(MANY).ids[-9:].tolist(),
        lambda x: x.sample_sequences(MANY // 4, 4).ids[-9:].tolist(),
        lambda x: x.update_priorities(numbers, errors),
    ]:
        for room in itertools.count(0, 12 * MB):
            with address_space(room), contextlib.suppress(MemoryError):
                result = call(buffer)
                break
        assert result == call(twin)
    assert buffer.stats() == twin.stats()


@ADDRESS_LIMIT
@isolated()
def test_go_has_room_to_refuse_when_the_process_has_none():
    buffer, numbers = of_many("prioritized")
    ids, errors = numbers[:200_000], np.ones(200_000)
    for _ in range(2):
        with address_space(0):
            # So many messages are garbage enough for Go to need more memory for its bookkeeping.
            for _ in range(2_000):
                with pytest.raises(MemoryError, match="memory to work in"):
                    buffer.update_priorities(ids, errors)
            mmap.mmap(-1, MB).close()  # and it could have had more
        buffer.update_priorities(ids, errors)


@OWN_MEMORY
@pytest.mark.parametrize("shared", [False, case(True, needing=SHARING)])
@pytest.mark.parametrize("sampler", SAMPLERS)
@isolated()
def test_the_scratch_of_a_huge_call_does_not_stay(sampler, shared):
    buffer, numbers = of_many(sampler, shared=shared)
    errors, before = numbers / MANY, memory()
    assert buffer.sample(MANY).ids.mean() == pytest.approx(MANY / 2, rel=0.01)
    buffer.update_priorities(numbers, errors)
    buffer._core.engine._pool.close()  # the blocks of outputs are kept on purpose
    assert memory() - before < 8 * MB


@ADDRESS_LIMIT
@isolated()
def test_the_largest_compressed_frames_need_nothing_of_gos_heap():
    buffer, frames = ReplayBuffer(3, compress=True), np.zeros((9, 16 * MB), np.uint8)
    frames[:, :MB] = np.random.default_rng(0).integers(256, size=(9, MB), dtype=np.uint8)
    buffer.add(frames[0], 0, 0, frames[1], False)
    with address_space(60 * MB):
        for t in range(1, 8):
            buffer.add(frames[t], 0, 0, frames[t + 1], False)
            assert np.array_equal(buffer.get([t], fields="obs").obs[0, :MB], frames[t, :MB])


@contextlib.contextmanager
def no_more_threads():
    import resource

    if os.getuid() == 0:  # root is exempt
        os.setuid(54321)
    limits = resource.getrlimit(resource.RLIMIT_NPROC)
    resource.setrlimit(resource.RLIMIT_NPROC, (1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NPROC, limits)


@PROC
@FORK
@isolated(GOMAXPROCS="32")
def test_at_the_limit_of_threads_loading_raises_and_a_loaded_runtime_goes_on():
    buffer = filled(100, 4096)

    def child():
        with no_more_threads(), pytest.raises(RuntimeError, match="ulimit -u"):
            len(buffer)

    def loaded_child():
        small, batches = filled(), buffer.prefetch(256, ahead=4)
        len(buffer)
        with no_more_threads():
            for _ in range(20):
                check(buffer.sample(256))
                check(next(batches))
                exercise(small.clear() or small)

    in_child(child)
    in_child(loaded_child)


@FORK
@isolated()
def test_a_child_and_a_grandchild_can_import_goreplay_anew():
    def reimport(generations):
        for name in [name for name in sys.modules if name.startswith("goreplay")]:
            del sys.modules[name]
        import goreplay
        from goreplay._native import loader

        buffer = fill(goreplay.ReplayBuffer(50), range(50), 4096)
        for _ in range(8):
            check(buffer.sample(256))
            with contextlib.suppress(ValueError):
                loader.bindings().Open("?" * MB, 0)
        if generations:
            in_child(reimport, generations - 1)

    exercise(filled())
    in_child(reimport, 2)


def open_files():
    gc.collect()
    return sorted(os.listdir("/proc/self/fd"))


@SHARING
@FORK
@pytest.mark.parametrize("closed", ["after the pool", "inside the pool"])
@isolated()
def test_tasks_that_never_ran_do_not_keep_a_closed_buffer(closed):
    from multiprocessing.resource_sharer import _resource_sharer

    with multiprocessing.get_context("fork").Pool(1) as pool:
        buffer = fill(ReplayBuffer(10, shared=True), range(10))
        in_use = watch_files(buffer)
        pool.apply_async(time.sleep, [60])
        for _ in range(7):
            pool.apply_async(len, [buffer])
        until(lambda: len(_resource_sharer._cache) == 14)
        if closed == "inside the pool":
            buffer.close()
            assert in_use() == 2
    buffer.close()
    until(lambda: in_use() == 0, seconds=0 if closed == "after the pool" else 10)


@SHARING
@isolated()
def test_a_buffer_in_a_pipe_can_be_received_after_its_sender_has_closed_it():
    buffer, (here, there) = fill(ReplayBuffer(10, shared=True), range(10)), multiprocessing.Pipe()
    sender = threading.Thread(target=there.send, args=[buffer])
    sender.start()
    sender.join()
    buffer.close()
    assert len(here.recv()) == 10


def interrupted_at(opcode, action):
    """Raise KeyboardInterrupt before one bytecode of goreplay's, and say if it came to that."""
    remaining = itertools.count(opcode, -1)

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(remaining) == 0:
            raise KeyboardInterrupt
        opens_files = ("shared.py", "atomic.py", "storing.py", "posix.py")
        return trace if frame.f_code.co_filename.endswith(opens_files) else None

    sys.settrace(trace)
    try:
        _ = action()  # it is dropped only once the tracing is over
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@SHARING
@pytest.mark.parametrize("name", ["create", "save", "load"])
@isolated("-Wignore::ResourceWarning")
def test_an_interrupt_at_any_bytecode_leaks_no_descriptor(name):
    with tempfile.TemporaryDirectory() as folder:
        path, memory = os.path.join(folder, "run"), td_memory.ReplayMemory(5)
        memory.save(path)
        action = {
            "create": lambda: ReplayBuffer(5, directory=folder),
            "save": lambda: memory.save(path),
            "load": lambda: td_memory.ReplayMemory.load(path),
        }[name]
        action()
        before, opcode = open_files(), 0
        while interrupted_at(opcode, action):
            opcode += 1
        assert opcode > 100 or sys.version_info[:2] == (3, 12)  # whose tracing of opcodes is broken
        assert open_files() == before


@SHARING
@pytest.mark.parametrize("history_length", [None, 32])
def test_an_extend_keeps_little_more_disk_than_it_fills(history_length, tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(2004, 84, 84), dtype=np.uint8)
    if not history_length:
        frames = np.lib.stride_tricks.sliding_window_view(frames, 4, 0).transpose(0, 3, 1, 2)
    with ReplayBuffer(5000, history_length=history_length, directory=tmp_path) as buffer:
        flags = np.zeros(len(frames) - 1, bool)
        for _ in range(2):
            ids = buffer.extend(frames[:-1], flags, flags, frames[1:], flags)
            assert os.fstat(buffer._core.engine.disk).st_blocks * 512 < 48 * MB
            assert np.array_equal(buffer.get(ids[-1:]).next_obs.ravel()[-9:], frames.ravel()[-9:])


@pytest.mark.parametrize("on_disk", [False, case(True, needing=SHARING)])
def test_a_step_can_have_as_many_compressed_leaves_as_the_limit_says(on_disk, tmp_path):
    def observe(t):
        return {str(n): np.full(64 + n, t / 3, np.float32) for n in range(255)}

    with ReplayBuffer(10_000, compress=True, directory=tmp_path if on_disk else None) as buffer:
        for t in range(3):
            buffer.add(observe(t), 0, 0, observe(t + 1), False)
        got = buffer.get([2]).next_obs
    assert all(np.array_equal(got[key][0], value) for key, value in observe(3).items())
