"""What a built-in does in one step, a container does in one step too, whatever other threads do."""

import contextlib
import itertools
import sys
import threading

import numpy as np
import pytest

import goreplay
from support.zeros_kit import dense, packed

every_sequence = pytest.mark.parametrize("kind", [goreplay.deque, goreplay.List])


@contextlib.contextmanager
def beside(action):
    """Call `action(n)` over and over in a thread, which takes turns with this one very often."""
    stop, started, interval = threading.Event(), threading.Event(), sys.getswitchinterval()

    def loop():
        for n in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            action(n)
            started.set()

    thread = threading.Thread(target=loop)
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        assert started.wait(30)
        yield
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)


@every_sequence
def test_a_list_made_beside_a_writer_holds_the_items_of_one_moment(kind):
    memory = kind(range(-200, 0))

    def shift(n):
        memory.append(n)
        del memory[0]

    with beside(shift):
        copies = [list(memory) for _ in range(100)]
    assert all(len(x) >= 200 and x == list(range(x[0], x[0] + len(x))) for x in copies)


def test_a_loop_sees_its_own_writes_after_another_thread_has_written():
    memory = goreplay.List([0, 0, 0])
    with beside(lambda _: memory.__setitem__(0, 1)):
        pass
    seen = []
    for item in memory:
        seen.append(item)
        if len(seen) == 1:
            memory[2] = 7
            memory.append(8)
    assert seen == [1, 0, 7, 8]


@every_sequence
def test_clear_works_beside_a_writer(kind):
    memory = kind()
    with beside(memory.append):
        for _ in range(3000):
            memory.append(-1)
            memory.clear()
    assert -1 not in list(memory)


@pytest.mark.parametrize("code", ["rows[:, 0] = 7", "rows[:][:, 0] = 7"])
@pytest.mark.parametrize("make", [packed, dense])
def test_a_write_to_part_of_each_row_undoes_no_other_write(make, code):
    rows = make((300, 3))
    with beside(lambda _: exec(code, {"rows": rows})):
        for row in range(len(rows)):
            rows[row] = 1
    assert np.all(rows[:, 1:] == 1)


def test_a_dense_array_is_never_read_in_the_middle_of_a_large_write():
    a, rows = dense((256, 100), np.float32), np.arange(256)
    with beside(lambda n: a.__setitem__(rows, np.full((256, 100), n, np.float32))):
        assert not any(np.ptp(a[rows]) for _ in range(2000))
