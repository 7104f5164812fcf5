"""Keeps the saves and loads of the buffer around a `Storage` whole."""

import contextlib
import copy
import errno
import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torchrl.data import ReplayBuffer

from .._api import folders, size_text, storing
from ._storage_tensors import by_name

_BLOCK = 4096
# Only some buffers write these, and a load takes them wherever it finds them.
_OPTIONAL = ("sampler", "writer", "rng_state", "transform.t")


def check_room(folder: Path, storage: Any, has_buffer: bool) -> None:
    """TorchRL writes through mapped files, so a full disk would kill the process with SIGBUS."""
    tensors = [x for x in by_name(storage._storage).values() if torch.is_tensor(x)]
    needed = sum(x.numel() * x.element_size() + 2 * _BLOCK for x in tensors)
    if has_buffer:  # its sampler and writer come next, with up to three numbers for each step
        needed += 24 * storage.max_size + 8 * _BLOCK
    disk = shutil.disk_usage(folder)
    if disk.total and needed > (free := disk.total - disk.used):  # some report no size at all
        needs, has = size_text(needed), size_text(free)
        raise OSError(errno.ENOSPC, f"the dump needs {needs} more, and the disk has {has} free")


def make_buffers_save_whole(kind: type) -> None:
    """Wrap three methods of TorchRL's buffers. Those on other kinds of storage work as before.

    A buffer saves and loads its storage, sampler and writer one after the other, in place, and has
    no hook around that. A failure in between would pair steps with another save's priorities.
    """

    def wrap(name: str, guarded: Callable[..., None]) -> None:
        original = getattr(ReplayBuffer, name)

        @functools.wraps(original)
        def method(buffer: Any, *args: Any, **options: Any) -> Any:
            if isinstance(getattr(buffer, "storage", None), kind):
                return guarded(original, buffer, *args, **options)
            return original(buffer, *args, **options)

        setattr(ReplayBuffer, name, method)

    wrap("dumps", _dumps)
    wrap("loads", _loads)
    wrap("load_state_dict", _load_state_dict)


def _dumps(original: Any, buffer: Any, path: storing.Path) -> None:
    with folders.replacing(Path(path), _OPTIONAL) as new:
        original(buffer, new)


def _loads(original: Any, buffer: Any, path: storing.Path) -> None:
    with folders.reading(Path(path)), _undone_if_it_fails(buffer):
        original(buffer, path)


def _load_state_dict(original: Any, buffer: Any, state_dict: dict[str, Any]) -> None:
    with _undone_if_it_fails(buffer):
        original(buffer, state_dict)


@contextlib.contextmanager
def _undone_if_it_fails(buffer: Any) -> Iterator[None]:
    buffer.synchronize()
    with buffer.storage._loading(buffer._replay_lock), contextlib.ExitStack() as undo:
        undo.callback(vars(buffer).update, vars(buffer).copy())
        for part in (buffer.sampler, buffer.writer, buffer._transform):
            # A load assigns to attributes, and also writes into the objects that they name.
            with contextlib.suppress(NotImplementedError):  # some have no state_dict
                undo.callback(part.load_state_dict, copy.deepcopy(part.state_dict()))
            undo.callback(vars(part).update, vars(part).copy())
        yield
        undo.pop_all()
