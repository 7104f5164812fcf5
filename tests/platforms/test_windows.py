"""What only Windows does: it charges for untouched memory, and guards files that are open."""

import ctypes
import importlib
import stat
import threading

import numpy as np
import pytest

import goreplay
from goreplay import ReplayBuffer, ReplayMemory
from goreplay._native import free_memory, system
from support.checkpoint_kit import buffer_of, names_in, newest
from support.platforms import ON_WINDOWS
from support.process import memory
from support.safety_kit import MB, check, fill, filled, isolated, observation

pytestmark = ON_WINDOWS
HUGE = 2**31 - 1


@pytest.mark.filterwarnings("ignore:goreplay. this .* holds")
@pytest.mark.parametrize("kind", ["buffer", "prioritized", "drop-in", "deque", "zeros"])
def test_a_huge_capacity_is_not_committed(kind):
    filled()
    before = memory("committed")
    if kind == "drop-in":
        kept = ReplayMemory(HUGE)
        kept.push(observation(1), 1, observation(2), 0.0)
    elif kind == "deque":
        kept = goreplay.deque([observation(1)], HUGE)
    elif kind == "zeros":
        kept = goreplay.zeros((10**8, 64), np.int64)  # it commits a quarter of a byte for each row
        kept[-1] = 1
    else:
        sampler = goreplay.Prioritized() if kind == "prioritized" else goreplay.Uniform()
        kept = fill(ReplayBuffer(HUGE, sampler=sampler), range(100))
        check(kept.sample(8))
    assert memory("committed") < before + 64 * MB


def test_the_memory_that_is_available_is_known():
    room, where = free_memory.available()
    assert MB < room < 2**50
    assert where in ("in memory", "under Windows' commit limit")


@isolated()
def test_loading_go_leaves_crash_reports_as_they_were():
    kernel = ctypes.WinDLL("kernel32")
    kernel.SetErrorMode(0)
    filled()
    assert kernel.GetErrorMode() == 0


def test_a_numpy_with_short_integers_is_refused(monkeypatch):
    monkeypatch.setattr(np, "dtype", lambda _: np.int32(0).dtype)
    with pytest.raises(ImportError, match="needs NumPy 2"):
        importlib.reload(system.windows)


@pytest.fixture
def path(tmp_path):
    buffer_of(3).save(tmp_path / "run")
    return tmp_path / "run"


def test_a_save_waits_for_a_reader_of_the_old_file(path):
    reader = path.open("rb")
    closer = threading.Timer(0.5, reader.close)
    closer.start()
    buffer_of(9).save(path)
    closer.join()
    assert (newest(path), names_in(path.parent)) == (8, ["run"])


def test_a_reader_that_stays_fails_the_save_and_keeps_the_old_file(path, monkeypatch):
    monkeypatch.setattr(system.windows, "_PATIENCE_SECONDS", 0.1)
    with path.open("rb"), pytest.raises(PermissionError, match=r"open in another program.*run"):
        buffer_of(9).save(path)
    assert (newest(path), names_in(path.parent)) == (2, ["run"])


def test_a_read_only_file_is_kept(path):
    path.chmod(stat.S_IREAD)
    with pytest.raises(PermissionError, match="is read-only"):
        buffer_of(9).save(path)
    assert (newest(path), names_in(path.parent)) == (2, ["run"])
