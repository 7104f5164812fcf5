"""Loading Go leaves the process as it was."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer
from goreplay._native import _bridge, loader
from support.platforms import FORK, LINUX, POSIX_SIGNALS, WINDOWS
from support.process import runtimes
from support.safety_kit import (
    check,
    exercise,
    fill,
    filled,
    in_child,
    isolated,
    run_python,
    signal_this_process,
)


@isolated()
def test_go_loads_on_first_use_and_once():
    buffer = ReplayBuffer(10, sampler=Prioritized())
    assert (len(buffer), runtimes()) == (0, 0)
    exercise(buffer)
    exercise(filled())
    assert runtimes() == 1


def test_nothing_optional_is_imported():
    done = run_python(
        "from support import safety_kit; safety_kit.exercise(safety_kit.filled())\n"
        "print(*{'torch', 'gymnasium', 'numpy'} & set(sys.modules))"
    )
    assert done.stdout.split() == ["numpy"], done.stderr


def process_state():
    import resource

    command = ["grep", "^Sig[IB]", "/proc/self/status"] if LINUX else ["bash", "-c", "trap"]
    signals = subprocess.run(command, restore_signals=False, capture_output=True)
    tiny = sys.float_info.min
    return {
        "signals that a child program ignores or blocks": signals.stdout,
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "directory": os.getcwd(),
        "environment": subprocess.check_output("env"),
        "denormals": (tiny / 4 * 2).hex(),
        "rounding": ((1 + tiny).hex(), (1 - tiny).hex()),
    }


@FORK
@isolated()
def test_each_load_leaves_the_process_as_it_was():
    import resource

    def load():
        before = process_state()
        exercise(filled())
        assert process_state() == before, (before, process_state())

    # Go raises a limit that is below the hard one.
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        load()
        in_child(load)


@POSIX_SIGNALS
@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"])
def test_a_broken_pipe_does_what_the_program_chose(action):
    status = 1 if action == "SIG_IGN" else -signal.SIGPIPE
    done = run_python(
        "from support.safety_kit import *\n"
        f"signal.signal(signal.SIGPIPE, signal.{action}); filled()\n"
        "reader, writer = os.pipe(); os.close(reader); os.write(writer, b'x')"
    )
    assert (done.returncode, "BrokenPipeError" in done.stderr) == (status, action == "SIG_IGN")


@isolated()
def test_ctrl_c_interrupts_and_leaves_the_buffer_whole():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    buffer = filled(size=4096)

    def interrupt(work, delay):
        threading.Timer(delay, signal_this_process, [signal.SIGINT]).start()
        while True:
            work()

    def train():
        fill(buffer, range(3), 4096)
        buffer.end_episode()
        buffer.sample(8)

    for work, delay in [
        (lambda: time.sleep(1000), 0.1),
        *((train, 0.02 + n / 997) for n in range(15)),
    ]:
        with pytest.raises(KeyboardInterrupt):
            interrupt(work, delay)
        check(buffer.get(buffer.ids()))
    # Another thread would wait for ever for a lock that was left held.
    other = threading.Thread(target=train)
    other.start()
    other.join()


@isolated()
def flush_denormals():
    import torch

    torch.set_flush_denormal(True)
    obs = np.zeros(256, np.uint32)
    obs[100] = 1
    buffer = ReplayBuffer(1)
    buffer.add(obs.view(np.float32), 0, 0.0, obs.view(np.float32), False)
    assert buffer.sample(1).obs.tobytes() == obs.tobytes()


def test_denormals_survive_a_program_that_flushes_them():
    pytest.importorskip("torch")
    flush_denormals()


@isolated("-Xfaulthandler")
def test_misuse_of_the_bindings_raises_under_faulthandler():
    go = loader.bindings()
    root = go.Open('{"store": {"capacity": 1, "fields": [{"size": 1, "item_size": 1}]}}', 0)
    with pytest.raises(ValueError, match="no buffer is open"):
        go.Len(8)
    with pytest.raises(ValueError, match="not of the kind"):
        go.EndEpisode(root, 0)
    with pytest.raises(ValueError, match="not of the kind"):
        _bridge.call(go.Masses, [np.zeros(4)], root)
    with pytest.raises(IndexError, match="slot 5"):
        _bridge.call(go.GatherLong, [np.array([5])], root, 0, 0)
    with pytest.raises(RuntimeError, match="which is a bug"):
        _bridge.call(go.Gather, [], root, 0, 0)
    with pytest.raises(ValueError, match="contiguous"):
        _bridge.call(go.Gather, [np.arange(4)[::2]], root, 0, 0)
    assert go.Len(root) == 0
    go.Close(root)
    with pytest.raises(ValueError, match="no buffer is open"):
        go.State(root)


def crash(load_first):
    import faulthandler

    if not WINDOWS:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if load_first:
        filled()
    faulthandler.enable()
    filled()
    faulthandler._read_null() if WINDOWS else ctypes.string_at(8)  # ctypes would catch it there


@pytest.mark.parametrize("load_first", [False, True])
def test_faulthandler_still_reports_a_crash_elsewhere(load_first):
    done = run_python(f"from safety.{__name__} import crash; crash({load_first})")
    assert done.returncode == (0xC0000005 if WINDOWS else -signal.SIGSEGV)
    assert ("in crash" if WINDOWS else "in string_at") in done.stderr
