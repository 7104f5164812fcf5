"""Runs code that may never return. A thread does it: signals belong to the caller."""

import ctypes
import math
import threading
import time
from collections.abc import Callable

Allow = Callable[[float, float], None]  # seconds on the clock, and of CPU time


class _Stop(BaseException):
    """Not an Exception, so that the stopped code's own handlers let it through."""


def finishes(job: Callable[[Allow], None], seconds: float) -> bool:
    """Whether `job` ends in time. It may call its argument to set new limits from now."""
    deadline, cpu_deadline, stopping = time.monotonic() + seconds, math.inf, False
    done, errors = threading.Event(), list[BaseException]()

    def allow(more: float, more_cpu: float) -> None:
        nonlocal deadline, cpu_deadline
        if stopping:  # it was blocked when it was given up, and has woken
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
    """A thread that is blocked in a system call outlives this, but holds up no exit."""
    for _ in range(5):
        if thread.is_alive():
            target = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(_Stop))
            thread.join(0.1)
