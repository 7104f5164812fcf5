"""A memory profiler lists the collector's objects, and must find none that is half built."""

import gc
import sys

import pytest

from goreplay import List, Prioritized, ReplayBuffer
from goreplay._native import _bridge
from support.safety_kit import check, fill, isolated


class Profiler:
    """Keeps and reads every new tuple and list, as another thread could at this moment."""

    def __init__(self):
        self.kept = []

    def look(self):
        self.kept += [x for x in gc.get_objects(0) if type(x) in (tuple, list)]
        for found in self.kept:
            for _ in found:
                pass


class SlowLock:
    """Has the profiler look while a call waits for the lock."""

    def __init__(self, profiler):
        self.acquire, self.release = profiler.look, lambda: None


@pytest.mark.parametrize("call", ["len", "add", "sample", "item"])
@isolated()
def test_a_call_that_waits_for_the_lock(call):
    buffer, items = fill(ReplayBuffer(10, sampler=Prioritized()), range(5)), List([(1, 2.0)])
    gc.collect()
    gc.disable()
    for engine in (buffer._core.engine, items._items.table.engine):
        engine.lock = _bridge.Lock(SlowLock(Profiler()))
    assert {
        "len": lambda: len(buffer) == 5,
        "add": lambda: len(fill(buffer, [5])) == 6,
        "sample": lambda: len(check(buffer.sample(3)).ids) == 3,
        "item": lambda: items[0] == (1, 2.0),
    }[call]()


@isolated()
def test_a_batch_whose_arrays_are_being_made():
    profiler = Profiler()
    buffer = fill(ReplayBuffer(10), range(5), size=4096)
    buffer.sample(64)
    gc.collect()
    gc.disable()
    sys.setprofile(lambda frame, event, _: event == "call" and profiler.look())
    check(buffer.sample(64))
    sys.setprofile(None)
    assert profiler.kept
