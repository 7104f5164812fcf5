"""Where Python does run under a lock, signal handlers wait until it is dropped."""

import asyncio
import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
import time

import numpy as np
import pytest

import goreplay
from goreplay import ReplayBuffer, ReplayMemory
from goreplay._native import transfer
from goreplay._native.locks import new_lock
from support.checkpoint_kit import add, buffer_of, halfway, newest
from support.handler_kit import assert_a_handler_can_join, handling
from support.platforms import FORK, POSIX_SIGNALS, SHARING, case
from support.safety_kit import fill, in_child, isolated, observation, run_python
from support.sharing_kit import locked_by_a_peer

TERM, INT = signal.SIGTERM, signal.SIGINT
SHARED = case(True, needing=SHARING)


def redraw(buffer, _):
    calls, errors = buffer._core.calls, [IndexError]
    draw = calls.draw_episodes

    def overwritten_once(*arguments):
        if errors:
            raise errors.pop()
        return draw(*arguments)

    calls.draw_episodes = overwritten_once
    buffer.sample_episodes(1)


OPERATIONS = {
    "save": lambda buffer, path: buffer.save(path),
    "load": lambda buffer, path: ReplayBuffer.load(path),
    "pickle": lambda buffer, _: pickle.loads(pickle.dumps(buffer)),
    "extend_from": lambda buffer, _: buffer.extend_from(fill(ReplayBuffer(5), range(3))),
    "be copied": lambda buffer, _: ReplayBuffer(5).extend_from(buffer),
    "close": lambda buffer, _: buffer.close(),
    "redraw": redraw,
}


@pytest.mark.parametrize("shared", [False, SHARED])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_handler_can_join_during(name, shared, tmp_path):
    buffer = fill(ReplayBuffer(10, shared=shared), range(3))
    buffer.add(observation(3), 3, 3, observation(4), True)
    buffer.save(path := tmp_path / "run")
    assert_a_handler_can_join(lambda: OPERATIONS[name](buffer, path), buffer._core.engine)


@pytest.mark.parametrize("shared", [False, SHARED])
def test_a_handler_can_join_during_the_first_add(shared):
    buffer, memory = ReplayBuffer(10, shared=shared), ReplayMemory(10)
    assert_a_handler_can_join(lambda: fill(buffer, [0]), buffer._core.engine)
    assert_a_handler_can_join(lambda: memory.push(0, 0, 1, 0.0), memory._rows.engine)


@FORK
@pytest.mark.parametrize("shared", [False, SHARED])
@isolated()
def test_a_handler_can_join_during_a_fork_and_a_childs_first_use(shared):
    buffer = fill(ReplayBuffer(10, shared=shared), range(3))
    engine, parent = buffer._core.engine, os.getpid()
    assert_a_handler_can_join(os.fork, engine)
    if os.getpid() != parent:
        os._exit(0)
    assert os.wait()[1] == 0
    in_child(assert_a_handler_can_join, lambda: buffer.sample(1), engine)


def test_a_handler_can_join_during_the_use_of_containers():
    rows, items = goreplay.zeros((5, 64)), goreplay.deque([observation(0)])

    def use():
        rows[0], rows[1, 2] = np.ones(64), 3
        view = rows[1:3]
        view += 1
        assert rows[[1]][0, 2] == 4
        pickle.dumps(rows)

    assert_a_handler_can_join(use, rows._table.engine)
    assert_a_handler_can_join(items.clear, items._items.table.engine)


@pytest.mark.parametrize("actor", ["thread", case("process", needing=[SHARING, FORK])])
@isolated()
def test_preemption_during_a_save_keeps_the_checkpoint_and_stops_the_actor(actor):
    buffer, stop = buffer_of(600, 512, shared=actor == "process"), multiprocessing.Event()
    make = multiprocessing.get_context("fork").Process if actor == "process" else threading.Thread
    worker = make(target=lambda: (stop.wait(), add(buffer, 600, 512)), daemon=True)
    worker.start()

    def handle(*_):
        stop.set()
        worker.join(10)
        raise SystemExit("hung" if worker.is_alive() else "joined")

    signal.signal(TERM, handle)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        halfway(patch, lambda: signal.raise_signal(TERM))
        with pytest.raises(SystemExit, match="joined"):
            buffer.save(path := os.path.join(folder, "run"))
        assert (newest(path), len(buffer)) == (599, 601)


def test_a_handlers_newer_checkpoint_is_the_one_that_stays(tmp_path, monkeypatch):
    buffer, path = buffer_of(600, 512), tmp_path / "run"
    halfway(monkeypatch, lambda: signal.raise_signal(TERM))
    with handling(TERM, lambda *_: (add(buffer, 600, 512), buffer.save(path))):
        buffer.save(path)
    assert newest(path) == 600


def test_a_second_ctrl_c_ends_a_save_whatever_the_handler(tmp_path, monkeypatch):
    buffer, calls = buffer_of(600, 512), []

    def insist():
        signal.raise_signal(INT)
        signal.raise_signal(INT)  # as a launcher passes on what the terminal has sent to all
        calls.append("echo")
        for _ in range(100):
            time.sleep(0.1)
            signal.raise_signal(INT)

    halfway(monkeypatch, insist)
    with handling(INT, lambda *_: calls.append("handler")), pytest.raises(KeyboardInterrupt):
        buffer.save(tmp_path / "run")
    assert (calls, os.listdir(tmp_path)) == (["echo", "handler"], [])


@SHARING
@FORK
@isolated()
def test_a_handler_runs_during_the_wait_for_a_lock():
    buffer = fill(ReplayBuffer(10, shared=True), range(3))

    def leave(*_):
        raise SystemExit

    with handling(signal.SIGALRM, leave), locked_by_a_peer(buffer):

        def wait_for_the_lock():
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            transfer.to_pieces(buffer._core.engine, buffer._core.describe)

        with pytest.raises(SystemExit):
            wait_for_the_lock()
        assert signal.getsignal(signal.SIGALRM) is leave


def test_each_handler_runs_once_after_the_last_lock_though_another_raises():
    calls = []

    def refuse(number, frame):
        calls.append(number)
        raise LookupError

    def hold():
        with new_lock():
            with new_lock():
                for number in (TERM, INT, TERM):
                    signal.raise_signal(number)
            calls.append("held")

    with handling(INT, refuse), handling(TERM, lambda number, frame: calls.append(number)):
        with pytest.raises(LookupError):
            hold()
        time.sleep(0)
    assert calls == ["held", INT, TERM]


def test_a_handler_that_is_installed_under_a_lock_stays():
    with handling(TERM, print):
        with new_lock():
            signal.signal(TERM, max)
        assert signal.getsignal(TERM) is max


@contextlib.contextmanager
def held_by_a_thread():
    inside, leave = threading.Event(), threading.Event()

    def hold():
        with new_lock():
            inside.set()
            leave.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    inside.wait()
    try:
        yield
    finally:
        leave.set()
        thread.join()


def test_another_threads_lock_and_a_lost_one_hold_no_handler_back():
    calls = []
    with handling(TERM, lambda *_: calls.append(1)), held_by_a_thread():
        new_lock().acquire()
        signal.raise_signal(TERM)
        assert calls == [1]


def test_handlers_are_held_back_though_a_thread_has_imported_the_package():
    done = run_python(
        "import signal, threading\n"
        "thread = threading.Thread(target=__import__, args=['goreplay'])\n"
        "thread.start(); thread.join()\n"
        "from goreplay._native.locks import new_lock\n"
        "signal.signal(signal.SIGTERM, lambda *_: print('handler'))\n"
        "with new_lock(): signal.raise_signal(signal.SIGTERM); print('held')"
    )
    assert done.stdout.split() == ["held", "handler"], done.stderr


@FORK
@isolated()
def test_a_child_of_another_thread_has_its_handlers_and_not_its_parents_signals():
    calls = []

    def note(*_):
        calls.append("handler")

    def child():
        assert signal.getsignal(TERM) is note
        with new_lock():
            signal.raise_signal(TERM)
            calls.append("held")
        assert calls == ["held", "handler"]

    with handling(TERM, note), new_lock():
        signal.raise_signal(TERM)
        thread = threading.Thread(target=in_child, args=[child])
        thread.start()
        thread.join()
    assert calls == ["handler"]


@POSIX_SIGNALS
@isolated()
def test_asyncio_hears_of_a_signal_once():
    async def main():
        calls, done, loop = [], asyncio.Event(), asyncio.get_running_loop()
        loop.add_signal_handler(TERM, calls.append, TERM)
        loop.add_signal_handler(signal.SIGUSR1, done.set)
        with new_lock():
            signal.raise_signal(TERM)
        signal.raise_signal(signal.SIGUSR1)
        await done.wait()
        assert calls == [TERM]

    asyncio.run(main())


@POSIX_SIGNALS
@isolated()
def test_a_handler_from_c_stays_in_front_of_pythons():
    calls = []
    signal.signal(TERM, lambda *_: calls.append(1))
    with tempfile.TemporaryFile() as file:
        faulthandler.register(TERM, file, all_threads=False, chain=True)
        with new_lock():
            signal.raise_signal(TERM)
            assert calls == []
        signal.raise_signal(TERM)
        file.seek(0)
        assert (file.read().count(b"Stack"), calls) == (2, [1, 1])


@POSIX_SIGNALS
@isolated()
def test_a_storm_of_signals_never_gets_under_a_lock_or_leaves_a_gate():
    lock, owned, armed = new_lock(), [], []

    def note(*_):
        owned.append(lock._is_owned())
        if armed:
            raise armed.pop()

    signal.signal(signal.SIGALRM, note)
    signal.signal(TERM, print)
    signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
    while len(owned) < 2000:
        with contextlib.suppress(LookupError):
            armed.append(LookupError)
            while True:
                with lock:
                    sum(range(20))
        assert (signal.getsignal(signal.SIGALRM), signal.getsignal(TERM)) == (note, print)
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert not any(owned)
