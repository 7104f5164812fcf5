"""A storage for TorchRL's own replay buffers."""

import contextlib
import copy
import functools
import math
import os
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, MemoryMappedTensor, TensorDict
from torch.utils import _pytree
from torchrl.data import H5StorageCheckpointer, LazyTensorStorage, TensorStorageCheckpointer

from ...containers.arrays import zeros
from .. import _api as api
from .._api import SHARING, StoredTensor, checks, folders, stored, storing, tensor_rows
from . import _state_dicts
from . import _storage_saves as saves
from ._storage_tensors import (
    Frames,
    by_name,
    changed,
    each,
    is_large,
    loaded_into,
    moved,
    placeholder,
    steps_at,
    with_frames,
)
from ._storage_writes import Write

_FILE, _REST, _METADATA = "frames.goreplay", "rest", "storage_metadata.json"
_KIND = "goreplay.integrations.torchrl.Storage"
_SMALL = 1 << 24
# TorchRL's storages raise TypeError for a string, where they would take placeholders for steps.
_NOT_THEIRS = "only goreplay.integrations.torchrl.Storage can load this state"


def _plain_if_small(name: Any, tensor: Any, batch_axes: int) -> Any:
    """A plain view also serves native code that takes a tensor's memory without asking torch."""
    return tensor.plain() if type(tensor) is StoredTensor and tensor.nbytes <= _SMALL else tensor


def _is_shared(tensor: Any) -> bool:
    """A mapping without a file is shared too, though torch does not know it."""
    return isinstance(tensor, MemoryMappedTensor) or tensor.is_shared()


@stored
class _Checkpointer(TensorStorageCheckpointer):  # type: ignore[misc]
    """Writes the frames to a file, and the rest as TorchRL does."""

    def dumps(self, storage: "Storage", path: Any) -> None:
        (folder := Path(path)).mkdir(exist_ok=True)
        has_buffer = bool(storage._attached_entities)
        if not self._save_hooks:
            if frames := storage._frames():
                api.save_arrays(_KIND, *frames, folder / _FILE)
                storage, path = storage._without_frames(), folder / _REST
            saves.check_room(folder, storage, has_buffer)
        super().dumps(storage, path)

    def loads(self, storage: "Storage", path: Any) -> None:
        folder = Path(path)
        if (folder / _METADATA).exists() or not (folder / _REST).exists():
            super().loads(storage, folder)
            return
        frames, rest = api.load_arrays(_KIND, folder / _FILE), storage._without_frames(copied=True)
        super().loads(rest, folder / _REST)
        storage._take_over(rest, frames)


class Storage(LazyTensorStorage):  # type: ignore[misc]
    """Put it where a LazyTensorStorage stands. It stores each frame once.

    Tensors of 256 bytes or more a step lie in goreplay's engine, and the others are TorchRL's own.
    A key that only some steps have is NaN in the others, and raises ValueError if it is no float.
    TorchRL's own "_reset" is False there, and `buffer[i] = data` may still change just some keys.

    From `buffer[:]`, or beyond 16 MB, a view is a subclass of Tensor that unpacks only the rows
    that are used, and whose shape cannot be changed in place. `.contiguous()` gives a plain tensor,
    as `torch.compile(fullgraph=True)` needs. That option cannot trace a write.

    Steps and indices may come from any device. Ctrl-C lets a write finish, unless its steps are a
    view of the storage, whose reads then raise. With only small tensors, spawned processes share
    the storage as in TorchRL, and a forked one's write raises. If a forked process makes the very
    first write, it keeps the storage, and the others' writes raise.

    A load brings the keys and the `compress` that were saved. Another checkpointer, or a save hook,
    gets the large tensors at their full size.

    Args:
        max_size: the most steps to keep.
        compress: keep frames compressed, without loss.
        options: those of LazyTensorStorage. With large tensors, `consolidated`, `shared_init` and
            any `device` but the CPU make the first write raise ValueError.
    """

    _default_checkpointer = _Checkpointer
    _storage: Any
    device: Any
    max_size: int
    initialized: bool
    _process: int | None = None  # the one that has the frames, if there are any
    _is_loading = False
    # The places in which a write has changed only some of the keys, and could not be undone.
    _torn: frozenset[int] = frozenset()

    def __init__(self, max_size: int, *, compress: bool = False, **options: Any) -> None:
        super().__init__(max_size, **options)
        self._compress = checks.flag("compress", compress)
        self._writing_process = os.getpid()

    def _init(self, data: Any) -> None:
        large: dict[Any, torch.Tensor] = {}

        def set_aside(name: Any, tensor: Any, batch_axes: int) -> Any:
            if not is_large(tensor, self.ndim - 1):
                return tensor
            large[name] = tensor
            return placeholder(tensor, batch_axes)

        if isinstance(data, LazyStackedTensorDict):  # TorchRL stores it densely if it can
            data = torch.empty_like(data.expand(1, *data.shape))[0]
        small = changed(data, set_aside, self.ndim - 1)
        if large:
            self._check_options(next(iter(large.values())).device)
        if self._is_loading and self.shared_init and self._init_event.is_set():
            self._init_standard(small)  # the shared tensors stay as they are until all has loaded
        else:
            super()._init(small)
        if large:
            leading = _pytree.tree_leaves(self._storage)[0].shape[: self.ndim]
            rows: dict[Any, zeros] = {}
            for name, tensor in large.items():
                shape = (math.prod(leading), *tensor.shape[self.ndim - 1 :])
                first = next(iter(rows.values()), None)
                rows[name] = api.packed_zeros(shape, tensor.dtype, first, self._compress)
            self._storage, self._process = with_frames(self._storage, rows, leading), os.getpid()

    def _check_options(self, source: torch.device) -> None:
        device = source if self.device in ("auto", None) else torch.device(self.device)
        if self.shared_init:
            raise ValueError(SHARING)
        if self.consolidated:
            raise ValueError("frames are stored once, so they cannot be `consolidated`")
        if device.type != "cpu":
            raise ValueError(
                f"frames lie in host memory, not on {device}. Leave `device` out, and move samples "
                "with `buffer.append_transform(lambda data: data.to(device))`"
            )

    @api.untraced
    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """As in TorchRL, but a write that raises has changed nothing, nor moved the writer on."""
        Write(self, cursor, set_cursor).run(data)

    def get(self, indices: Any) -> Any:
        """As in TorchRL."""
        self._check_process()
        self._check_whole()
        indices = self._usable(indices)
        parts = indices if type(indices) is tuple else (indices,)
        is_plain = parts and type(parts[0]) is torch.Tensor and type(self._storage) is TensorDict
        if is_plain and parts[0].is_cpu and (steps := self._stored_steps(parts)) is not None:
            return steps
        data = super().get(indices)
        is_sample = any(isinstance(part, torch.Tensor) and part.ndim for part in parts)
        # Samplers ask for `[:]` at every draw, and then use only a small tensor of it.
        if is_sample or all(type(part) is slice and part == slice(None) for part in parts):
            return data
        return changed(data, _plain_if_small, 0)

    @api.untraced
    def _stored_steps(self, parts: tuple[Any, ...]) -> Any:
        """None unless the first part has places of stored steps, counted from the start.

        TorchRL would first cut each tensor down to the length.
        """
        indices = tensor_rows.indices_below(parts[0], self._len_along_dim0)
        if indices is None:
            return None
        return self._storage[parts] if parts[1:] else steps_at(self._storage, parts[0], indices)

    def _get_at_keys(self, index: Any, *keys: Any) -> Any:
        """Slice samplers read a few flags so. For a subclass, TorchRL would unpack whole steps."""
        if type(self) is not Storage:  # a program's subclass may change steps as it reads them
            return super()._get_at_keys(index, *keys)
        self._check_process()
        self._check_whole()
        plain = LazyTensorStorage.__new__(LazyTensorStorage)
        plain.__dict__ = self.__dict__
        return plain._get_at_keys(self._usable(index), *keys)

    def _usable(self, index: Any) -> Any:
        """Writers make the index on the data's device, and a CPU tensor refuses a GPU's."""
        is_here = self._process is not None or getattr(self.device, "type", None) == "cpu"
        return api.on_host(index) if is_here else index

    def _check_process(self) -> None:
        """A forked child shares the storage's length, and has only a copy of its frames."""
        if self._process is not None and self._process != os.getpid():
            raise RuntimeError(SHARING)

    def _check_writer(self) -> None:
        """Refuse a forked child's write, which the parent would count and never get."""
        self._check_process()
        if not (self.initialized or self.shared_init) and self._len:
            raise RuntimeError(
                "a forked process wrote this Storage's first steps, and only that process has "
                "them. Use goreplay.integrations.torchrl.ReplayBuffer(shared=True), or call "
                "`buffer.empty()` to start again"
            )
        if self._writing_process != os.getpid():
            tensors = by_name(self._storage).values() if self.initialized else ()
            if not (self.shared_init or all(map(_is_shared, tensors))):
                raise RuntimeError(
                    "a forked process has only a copy of this Storage's tensors, so its steps "
                    "would be lost. Start it with 'spawn', as TorchRL does by default"
                )
            self._writing_process = os.getpid()

    def _check_whole(self) -> None:
        if self._torn:
            raise RuntimeError(
                f"a write that failed has left {len(self._torn)} steps half overwritten. Free some "
                "memory and repeat that write, from steps that are no view of this storage, or "
                "load a checkpoint"
            )

    def _empty(self) -> None:
        super()._empty()
        self._torn = frozenset()

    def _forget_tensors(self) -> None:
        self.initialized, self._storage, self._process, self._len = False, None, None, 0
        self._total_shape_value = self._storage_keys = None  # TorchRL's caches
        self._torn, self._writing_process = frozenset(), os.getpid()

    def _frames(self) -> Frames | None:
        found = by_name(self._storage).items()
        rows = {name: x.rows for name, x in found if type(x) is StoredTensor}
        return (rows, tuple(self._total_shape)) if rows else None

    def stats(self) -> dict[str, float]:
        """Numbers for a logger.

        Returns:
            The `frames` that are stored, and the `bytes` and `bytes_per_step` of the large tensors.
        """
        stats = {"frames": 0.0, "bytes": 0.0}
        if frames := self._frames():
            stats = {name: next(iter(frames[0].values())).stats()[name] for name in stats}
        return stats | {"bytes_per_step": stats["bytes"] / max(len(self), 1)}

    def __getstate__(self) -> Any:
        """The frames go apart from the TensorDict, which would write out every stack."""
        self._check_whole()
        if not (frames := self._frames()):
            return super().__getstate__()
        if get_spawning_popen() is not None:
            raise RuntimeError(SHARING)
        rest = self._without_frames()._storage
        return super().__getstate__() | {"_storage": rest, "frames": frames}

    def __setstate__(self, state: Any) -> None:
        frames = state.pop("frames", None)
        super().__setstate__(state)
        self._writing_process = os.getpid()
        if frames:
            self._storage, self._process = with_frames(self._storage, *frames), os.getpid()

    def dumps(self, path: storing.Path) -> None:
        """As in TorchRL. Whatever happens, the path holds the old dump or the new one, whole.

        So it needs room for both. Other files in it stay. With a checkpointer of your own, only the
        buffer's `dumps` gives that guarantee.
        """
        self._check_whole()
        if not isinstance(self.checkpointer, TensorStorageCheckpointer):
            super().dumps(path)  # a program's own checkpointer may take the path for a file's
            return
        folder, file = self._place(path)
        with folders.replacing(folder, () if file else (_FILE, _REST, _METADATA)) as new:
            super().dumps(new / file)

    def loads(self, path: storing.Path) -> None:
        """Take over a dump, which may be from TorchRL's own storage. A failure changes nothing."""
        with folders.reading(self._place(path)[0]), self._loading():
            self._start_afresh(alike=not isinstance(self.checkpointer, TensorStorageCheckpointer))
            super().loads(Path(path))

    def _place(self, path: storing.Path) -> tuple[Path, str]:
        """The folder of a dump, and the name of its file if the path is that of one."""
        path = Path(path)
        is_h5 = isinstance(self.checkpointer, H5StorageCheckpointer) and path.suffix == ".h5"
        return (path.parent, path.name) if is_h5 else (path, "")

    def state_dict(self) -> dict[str, Any]:
        """TorchRL's or, with large tensors, one that only a Storage can load."""
        self._check_whole()
        if not (frames := self._frames()):
            return dict(super().state_dict())
        content = _state_dicts.file_as_tensor(functools.partial(api.save_arrays, _KIND, *frames))
        # TorchRL's own tensors would show later steps, beside frames that do not.
        state = self._without_frames(copied=True).state_dict()
        return {**state, "_storage": _NOT_THEIRS, "rest": state["_storage"], "frames": content}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over a state, which may be from TorchRL's own storage. A failure changes nothing."""
        saved = state_dict["rest" if "rest" in state_dict else "_storage"]
        with self._loading():
            self._start_afresh(alike=False)
            if "frames" in state_dict:
                read = functools.partial(api.load_arrays, _KIND)
                frames = _state_dicts.read_as_file(state_dict["frames"], read)
                rest = self._without_frames(copied=True)
                rest.load_state_dict(state_dict | {"_storage": saved})
                self._take_over(rest, frames)
                self._bump_mutation_revision()
            elif state_dict["initialized"]:
                if not self.initialized:
                    if not isinstance(saved, torch.Tensor):
                        saved = TensorDict().load_state_dict(copy.copy(saved), strict=False)
                    self._init(moved(saved[0], self.device))
                super().load_state_dict(state_dict)
            else:
                self._bump_mutation_revision()

    @contextlib.contextmanager
    def _loading(self, guard: Any = None) -> Iterator[None]:
        """The block loads into new tensors. The old ones take their content if it succeeds."""
        if self._is_loading:  # the buffer's load has more to do, and may yet fail
            yield
            return
        before, length, last = vars(self).copy(), self._len, self._last_cursor_index
        try:
            self._is_loading = True
            yield
            if not self.initialized:  # what was saved had no steps
                self.__dict__.update(before, _torn=frozenset())
        except BaseException:
            self._set_last_cursor(last)  # where slices must end, lest they run into the oldest step
            self.__dict__, self._len = before, length
            self._bump_mutation_revision()
            raise
        finally:
            self.__dict__.pop("_is_loading", None)
        if before["initialized"] and before["_storage"] is not self._storage:
            with guard or contextlib.nullcontext():
                self._storage = loaded_into(before["_storage"], self._storage)

    def _start_afresh(self, alike: bool) -> None:
        """TorchRL loads a TensorDict into nothing, and any other structure only into its like."""
        old = self._storage if self.initialized else None
        self._forget_tensors()
        if old is not None and (alike or type(old) is not TensorDict):
            self._init(each(lambda x: x[0], old))

    def _without_frames(self, copied: bool = False) -> Any:
        """A storage that is TorchRL's own, and has placeholders for the large tensors."""

        def small(name: Any, tensor: Any, batch_axes: int) -> Any:
            if type(tensor) is StoredTensor:
                return placeholder(tensor, batch_axes)
            return copy.deepcopy(tensor) if copied else tensor

        plain = LazyTensorStorage(self.max_size, device=self.device, ndim=self.ndim)
        if self.initialized:
            plain._storage = changed(self._storage, small, self.ndim)
            plain.initialized, plain._len = True, self._len
            plain._set_last_cursor(self._last_cursor_index)
        return plain

    def _take_over(self, plain: Any, frames: Frames) -> None:
        """The reverse of `_without_frames`."""
        rows, leading = frames
        length = math.ceil(self.max_size / math.prod(leading[1:]))
        if (leading[0], len(leading)) != (length, self.ndim):
            raise ValueError(f"the saved storage has the shape {leading}, which is not this one's")
        self._check_options(torch.device("cpu"))
        self._forget_tensors()
        if plain.initialized:
            self.device = torch.device("cpu")
            self._storage = with_frames(moved(plain._storage, self.device), rows, leading)
            self.initialized, self.max_size, self._process = True, math.prod(leading), os.getpid()
        self._len = plain._len


saves.make_buffers_save_whole(Storage)
