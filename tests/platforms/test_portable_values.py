"""What can fail where C's `long` has 32 bits, files have a text mode, or memory comes in parts."""

import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import goreplay
from goreplay import Prioritized, ReplayBuffer, ReplayMemory
from goreplay._native import system

# By C's names, of which each system takes other pairs for the same type.
INTEGERS = [np.dtype(code).type for code in "iIlLqQ"]


def copies(subject, tmp_path):
    subject.save(tmp_path / "run")
    return subject, pickle.loads(pickle.dumps(subject)), type(subject).load(tmp_path / "run")


@pytest.mark.parametrize("kind", INTEGERS)
def test_python_ints_fill_a_leaf_of_each_integer_type(kind, tmp_path):
    values = [7, np.iinfo(kind).max, np.iinfo(kind).min]
    buffer = ReplayBuffer(9)
    for value in (kind(7), *values[1:]):
        buffer.add(0.0, value, 0, 0.0, False)
    with pytest.raises((ValueError, TypeError), match="action"):
        buffer.add(0.0, values[1] + 1, 0, 0.0, False)
    for copy in copies(buffer, tmp_path):
        actions = copy.get(copy.ids()).action
        assert (actions.tolist(), actions.dtype) == (values, np.dtype(kind))


@pytest.mark.parametrize("value", [2**40 + 1, -(2**63), *(kind(2**31 - 1) for kind in INTEGERS)])
def test_an_integer_comes_back_as_it_went_in(value):
    memory = ReplayMemory(1)
    memory.push(np.zeros(2), value, np.zeros(2), 0.0)
    for found in (memory.sample(1)[0].action, goreplay.deque([(value, 0)])[0][0]):
        assert (type(found), found) == (type(value), value)


def test_a_large_python_int_is_stored_in_a_drop_ins_ring():
    memory = ReplayMemory(4)
    memory.push(np.zeros(2), 2**40, np.zeros(2), 0.0)
    assert memory._rows.layout.columns[1].dtype == np.int64


def test_bytes_that_text_mode_would_change_survive(tmp_path):
    obs = np.frombuffer(b"\r\n\n\x1a\r" * 100, np.uint8)
    buffer = ReplayBuffer(1)
    buffer.add(obs, 0, 0, obs[::-1], False)
    for copy in copies(buffer, tmp_path):
        assert copy.sample(1).obs.tobytes() == obs.tobytes()


def test_a_ring_of_many_megabytes_fills_wraps_and_loads(tmp_path):
    capacity, steps = 300_000, np.arange(400_000)
    buffer = ReplayBuffer(capacity, sampler=Prioritized(alpha=1, eps=0), seed=0)
    obs = np.repeat(steps[:, None], 32, axis=1)  # large enough to be indexed
    for rows in np.split(steps, [1, 50, 200_000]):
        buffer.extend(obs[rows], rows, rows % 7, obs[rows] + 1, np.zeros(len(rows), bool))
        for copy in copies(buffer, tmp_path):
            batch = copy.get(copy.ids())
            assert (batch.action == steps[: rows[-1] + 1][-capacity:]).all()
            assert (batch.obs == batch.ids[:, None]).all()
            copy.update_priorities(batch.ids, batch.ids == rows[-1])
            assert (copy.sample(4).ids == rows[-1]).all()


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_the_command_works_on_a_console_that_lacks_a_files_letters(encoding, tmp_path):
    buffer = ReplayBuffer(4)
    buffer.add({"经验": 1}, 0, 0, {"经验": 2}, False)
    buffer.save(tmp_path / "经验")
    (tmp_path / "经验.py").write_bytes(
        "import random\r\nclass Memory:\r\n    def __init__(self):\r\n"
        "        self.steps = []  # 经验\r\n"
        "    def push(self, step):\r\n        self.steps.append(step)\r\n"
        "    def sample(self):\r\n        return random.choice(self.steps)\r\n".encode()
    )
    for words, status in [("inspect 经验", 0), ("check 经验.py", 2), ("inspect 经验.py", 1)]:
        done = subprocess.run(
            [sys.executable, "-m", "goreplay", *words.split()],
            cwd=tmp_path,
            env={**os.environ, "PYTHONIOENCODING": encoding},
            capture_output=True,
        )
        assert (done.returncode, b"Traceback" in done.stderr) == (status, False), done.stderr
        assert rb"\u7ecf\u9a8c" in (done.stderr if status == 1 else done.stdout)


def test_a_locked_file_keeps_a_second_locker_waiting(tmp_path):
    with (tmp_path / "lock").open("a") as first, (tmp_path / "lock").open("a") as second:

        def lock_the_second():
            with system.locked_file(second.fileno()):
                pass

        waiter = threading.Thread(target=lock_the_second, daemon=True)
        with system.locked_file(first.fileno()):
            # A forked child would have such a twin, which must not keep the lock.
            twin = os.dup(first.fileno()) if hasattr(os, "fork") else os.open(os.devnull, 0)
            waiter.start()
            waiter.join(0.2)
            assert waiter.is_alive()
        first.close()
        waiter.join(60)
        os.close(twin)
        assert not waiter.is_alive()
