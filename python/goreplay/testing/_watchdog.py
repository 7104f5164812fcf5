"""Runs code that may never return, with a time limit.

It uses a thread and not SIGALRM, because the caller (pytest-timeout, say) may be using that signal.
"""

import ctypes
import math
import threading
import time
from collections.abc import Callable

Allow = Callable[[float, float], None]  # sets new limits: wall-clock seconds, CPU seconds


class _Stop(BaseException):
    """Raised inside the job to end it. `except Exception` in the job does not catch it."""


def finishes(job: Callable[[Allow], None], seconds: float) -> bool:
    """Run `job`, and return whether it ended in time. It can restart the clock with `allow`."""
    deadline, cpu_deadline, stopping = time.monotonic() + seconds, math.inf, False
    done, errors = threading.Event(), list[BaseException]()

    def allow(more: float, more_cpu: float) -> None:
        nonlocal deadline, cpu_deadline
        if stopping:  # the job timed out while it was blocked, and has now woken up
            raise _Stop
        deadline, cpu_deadline = time.monotonic() + more, time.process_time() + more_cpu

    def work() -> None:
        try:
            job(allow)
        except BaseException as error:
            errors.append(error)
        done.set()

    thread = threading.Thread(target=work, name="goreplay check", daemon=True)
    thread.start()
    try:
        while not done.wait(0.02):
            if time.monotonic() > deadline or time.process_time() > cpu_deadline:
                return False
    finally:  # on Ctrl-C too
        if not done.is_set():
            stopping = True
            _interrupt(thread)
    if errors:
        raise errors[0]
    return True


def _interrupt(thread: threading.Thread) -> None:
    """Raise _Stop in the thread. One blocked in a system call survives, but only as a daemon."""
    for _ in range(5):
        if thread.is_alive():
            target = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(_Stop))
            thread.join(0.1)
