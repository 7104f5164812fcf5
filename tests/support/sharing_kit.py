"""Forked peers, and ways to see who holds a shared buffer's lock and files."""

import contextlib
import mmap
import os
import signal
import time
import traceback

import numpy as np

STRESS = os.environ.get("GOREPLAY_STRESS") == "1"
# `make soak` runs each test that kills processes this many times, with other delays.
SEEDS = range(int(os.environ.get("GOREPLAY_ROUNDS", "1")))


def counters(count):
    """Integers that forked children share with their parent."""
    return np.frombuffer(mmap.mmap(-1, 8 * count), np.int64)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.0005)


class Peer:
    """A forked child that calls a function. A `with` block kills it at its end."""

    def __init__(self, function, *args):
        self.status, self.pid = None, os.fork()
        if self.pid == 0:
            try:
                function(*args)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)

    def join(self):
        if self.status is None:
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert self.status in (0, -signal.SIGKILL)
        return self.status

    def kill(self):
        if self.status is None:
            os.kill(self.pid, signal.SIGKILL)
        return self.join()

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def holds(self, buffer):
        """A robust mutex starts with words that name its owner's thread."""
        words = np.frombuffer(os.pread(descriptors(buffer)[0], 16, 0), np.uint32)
        return self.pid in words & 0x3FFFFFFF

    def stop_inside(self, buffer):
        """Freeze the child at some instruction that it runs under the buffer's lock."""

        def caught():
            os.kill(self.pid, signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(self.pid, os.WUNTRACED)[1])
            return self.holds(buffer) or self.resume()

        until(caught)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


def descriptors(buffer):
    return buffer._core.engine._descriptors


@contextlib.contextmanager
def locked_by_a_peer(buffer):
    def hold():
        with buffer._core.engine.lock:
            signal.pause()

    with Peer(hold) as peer:
        until(lambda: peer.holds(buffer))
        yield peer


def watch_files(buffer):
    """A function that counts the buffer's files that any process still has open or mapped.

    An flock lasts as long as the descriptors and mappings that come from the one that took it.
    """
    import fcntl  # Windows has no such module, and must be able to collect the tests

    witnesses = []
    for descriptor in descriptors(buffer):
        assert os.fstat(descriptor).st_nlink == 0  # so it goes with them
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        witnesses.append(os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY))

    def in_use(witness):
        try:
            return fcntl.flock(witness, fcntl.LOCK_SH | fcntl.LOCK_NB) is not None
        except BlockingIOError:
            return True

    return lambda: sum(map(in_use, witnesses))
