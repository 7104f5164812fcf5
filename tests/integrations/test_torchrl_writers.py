"""A batch reaches the TorchRL buffer in one piece, and its writer holds up no other buffer."""

import os
import signal
import sys
import threading

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import assert_same, steps

# isort: split
import pytest
import torch

from goreplay.integrations.torchrl import ReplayBuffer
from support.platforms import FORK
from support.safety_kit import in_child


def before_each_line(action, write):
    """Call `action` wherever a signal handler or another process could interrupt `write`."""

    def trace(frame, event, _):
        if f"goreplay{os.sep}" not in frame.f_code.co_filename:
            return None
        action(frame)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        write()
    finally:
        sys.settrace(before)


def started(**options):
    buffer = ReplayBuffer(1000, seed=0, **options)
    buffer.extend(steps(4, 5))
    return buffer


def test_a_batch_is_never_seen_in_part_and_no_python_runs_under_the_lock():
    buffer, seen = started(), set()
    lock = buffer._table.engine.lock
    before_each_line(
        lambda _: seen.add((len(buffer), lock._is_owned())),
        lambda: buffer.extend(steps(4, 5, seed=1)),
    )
    assert seen == {(20, False), (40, False)}


def in_the_middle(action, buffer):
    """Call `action` once, while an `extend` is choosing its streams."""
    results = []

    def once(frame):
        if frame.f_code.co_name == "_resume" and not results:
            results.append(action())

    before_each_line(once, lambda: buffer.extend(steps(4, 5)))
    return results[0]


def test_a_handler_can_join_a_thread_that_writes_to_another_buffer():
    other = started()
    actor = threading.Thread(target=other.extend, args=[steps(4, 5)])

    def join():
        actor.start()
        actor.join(10)
        return len(other)

    assert in_the_middle(join, started()) == 40


@pytest.mark.skipif(sys.platform != "linux", reason="use after a fork needs Linux")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_write_though_a_thread_was_writing_at_the_fork():
    buffer, data, statuses = started(), steps(4, 5), []

    def fork():
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                buffer.extend(data)
            finally:
                os._exit(len(buffer))
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    forker = threading.Thread(target=fork)
    in_the_middle(lambda: (forker.start(), forker.join(30)), buffer)
    assert statuses == [40]


def test_trajectories_go_on_after_a_write_that_failed(monkeypatch):
    data = steps(4, 10)
    failed, plain = (ReplayBuffer(100, n_step=3, gamma=0.5) for _ in range(2))
    for buffer in (failed, plain):
        buffer.extend(data[:, :5])
    with monkeypatch.context() as patch:
        patch.setattr(failed._table.calls, "_pack_many", None)
        with pytest.raises(TypeError):
            failed.extend(data[:, 5:])
    for buffer in (failed, plain):
        buffer.extend(data[:, 5:])
    assert_same(failed[:], plain[:])


def test_a_handler_runs_only_once_other_threads_can_write_again():
    buffer, seen = started(), []
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(len(buffer)))
    try:
        in_the_middle(lambda: signal.raise_signal(signal.SIGTERM), buffer)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert seen == [40]


@FORK
def test_a_late_key_does_not_hide_a_childs_writes():
    buffer = ReplayBuffer(100)
    buffer.extend(steps(5))
    in_child(buffer.extend, steps(5).set("late", torch.zeros(5)))
    with pytest.raises(RuntimeError, match="shared=True"):
        len(buffer)


def test_a_load_keeps_the_constructors_check_of_the_wiring():
    buffer, unchecked = ReplayBuffer(100), ReplayBuffer(100, check_wiring=False)
    unchecked.load_state_dict(buffer.state_dict())
    assert not unchecked._buffer.check_wiring
