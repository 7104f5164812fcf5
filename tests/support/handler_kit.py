"""A signal before every line of an operation, whose handler joins a thread that needs the locks."""

import contextlib
import signal
import sys
import threading

from goreplay._native import fork, loader
from goreplay.containers._lock import LOCK


@contextlib.contextmanager
def handling(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def assert_a_handler_can_join(operation, *engines, locks=tuple):
    """The thread takes the package's own locks, those of the engines, and what `locks` returns."""
    stuck, runs, signals = [], [], []

    def take_each():
        common = [LOCK, loader.lock, fork._registry_lock]
        for lock in [*common, *(engine.lock for engine in engines), *locks()]:
            with lock:
                pass

    def join(*_):
        if not stuck:
            runs.append(thread := threading.Thread(target=take_each, daemon=True))
            thread.start()
            thread.join(10)
            if thread.is_alive():
                stuck.append(signals[-1])

    def trace(frame, event, _):
        if frame.f_globals["__name__"].startswith("goreplay."):
            signals.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            signal.raise_signal(signal.SIGTERM)
            return trace
        return None

    before = sys.gettrace()
    with handling(signal.SIGTERM, join):
        sys.settrace(trace)
        try:
            operation()
        finally:
            sys.settrace(before)
        assert signal.getsignal(signal.SIGTERM) is join
    assert stuck == []
    assert 0 < len(runs) < len(signals)  # so some did come under a lock
