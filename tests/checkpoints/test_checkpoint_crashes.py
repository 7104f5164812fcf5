"""Whatever befalls a save, the path holds a whole checkpoint and the folder stays tidy."""

import contextlib
import errno
import math
import multiprocessing
import os
import random
import shutil
import signal
import stat
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from goreplay import ReplayBuffer
from goreplay._checkpoint import atomic
from goreplay._native import system, transfer
from support import checkpoint_kit
from support.checkpoint_kit import SYNC, add, buffer_of, halfway, memory_of, names_in, newest
from support.platforms import CAN_FORK, FORK, MACOS, POSIX_FILES, SHARING, WINDOWS, case
from support.safety_kit import in_child
from support.sharing_kit import SEEDS, STRESS

SUBJECTS = {
    "private": lambda: buffer_of(600, 512),
    "shared": lambda: buffer_of(600, 512, shared=True),
    "compat": lambda: memory_of(600, 512),
}
SHARED = case("shared", needing=SHARING)
BUFFERS = ["private", SHARED]
NAMES = [*BUFFERS, "compat"]


@pytest.fixture
def path(tmp_path):
    """It holds steps 0 to 2."""
    buffer_of(3, 512).save(tmp_path / "run")
    return tmp_path / "run"


def assert_untouched(path):
    assert (newest(path), names_in(path.parent)) == (2, ["run"])


def kill_a_saver(path, seconds):
    """Returns the last step that it had reported."""
    context = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
    reports, to_parent = context.Pipe(duplex=False)
    saver = context.Process(target=checkpoint_kit.save_for_ever, args=(path, to_parent))
    saver.start()
    to_parent.close()
    try:
        reported = reports.recv()
        time.sleep(seconds)
        assert saver.is_alive()
    finally:
        saver.kill()
        saver.join()
    with reports, contextlib.suppress(EOFError):
        while True:
            reported = reports.recv()
    return reported


@pytest.mark.stress
@pytest.mark.parametrize("seed", SEEDS)
def test_kills_at_random_points_of_a_save(path, seed):
    # Without fork, each kill costs the start of an interpreter.
    wanted = 200 if STRESS else 20 if CAN_FORK else 4
    buffer, delays, strays = buffer_of(1000, 512), random.Random(seed), set()
    start = time.monotonic()
    buffer.save(path)
    duration, in_mid_save = time.monotonic() - start, 0
    for _ in range(20 * wanted):
        reported = kill_a_saver(path, delays.uniform(0, 2 * duration))
        assert newest(path) in (reported, reported + 1)
        left = set(names_in(path.parent)) - {"run"}
        assert len(left) <= 2  # a save first tries the folder with two files
        in_mid_save += bool(left - strays)  # only such a kill leaves a new file
        strays |= left
        if in_mid_save == wanted:
            break
    assert in_mid_save == wanted
    buffer.save(path.with_name("other"))
    assert names_in(path.parent) == ["other", "run"]


def test_only_the_files_of_dead_saves_are_removed(path):
    def temporary(host, number, age=0):
        file = path.with_name(f".goreplay-{host}-{number:016x}.tmp")
        file.touch()
        os.utime(file, (time.time() - age,) * 2)
        return file

    here, elsewhere = atomic._host(), f"{int(atomic._host(), 16) ^ 1:08x}"
    temporary(here, 1)
    temporary(elsewhere, 2, age=4000)
    kept = [temporary(here, 3), temporary(elsewhere, 4), temporary("mine", 5, 4000), path]
    kept[0].unlink()
    with system.create_held(str(kept[0]), None):
        os.utime(kept[0], (time.time() - 4000,) * 2)
        buffer_of(1).save(path)
    assert names_in(path.parent) == sorted(file.name for file in kept)


@pytest.mark.parametrize(
    ("call", "code", "action"),
    [("lseek", errno.ESPIPE, "out of order"), ("write", errno.EINVAL, "out of order"),
     ("replace", errno.ENOSYS, "renaming")],
)  # fmt: skip
def test_a_folder_like_object_storage_is_refused_before_any_step_is_written(
    call, code, action, path, monkeypatch
):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    buffer = buffer_of(5)
    with monkeypatch.context() as patch:
        patch.setattr(os, call, refuse)
        patch.setattr(transfer, "save", None)
        with pytest.raises(OSError, match=f"{action}.*Save to a local disk, and copy the file"):
            buffer.save(path)
    assert_untouched(path)


@FORK
@pytest.mark.parametrize("name", NAMES)
def test_a_disk_that_fills_in_mid_save(name, path):
    import resource

    def fail_and_recover():
        subject = SUBJECTS[name]()
        subject.save(other := path.with_name("other"))
        size, limits = other.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
        other.unlink()
        for room in (0, 5000, size // 2, size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            with pytest.raises(OSError, match="cannot write the checkpoint") as caught:
                subject.save(path)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
            assert_untouched(path)
        subject.save(path)
        assert path.stat().st_size == size

    in_child(fail_and_recover)


def test_a_disk_that_is_too_full_is_refused_before_the_first_byte(path, monkeypatch):
    monkeypatch.setattr(system, "free_space", lambda _: 1000)
    with pytest.raises(OSError, match=r"needs 2\.5 MB, and the disk has 1\.0 kB free") as caught:
        buffer_of(600, 512).save(path)
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(path))
    assert_untouched(path)


def test_the_free_space_is_that_of_the_files_disk(path):
    with path.open("rb") as file:
        free = system.free_space(file.fileno())
    disk = shutil.disk_usage(path.parent)
    if MACOS and sys.version_info < (3, 13):
        assert free == math.inf
    else:
        assert disk.free / 2 < free <= disk.total


@POSIX_FILES
def test_a_disk_that_does_not_know_its_size_is_not_full(path, monkeypatch):
    space = SimpleNamespace(f_bfree=0, f_frsize=100, f_blocks=0)
    monkeypatch.setattr(os, "fstatvfs", lambda _: space)
    buffer_of(9).save(path)
    assert newest(path) == 8


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failure_after_the_last_byte(call, path, monkeypatch):
    monkeypatch.setattr(*(SYNC if call == "fsync" else (os, call)), failing(errno.ENOSPC))
    with pytest.raises(OSError, match=r"No space.*run'"):
        buffer_of(9).save(path)
    assert_untouched(path)


@POSIX_FILES
def test_a_file_system_without_locks_modes_or_advice(path, monkeypatch):
    import fcntl

    for module, call in ((fcntl, "flock"), (os, "fchmod"), (os, "posix_fadvise")):
        monkeypatch.setattr(module, call, failing(errno.ENOSYS), raising=False)
    monkeypatch.setattr(transfer, "_CALL_BYTES", 1000)
    buffer_of(600, 512).save(path)
    assert newest(path) == 599


def test_the_order_is_write_sync_rename_sync_folder(path, monkeypatch):
    buffer, events, fsync, replace = buffer_of(9), [], getattr(*SYNC), os.replace

    def watched_fsync(file):
        status = os.fstat(file)
        if stat.S_ISDIR(status.st_mode):
            events.append(("sync folder", os.path.samestat(status, path.parent.stat())))
        elif status.st_ino == path.stat().st_ino:
            events.append(("sync new name", True))
        else:
            (temporary,) = path.parent.glob(".*.tmp")
            events.append(("sync", newest(temporary), os.path.samestat(status, temporary.stat())))
        fsync(file)

    def watched_replace(*names, **folders):
        before = newest(path)
        replace(*names, **folders)
        if not names[1].endswith(".tmp"):  # a save first tries whether the folder allows a rename
            events.append(("rename", before, newest(path)))

    monkeypatch.setattr(*SYNC, watched_fsync)
    monkeypatch.setattr(os, "replace", watched_replace)
    buffer.save(path)
    last = "sync new name" if WINDOWS else "sync folder"
    assert events == [("sync", 8, True), ("rename", 2, 8), (last, True)]


@pytest.mark.parametrize("name", NAMES)
def test_a_thread_that_adds_waits(name, path, monkeypatch):
    subject = SUBJECTS[name]()
    subject.save(before := path.with_name("before"))
    writer = threading.Thread(target=add, args=(subject, 600, 512), daemon=True)

    def try_to_add():
        writer.start()
        writer.join(0.1)
        assert writer.is_alive()

    halfway(monkeypatch, try_to_add)
    subject.save(path)
    writer.join()
    assert path.read_bytes() == before.read_bytes()


@SHARING
@FORK
def test_a_process_that_adds_waits(path, monkeypatch):
    buffer = SUBJECTS["shared"]()
    writer = threading.Thread(target=in_child, args=(add, buffer, 600, 512), daemon=True)

    def try_to_add():
        writer.start()
        writer.join(0.5)
        assert writer.is_alive()

    halfway(monkeypatch, try_to_add)
    buffer.save(path)
    writer.join()
    assert (newest(path), len(buffer)) == (599, 601)


@pytest.fixture
def signal_halfway(monkeypatch):
    previous = signal.getsignal(signal.SIGINT)

    def arrange(handler):
        signal.signal(signal.SIGINT, handler)
        halfway(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))

    yield arrange
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("name", NAMES)
def test_ctrl_c_during_a_save(name, path, signal_halfway):
    subject = SUBJECTS[name]()
    signal_halfway(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        subject.save(path)
    assert_untouched(path)
    writer = threading.Thread(target=add, args=(subject, 600, 512), daemon=True)
    writer.start()
    writer.join(30)
    assert not writer.is_alive()


@pytest.mark.parametrize("name", NAMES)
def test_ctrl_c_during_a_load_frees_what_was_loaded(name, path, signal_halfway, monkeypatch):
    subject, engines, load_into = SUBJECTS[name](), [], transfer.Source.load_into
    subject.save(path)

    def watched(source, engine):
        engines.append(engine)  # as a traceback does
        load_into(source, engine)

    monkeypatch.setattr(transfer.Source, "load_into", watched)
    signal_halfway(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        type(subject).load(path)
    assert [engine.root for engine in engines] == [0]
    type(subject).load(path)


@pytest.mark.parametrize("name", BUFFERS)
def test_a_finalizer_may_save_and_sample_in_mid_save(name, path, monkeypatch):
    buffer, seen = SUBJECTS[name](), []

    def finalize():
        buffer.save(path)
        seen.extend([newest(path), buffer.sample(8).ids.tolist()])

    halfway(monkeypatch, finalize)
    buffer.save(path)
    assert seen == [599, ReplayBuffer.load(path).sample(8).ids.tolist()]
    assert (newest(path), names_in(path.parent)) == (599, ["run"])


CHANGES = {
    "add": lambda subject: add(subject, 600, 512),
    "update": lambda buffer: buffer.update_priorities([0], [5.0]),
    "end_episode": lambda buffer: buffer.end_episode(0),
    "clear": ReplayBuffer.clear,
    "close": ReplayBuffer.close,
}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *(("private", change) for change in CHANGES),
        *(case("shared", change, needing=SHARING) for change in CHANGES),
        ("compat", "add"),
    ],
)
def test_a_finalizer_that_changes_it_fails_the_save(name, change, path, monkeypatch):
    subject = SUBJECTS[name]()
    halfway(monkeypatch, lambda: CHANGES[change](subject))
    with pytest.raises(ValueError, match="changed or closed while it was being saved"):
        subject.save(path)
    assert_untouched(path)
