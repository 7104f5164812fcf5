"""Finds and swaps the tensors in what a TorchRL storage holds: a TensorDict, or any pytree."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from tensordict import TensorDict, is_tensor_collection, is_tensorclass
from torch.utils import _pytree

from ...containers.arrays import zeros
from .._api import MIN_INDEXED_SIZE, Array, StoredTensor, tensor_rows

# The rows of each large tensor, and the shape of the storage.
Frames: TypeAlias = tuple[dict[Any, zeros], Any]
# Gets a tensor's name, the tensor and how many of its axes are batch axes.
_Change = Callable[[Any, Any, int], Any]


def changed(data: Any, change: _Change, batch_axes: int, path: tuple[str, ...] = ()) -> Any:
    """A copy of the structure with other tensors. A name is a key, or else a place in a pytree."""
    if not is_tensor_collection(data):
        leaves, structure = _pytree.tree_flatten(data)
        others = [change(at, leaf, batch_axes) for at, leaf in enumerate(leaves)]
        return _pytree.tree_unflatten(others, structure)
    if type(data) is not TensorDict and not is_tensorclass(data):  # a lazy stack stays whole
        return data
    made = data
    for key, value in data.items():
        if isinstance(value, torch.Tensor):
            new = change((*path, key), value, data.ndim)
        else:
            new = changed(value, change, 0, (*path, key)) if is_tensor_collection(value) else value
        if new is not value:
            made = data.clone(False) if made is data else made
            made.set(key, new)
    return made


def steps_at(data: TensorDict, key: torch.Tensor, indices: Array) -> Any:
    """`data[key]`, where `indices` has the key's numbers."""
    if data._has_names():
        return data[key]
    entries: dict[str, Any] = {}
    for name, value in data.items():
        read = steps_at if type(value) is TensorDict else tensor_rows.rows_at
        rows = read(value, key, indices)
        entries[name] = value[key] if rows is None else rows
    return TensorDict._new_unsafe(entries, key.shape + data.batch_size[1:], data.device)


def each(function: Callable[..., Any], *trees: Any) -> Any:
    """Call a function on whole TensorDicts, or else on the leaves of pytrees."""
    return _pytree.tree_map(function, *trees, is_leaf=is_tensor_collection)


def moved(data: Any, device: Any) -> Any:
    """The data on a storage's device, if it has one. The copies are finished on return."""

    def move(part: Any) -> Any:
        can_move = torch.is_tensor(part) or is_tensor_collection(part)
        return part.to(device, non_blocking=False) if can_move else part

    return each(move, data) if isinstance(device, torch.device) else data


def by_name(data: Any) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    changed(data, lambda name, tensor, _: found.setdefault(name, tensor), 0)
    return found


def is_large(tensor: Any, leading_axes: int) -> bool:
    plain = isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided
    if not plain or tensor.is_nested or tensor.is_quantized:
        return False
    return bool(math.prod(tensor.shape[leading_axes:]) * tensor.element_size() >= MIN_INDEXED_SIZE)


def placeholder(tensor: Any, batch_axes: int) -> torch.Tensor:
    """What TorchRL allocates or saves in the place of a large tensor: a byte for each step."""
    return torch.zeros(tensor.shape[:batch_axes], dtype=torch.uint8, device="cpu")


def with_frames(data: Any, rows: dict[Any, zeros], leading: Any) -> Any:
    """The data, with a StoredTensor in the place of each placeholder."""
    stored = StoredTensor.of_arrays(rows, leading)
    return changed(data, lambda name, tensor, _: stored.get(name, tensor), len(leading))


def loaded_into(old: Any, new: Any) -> Any:
    """The new data, in the old tensors where those fit. TorchRL loads so, and views then follow."""
    olds = by_name(old)

    def kind(tensor: torch.Tensor) -> Any:
        return type(tensor) is StoredTensor, tensor.shape, tensor.dtype, tensor.device

    def taken(name: Any, tensor: Any, batch_axes: int) -> Any:
        target: Any = olds.get(name)
        if not all(map(torch.is_tensor, (target, tensor))) or kind(target) != kind(tensor):
            return tensor
        load: Any = target.take_content if type(target) is StoredTensor else target.copy_
        load(tensor)
        return target

    made = changed(new, taken, 0)
    return made.lock_() if getattr(old, "is_locked", False) else made
