"""A child process can use, make, ignore or drop a buffer."""

import copy
import gc
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import goreplay
from goreplay import ReplayBuffer, ReplayMemory
from support.platforms import FORK
from support.process import memory, runtimes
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
    repeating,
    run_python,
)

pytestmark = FORK
INHERITED = []


@isolated()
def test_a_child_gets_a_snapshot():
    buffer = filled()

    def overwrite():
        assert check(buffer.get(buffer.ids())).action.tolist() == list(range(100))
        fill(buffer, range(100, 300))
        assert check(buffer.sample(32)).action.min() >= 200
        assert runtimes() == 2

    in_child(overwrite)
    assert check(buffer.get(buffer.ids())).action.tolist() == list(range(100))


@isolated()
def test_a_child_uses_a_drop_in_class():
    steps = ReplayMemory(4)
    steps.push(observation(1), 1, observation(2), 0.5)

    def use():
        steps.push(observation(2), 2, None, 1.5)
        assert sorted((step.state[0], step.action) for step in steps.sample(2)) == [(1, 1), (2, 2)]

    in_child(use)
    assert len(steps) == 1


@isolated()
def test_a_childs_new_buffers_are_not_confused_with_inherited_ones():
    unused = ReplayBuffer(10)
    in_child(lambda: exercise(filled()))  # before the parent has a runtime
    old = filled()

    def make():
        new = fill(ReplayBuffer(10), range(500, 510))
        assert check(new.sample(8)).action.min() >= 500
        assert check(old.sample(8)).action.max() < 100
        assert check(fill(unused, [7]).sample(1)).action == 7

    in_child(make)


@pytest.mark.parametrize("drop", [False, True])
@isolated()
def test_a_child_that_ignores_or_drops_a_buffer_loads_nothing_and_exits(drop):
    buffers = [filled()]
    make_go_collect()
    if (pid := os.fork()) == 0:
        if drop:
            buffers.clear()
            gc.collect()
        sys.exit(runtimes())  # through the interpreter's whole shutdown
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1
    exercise(buffers[0])


@isolated()
def test_what_a_child_drops_is_freed_by_its_first_use():
    kept, dropped = filled(), [filled(400, size=MB // 64)]

    def drop():
        before = memory()
        dropped.clear()
        exercise(kept)
        assert memory() < before - 15 * MB

    in_child(drop)


@isolated()
def test_a_chain_of_ten_forks():
    buffer = filled()

    def descend(depth):
        exercise(buffer)
        assert runtimes() == depth + 1
        assert buffer.stats()["added"] == 105 + 5 * depth
        if depth < 10:
            in_child(descend, depth + 1)
        exercise(buffer)

    descend(0)


@isolated()
def test_forks_while_go_collects():
    buffer = filled()
    with repeating(make_go_collect):
        for _ in range(15):
            in_child(exercise, buffer)


@isolated()
def test_a_fork_during_another_threads_write_tears_nothing():
    # Large enough that the write releases the GIL.
    rows, size = 48, MB // 16
    buffer, versions = ReplayBuffer(rows), []
    for first in (0, 1000):
        numbers = np.arange(first, first + rows)
        obs = np.repeat(numbers[:, None], size, axis=1)
        versions.append((obs, numbers, numbers % 7, obs + 1, np.arange(rows) == rows - 1))
    turns = itertools.cycle(versions)
    buffer.extend(*next(turns))

    def whole():
        snapshot = copy.deepcopy(buffer)  # since the parent goes on writing
        assert snapshot.stats()["added"] % rows == 0
        assert (np.diff(check(snapshot.get(snapshot.ids())).action) == 1).all()

    with repeating(lambda: buffer.extend(*next(turns))):
        for _ in range(8):
            in_child(whole)


@pytest.mark.parametrize("inner", ["new", "first", "second"])
@isolated()
def test_a_fork_lets_a_thread_inside_one_buffer_reach_another(inner):
    # Python code can run anywhere under a buffer's lock: a finalizer, or a value's own methods.
    buffers = {"first": filled(), "second": filled()}
    outer = buffers["second" if inner == "first" else "first"]
    inside = threading.Event()

    def nest():
        with outer._core.engine.lock:
            inside.set()
            time.sleep(0.2)
            exercise(filled() if inner == "new" else buffers[inner])

    threading.Thread(target=nest, daemon=True).start()
    inside.wait()
    in_child(exercise, outer)


@isolated()
def test_an_interrupted_fork_gives_the_child_no_half_written_buffer():
    buffer, inside, ignored = filled(), threading.Event(), []

    def write_for_ever():
        with buffer._core.engine.lock:
            inside.set()
            threading.Event().wait()

    def refused():
        with pytest.raises(ValueError, match="closed"):
            buffer.sample(1)

    threading.Thread(target=write_for_ever, daemon=True).start()
    inside.wait()
    # Python reports an error in a fork hook, and forks all the same.
    sys.unraisablehook = ignored.append
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    in_child(refused)
    assert [report.exc_type for report in ignored] == [KeyboardInterrupt]


def test_a_ctrl_c_during_a_fork_leaves_no_lock_held():
    # This hook runs after goreplay's has taken the locks. In C, it leaves the signal pending.
    code = (
        "import _thread, os, threading\n"
        "os.register_at_fork(before=_thread.interrupt_main)\n"
        "from support.safety_kit import *\n"
        "buffer, sys.unraisablehook = filled(), lambda report: None\n"
        "with contextlib.suppress(KeyboardInterrupt):\n"
        "    os.fork() or os._exit(0)\n"
        "    os.wait()\n"
        "thread = threading.Thread(target=lambda: (exercise(buffer), filled()), daemon=True)\n"
        "thread.start(); thread.join(30); assert not thread.is_alive()"
    )
    done = run_python(code)
    assert done.returncode == 0, done.stderr


def test_a_child_works_after_the_package_is_replaced_on_disk():
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(goreplay.__file__).parent, Path(folder, "goreplay"))
        done = run_python(
            f"sys.path.insert(0, {folder!r})\n"
            "from support.safety_kit import *\n"
            "buffer = filled()\n"
            f"[extension] = Path({folder!r}).glob('goreplay/_native/_go.*so')\n"
            "extension.unlink(); extension.write_text('another version')\n"
            "in_child(exercise, buffer)"
        )
    assert done.returncode == 0, done.stderr


def count_inherited(_):
    exercise(INHERITED[0])
    return len(INHERITED[0])


@isolated()
def test_a_pool_that_replaces_its_workers():
    INHERITED.append(filled())
    # New workers are forked from one of the pool's own threads.
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        assert pool.map(count_inherited, range(6), chunksize=1) == [100] * 6


def draw(buffer):
    return tuple(check(buffer.sample(16)).ids.tolist())


def send_draw(buffer, pipe):
    pipe.send(draw(buffer))


def draws_of_a_family(method, seed):
    context, buffer, draws = multiprocessing.get_context(method), filled(seed=seed), []
    for _ in range(2):
        ours, theirs = context.Pipe()
        child = context.Process(target=send_draw, args=(buffer, theirs))
        child.start()
        theirs.close()
        draws.append(ours.recv())
        child.join()
    return [draw(buffer), *draws]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated()
def test_children_draw_differently_yet_reproducibly(method):
    draws = draws_of_a_family(method, seed=1)
    assert draws == draws_of_a_family(method, seed=1)
    assert len({*draws, *draws_of_a_family("fork", seed=2)}) == 6
    assert draws[0] == draw(filled(seed=1))  # having children does not move the parent


@isolated()
def test_grandchildren_draw_differently_when_their_parents_never_drew():
    buffer, (ours, theirs) = filled(), multiprocessing.Pipe()
    for _ in range(2):
        in_child(send_draw, buffer, theirs)
        in_child(in_child, send_draw, buffer, theirs)
        in_child(in_child, in_child, send_draw, buffer, theirs)
    assert len({draw(buffer), *(ours.recv() for _ in range(6))}) == 7


@isolated()
def load_two_epochs():
    from torch.utils.data import DataLoader, IterableDataset

    class Draws(IterableDataset):
        def __iter__(self):
            return (draw(buffer) for _ in range(3))

    buffer = filled()
    loader = DataLoader(Draws(), batch_size=None, num_workers=2, multiprocessing_context="fork")
    assert len({tuple(ids) for _ in range(2) for ids in loader}) == 12


def test_data_loader_workers_never_repeat_a_batch(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("PYTHONWARNINGS", "ignore::UserWarning")  # about few cores
    load_two_epochs()
