"""How a save reaches the disk on macOS. The module runs on Linux too, with its one call watched."""

import errno
import importlib
import os
import stat

import pytest

from goreplay._native import system
from support.checkpoint_kit import buffer_of, names_in, newest
from support.platforms import POSIX_FILES

pytestmark = POSIX_FILES


@pytest.fixture
def watch(monkeypatch):
    """A function that has F_FULLFSYNC fail with an errno, or not, and returns the list of calls."""
    macos = importlib.import_module("goreplay._native.system.macos")
    monkeypatch.setattr(system, "replace_durably", macos.replace_durably)
    calls, replace = [], os.replace

    def note(call, file):
        calls.append((call, "folder" if stat.S_ISDIR(os.fstat(file).st_mode) else "file"))

    def rename(old, new):
        replace(old, new)
        if not new.endswith(".tmp"):  # a save first tries whether the folder allows a rename
            calls.append("rename")

    def start(failure=None):
        def control(file, command):
            assert command == getattr(macos.fcntl, "F_FULLFSYNC", 51)
            note("full", file)
            if failure:
                raise OSError(failure, os.strerror(failure))

        monkeypatch.setattr(macos.fcntl, "fcntl", control)
        monkeypatch.setattr(os, "fsync", lambda file: note("plain", file))
        monkeypatch.setattr(os, "replace", rename)
        return calls

    return start


def test_the_drives_cache_is_flushed_before_and_after_the_rename(watch, tmp_path):
    calls = watch()
    buffer_of(3).save(tmp_path / "run")
    assert calls == [("full", "file"), "rename", ("full", "folder")]


def test_a_file_system_without_the_call_gets_a_plain_sync(watch, tmp_path):
    calls = watch(errno.ENOTSUP)
    buffer_of(3).save(tmp_path / "run")
    assert calls[:3] == [("full", "file"), ("plain", "file"), "rename"]
    assert newest(tmp_path / "run") == 2


def test_a_failed_flush_fails_the_save(watch, tmp_path):
    watch(errno.EIO)
    with pytest.raises(OSError, match="run") as caught:
        buffer_of(3).save(tmp_path / "run")
    assert (caught.value.errno, names_in(tmp_path)) == (errno.EIO, [])
