"""Replaces several entries of a folder so that it always holds the old save or the new, whole.

A save is written to a hidden folder inside the target, and counts once that has been renamed. Its
entries then move to their places. If that is cut short, the next save or load finishes it. Whatever
else lies in the folder stays.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._native import system
from .._native.locks import new_lock

_LOCK, _WRITING, _WRITTEN = (f".goreplay-{name}" for name in ("lock", "writing", "written"))
# An empty file with this ending stands for an entry that the new save does not have.
_GONE = ".goreplay-gone"


@contextlib.contextmanager
def replacing(folder: Path, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose entries replace their namesakes if the block succeeds.

    `outdated` names entries of an older save, which go even if the new one lacks them.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _LOCK).touch()
    with reading(folder):
        _remove(new := folder / _WRITING)
        try:
            new.mkdir()
            yield new
            for name in set(outdated) - set(os.listdir(new)):
                (new / (name + _GONE)).touch()
            for path in (*new.rglob("*"), new):
                _sync(path)
            new.rename(folder / _WRITTEN)
        finally:
            shutil.rmtree(new, ignore_errors=True)
        _finish(folder)


@contextlib.contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Keep saves out of the folder, which holds a whole one meanwhile."""
    # This holds signal handlers back. One that saved here would wait for its own thread for ever.
    with new_lock(), contextlib.ExitStack() as stack:
        if os.access(folder / _LOCK, os.W_OK):  # an old save has none, and it may be read-only
            lock = stack.enter_context(open(folder / _LOCK, "a"))
            stack.enter_context(system.locked_file(lock.fileno()))
        _finish(folder)
        yield


def _finish(folder: Path) -> None:
    if not (new := folder / _WRITTEN).exists():
        return
    _sync(folder)
    entries = list(new.iterdir())
    # All the old ones go first, so that a program that reads the folder by itself finds no mixture.
    for entry in entries:
        _remove(folder / entry.name.removesuffix(_GONE))
    for entry in entries:
        if not entry.name.endswith(_GONE):
            entry.rename(folder / entry.name)
    _sync(folder)
    shutil.rmtree(new)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    is_folder = path.is_dir()
    try:
        file = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(file)
        finally:
            os.close(file)
    except OSError:
        if not is_folder:  # Windows and some file systems cannot sync a folder
            raise
