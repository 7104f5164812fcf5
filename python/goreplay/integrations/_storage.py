"""A storage for TorchRL's own replay buffers."""

import copy
import math
import os
from collections.abc import Callable
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDict, is_tensor_collection, is_tensorclass
from torch.utils import _pytree
from torchrl.data import LazyTensorStorage, TensorStorageCheckpointer

from .._base import checks
from .._checkpoint import storing
from .._native.constants import MIN_INDEXED_SIZE
from .._records.columns import outside_modes
from .._records.items import ItemTable
from ..containers._stored_tensors import SHARING, StoredTensor
from ..containers.arrays import zeros
from . import _state_dicts

_KIND = "goreplay.integrations.torchrl.Storage"
_FILE, _REST, _METADATA = "frames.goreplay", "rest", "storage_metadata.json"
_SMALL = 1 << 24
# Gets a tensor's name, the tensor and how many of its axes are batch axes.
_Change = Callable[[Any, Any, int], Any]


def _changed(data: Any, change: _Change, batch_axes: int, path: tuple[str, ...] = ()) -> Any:
    """A copy of the structure with other tensors. A name is a key, or else a place in a pytree."""
    if not is_tensor_collection(data):
        leaves, structure = _pytree.tree_flatten(data)
        changed = [change(at, leaf, batch_axes) for at, leaf in enumerate(leaves)]
        return _pytree.tree_unflatten(changed, structure)
    if type(data) is not TensorDict and not is_tensorclass(data):  # a lazy stack stays whole
        return data
    made = data
    for key, value in data.items():
        if isinstance(value, torch.Tensor):
            new = change((*path, key), value, data.ndim)
        else:
            new = _changed(value, change, 0, (*path, key)) if is_tensor_collection(value) else value
        if new is not value:
            made = data.clone(False) if made is data else made
            made.set(key, new)
    return made


def _plain_if_small(name: Any, tensor: Any, batch_axes: int) -> Any:
    """A plain view also serves native code that takes a tensor's memory without asking torch."""
    return tensor.plain() if type(tensor) is StoredTensor and tensor.nbytes <= _SMALL else tensor


def _placeholder(tensor: Any, batch_axes: int) -> torch.Tensor:
    """What TorchRL allocates or saves in the place of a large tensor: a byte for each step."""
    return torch.zeros(tensor.shape[:batch_axes], dtype=torch.uint8, device="cpu")


class _Checkpointer(TensorStorageCheckpointer):  # type: ignore[misc]
    """Writes the frames to a file, and the rest as TorchRL does. Stored pickles name this class."""

    def dumps(self, storage: "Storage", path: Any) -> None:
        folder = Path(path)
        if self._save_hooks or not storage._frames():
            super().dumps(storage, folder)
            return
        (folder / _REST).mkdir(parents=True, exist_ok=True)
        # TorchRL writes this file last. Without it, part of an older save cannot pass as new.
        for old in (folder, folder / _REST):
            (old / _METADATA).unlink(missing_ok=True)
        storage._save_frames(folder / _FILE)
        super().dumps(storage._without_frames(), folder / _REST)

    def loads(self, storage: "Storage", path: Any) -> None:
        folder = Path(path)
        if (folder / _METADATA).exists() or not (folder / _REST).exists():
            super().loads(storage, folder)
            return
        frames, rest = _load_frames(folder / _FILE), storage._blank()
        super().loads(rest, folder / _REST)
        storage._take_over(rest, frames)


class Storage(LazyTensorStorage):  # type: ignore[misc]
    """Put it where a LazyTensorStorage stands. It stores each frame once, and changes no sample.

    Tensors of 256 bytes or more a step lie in goreplay's engine, and the others are TorchRL's own.
    Stored pickles name this class, so it must stay in this module.

    Args:
        max_size: the most steps to keep.
        compress: keep frames compressed, without loss.
        options: those of LazyTensorStorage. With large tensors, `consolidated`, `shared_init` and
            any `device` but the CPU make the first write raise ValueError.
    """

    _default_checkpointer = _Checkpointer
    _storage: Any
    max_size: int
    initialized: bool
    _process: int | None = None  # the one that has the frames, if there are any

    def __init__(self, max_size: int, *, compress: bool = False, **options: Any) -> None:
        super().__init__(max_size, **options)
        self._compress = checks.flag("compress", compress)

    def _init(self, data: Any) -> None:
        large: dict[Any, torch.Tensor] = {}

        def set_aside(name: Any, tensor: Any, batch_axes: int) -> Any:
            if not _is_large(tensor, self.ndim - 1):
                return tensor
            large[name] = tensor
            return _placeholder(tensor, batch_axes)

        if isinstance(data, LazyStackedTensorDict):  # TorchRL stores it densely if it can
            data = torch.empty_like(data.expand(1, *data.shape))[0]
        small = _changed(data, set_aside, self.ndim - 1)
        if large:
            self._check_options(next(iter(large.values())))
        super()._init(small)
        if large:
            leading = _pytree.tree_leaves(self._storage)[0].shape[: self.ndim]
            rows: dict[Any, zeros] = {}
            for name, tensor in large.items():
                shape = (math.prod(leading), *tensor.shape[self.ndim - 1 :])
                first = next(iter(rows.values()), None)
                rows[name] = zeros(shape, tensor.dtype, share=first, compress=self._compress)
            self._storage, self._process = _with_frames(self._storage, rows, leading), os.getpid()

    def _check_options(self, tensor: torch.Tensor) -> None:
        device = tensor.device if self.device == "auto" else torch.device(self.device)
        if self.shared_init:
            problem = SHARING
        elif self.consolidated:
            problem = "frames are stored once, so they cannot be `consolidated`"
        elif device.type != "cpu":
            problem = (
                f"frames lie in host memory, not on {device}. Leave `device` out, and move samples "
                "with `buffer.append_transform(lambda data: data.to(device))`"
            )
        else:
            return
        self._len = 0  # TorchRL has already counted these steps
        raise ValueError(problem)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """As in TorchRL."""
        self._check_process()
        super().set(cursor, data, set_cursor=set_cursor)

    def get(self, indices: Any) -> Any:
        """As in TorchRL."""
        self._check_process()
        data = super().get(indices)
        parts = indices if type(indices) is tuple else (indices,)
        is_sample = any(isinstance(part, torch.Tensor) and part.ndim for part in parts)
        # Samplers ask for `[:]` at every draw, and then use only a small tensor of it.
        if is_sample or all(type(part) is slice and part == slice(None) for part in parts):
            return data
        return _changed(data, _plain_if_small, 0)

    def _check_process(self) -> None:
        """A forked child shares the storage's length, and has only a copy of its frames."""
        if self._process is not None and self._process != os.getpid():
            raise RuntimeError(SHARING)

    def _frames(self) -> dict[Any, StoredTensor]:
        found = {}

        def note(name: Any, tensor: Any, batch_axes: int) -> Any:
            if type(tensor) is StoredTensor:
                found[name] = tensor
            return tensor

        _changed(self._storage, note, self.ndim)
        return found

    def stats(self) -> dict[str, float]:
        """Numbers for a logger.

        Returns:
            The `frames` that are stored, and the `bytes` and `bytes_per_step` of the large tensors.
        """
        stats = {"frames": 0.0, "bytes": 0.0}
        if frames := self._frames():
            stats = {name: next(iter(frames.values())).rows.stats()[name] for name in stats}
        return stats | {"bytes_per_step": stats["bytes"] / max(len(self), 1)}

    def __getstate__(self) -> Any:
        """The frames go apart from the TensorDict, which would write out every stack."""
        rows = {name: tensor.rows for name, tensor in self._frames().items()}
        if not rows:
            return super().__getstate__()
        if get_spawning_popen() is not None:
            raise RuntimeError(SHARING)
        frames = rows, tuple(self._total_shape)
        rest = self._without_frames()._storage
        return super().__getstate__() | {"_storage": rest, "frames": frames}

    def __setstate__(self, state: Any) -> None:
        frames = state.pop("frames", None)
        super().__setstate__(state)
        if frames:
            self._storage, self._process = _with_frames(self._storage, *frames), os.getpid()

    def state_dict(self) -> dict[str, Any]:
        """TorchRL's, in which "frames" has the large tensors as the bytes of a checkpoint."""
        if not self._frames():
            return dict(super().state_dict())
        frames = _state_dicts.file_as_tensor(self._save_frames)
        # TorchRL's own tensors would show later steps, beside frames that do not.
        return {**self._without_frames(copied=True).state_dict(), "frames": frames}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over the state of a Storage, or of one of TorchRL's own."""
        if "frames" in state_dict:
            frames = _state_dicts.read_as_file(state_dict["frames"], _load_frames)
            (rest := self._blank()).load_state_dict(state_dict)
            self._take_over(rest, frames)
            self._bump_mutation_revision()
            return
        if not self.initialized and state_dict["initialized"]:
            saved = state_dict["_storage"]
            if not isinstance(saved, torch.Tensor):
                saved = TensorDict().load_state_dict(copy.copy(saved), strict=False)
            self._init(saved[0])
        super().load_state_dict(state_dict)

    def _without_frames(self, copied: bool = False) -> Any:
        """A storage that is TorchRL's own, and has placeholders for the large tensors."""

        def small(name: Any, tensor: Any, batch_axes: int) -> Any:
            if type(tensor) is StoredTensor:
                return _placeholder(tensor, batch_axes)
            return copy.deepcopy(tensor) if copied else tensor

        plain = LazyTensorStorage(self.max_size, device=self.device, ndim=self.ndim)
        if self.initialized:
            plain._storage = _changed(self._storage, small, self.ndim)
            plain.initialized, plain._len = True, self._len
            plain._set_last_cursor(self._last_cursor_index)
        return plain

    def _blank(self) -> Any:
        """One of TorchRL's own to load into, so that a load that fails has changed nothing."""
        if not self.initialized or type(self._storage) is TensorDict:
            return LazyTensorStorage(self.max_size, device=self.device, ndim=self.ndim)
        # TorchRL can load other structures only into their like.
        return self._without_frames(copied=True)

    def _take_over(self, plain: Any, frames: tuple[dict[Any, zeros], Any]) -> None:
        """The reverse of `_without_frames`."""
        rows, leading = frames
        if (
            leading[0] != math.ceil(self.max_size / math.prod(leading[1:]))
            or len(leading) != self.ndim
        ):
            raise ValueError(f"the saved storage has the shape {leading}, which is not this one's")
        if plain.initialized:
            loaded = _with_frames(plain._storage, rows, leading)
            self._storage = _loaded_into(self._storage, loaded) if self.initialized else loaded
            self._process = os.getpid()
            self.initialized, self.max_size = True, math.prod(leading)
            self._total_shape_value = self._storage_keys = None  # TorchRL's caches
        self._len = plain._len

    def _save_frames(self, path: Path) -> None:
        frames = self._frames()
        states = {name: tensor.rows.__getstate__() for name, tensor in frames.items()}
        table: ItemTable = next(iter(states.values()))["table"]
        ours = {
            "class": _KIND,
            "attributes": {},
            "leading": tuple(self._total_shape),
            "tensors": [(name, state["list"], state["column"]) for name, state in states.items()],
        }
        storing.save(path, table.engine, lambda: (table.describe()[0] | ours, []))


def _is_large(tensor: Any, leading_axes: int) -> bool:
    plain = isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided
    if not plain or tensor.is_nested or tensor.is_quantized:
        return False
    return bool(math.prod(tensor.shape[leading_axes:]) * tensor.element_size() >= MIN_INDEXED_SIZE)


def _with_frames(data: Any, rows: dict[Any, zeros], leading: Any) -> Any:
    """The data, with a StoredTensor in the place of each placeholder."""
    places = outside_modes(lambda: torch.arange(math.prod(leading), device="cpu").view(leading))

    def restored(name: Any, tensor: Any, batch_axes: int) -> Any:
        return StoredTensor(rows[name], places) if name in rows else tensor

    return _changed(data, restored, len(leading))


def _loaded_into(old: Any, new: Any) -> Any:
    """The new data, in the old tensors where those fit. TorchRL loads so, and views then follow."""
    olds: dict[Any, Any] = {}
    _changed(old, lambda name, tensor, _: olds.setdefault(name, tensor), 0)

    def moved(name: Any, tensor: Any, batch_axes: int) -> Any:
        target: Any = olds.get(name)
        if not issubclass(type(tensor), torch.Tensor) or target.__class__ != tensor.__class__:
            return tensor
        if any(getattr(target, x) != getattr(tensor, x) for x in ("shape", "dtype", "device")):
            return tensor
        (target.take_content if type(target) is StoredTensor else target.copy_)(tensor)
        return target

    return _changed(new, moved, 0)


def _load_frames(path: Path) -> tuple[dict[Any, zeros], Any]:
    with storing.loading(path, _KIND) as (saved, content), storing.as_damage():
        (table := ItemTable()).restore(saved, content)
        states = {
            name: {"table": table, "list": number, "column": column}
            for name, number, column in saved["tensors"]
        }
        rows = {name: storing.instance(zeros, state) for name, state in states.items()}
        if any(len(x) != math.prod(saved["leading"]) for x in rows.values()):
            raise ValueError("the tensors differ in length")
        return rows, saved["leading"]
