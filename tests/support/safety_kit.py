"""Steps that vouch for themselves, and ways to run a test where a hang or a crash is harmless."""

import contextlib
import functools
import itertools
import linecache
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np

from goreplay import Prioritized, ReplayBuffer
from goreplay._native import loader
from goreplay.containers._lock import LOCK

MB, WINDOWS = 1 << 20, sys.platform == "win32"


def observation(number, size=64):
    return np.full(size, number, np.int64)


def fill(buffer, numbers, size=64, stream=None):
    for n in numbers:
        buffer.add(observation(n, size), n, n % 7, observation(n + 1, size), False, stream=stream)
    return buffer


def filled(capacity=100, size=64, seed=0):
    return fill(ReplayBuffer(capacity, sampler=Prioritized(), seed=seed), range(capacity), size)


def check(batch):
    """Fail unless each entry is one whole step, as `fill` made it."""
    assert (batch.obs == batch.action[:, None]).all()
    assert (batch.next_obs == batch.action[:, None] + 1).all()
    assert (batch.reward == batch.action % 7).all()
    return batch


def make_go_collect():
    """Go copies a string that it is given, and starts collecting at 4 MB."""
    for _ in range(4):
        with contextlib.suppress(ValueError):
            loader.bindings().Open("?" * MB, 0)


def exercise(buffer):
    fill(buffer, range(5), stream=99)
    batch = check(buffer.sample(16))
    assert buffer.update_priorities(batch.ids, batch.reward) == 16
    make_go_collect()


def signal_this_process(number):
    # On Windows, `os.kill` would end the process without running a handler.
    signal.raise_signal(number) if WINDOWS else os.kill(os.getpid(), number)


def interrupted_at(line, action):
    """Call `action` with a Ctrl-C before that one of the package's lines, and say if it came."""
    lines, before = itertools.count(), sys.gettrace()

    def trace(frame, event, _):
        text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
        # A tracer also fires just before a `with` lets go of its lock, where no signal can.
        is_ours = frame.f_globals["__name__"].startswith("goreplay.")
        if is_ours and event == "line" and not text.startswith("with ") and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        assert not LOCK._is_owned(), "other threads would wait for ever"
        return True
    finally:
        sys.settrace(before)
    return False


def in_child(function, *args):
    """Call a function in a forked child, and fail if it does."""
    if (pid := os.fork()) == 0:
        status = 1
        try:
            function(*args)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:  # printing can fail too, and the child must never go on to run other tests
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0


@contextlib.contextmanager
def repeating(*actions):
    """Repeat each action on a thread of its own, and fail afterwards if one has."""
    stop, errors = threading.Event(), []

    def repeat(action):
        try:
            while not stop.is_set():
                action()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=[action], daemon=True) for action in actions]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]


def alongside(action, actions, check, checks, threads=1):
    """Repeat `check` here and `action` on other threads, until both have had so many turns.

    A busy machine may hardly run a thread, so a count of checks alone would promise no overlap.
    """
    turns, deadline = [], time.monotonic() + 60
    with repeating(*[lambda: turns.append(action())] * threads):
        while (checks > 0 or len(turns) < actions) and time.monotonic() < deadline:
            check()
            checks -= 1
    assert checks <= 0
    assert len(turns) >= actions


def run_python(code, *options, seconds=120, **env):
    """Run code in a new interpreter. If it hangs, end it together with its children."""
    code = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n{code}"
    command = [sys.executable, *options, "-c", code]
    with subprocess.Popen(
        command,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=seconds)
        except BaseException:
            process.kill() if WINDOWS else os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, *output)


def isolated(*options, **env):
    """Run a test in a new interpreter, which has to exit cleanly and report nothing on stderr."""

    def decorate(test):
        @functools.wraps(test)
        def wrapper(**arguments):
            name, folder = test.__name__, Path(test.__code__.co_filename).parent
            code = f"sys.path[:0] = {[str(folder), str(folder.parent)]!r}\n"
            code += f"from {test.__module__} import {name}; {name}.__wrapped__(**{arguments!r})"
            done = run_python(code, "-Wignore::DeprecationWarning", *options, **env)
            if done.returncode or done.stderr:
                raise AssertionError(f"exit status {done.returncode}\n{done.stderr}")

        return wrapper

    return decorate
