"""Finds where two items differ, in type, shape, dtype, device or a single bit."""

import struct
import sys
from typing import Any, NamedTuple

import numpy as np

from .forms import ReadOnlyDict, is_named_tuple


class Difference(NamedTuple):
    path: str  # such as ".state" or "[0]['done']"
    ours: Any
    theirs: Any


def members(item: Any) -> dict[str, Any] | None:
    """The parts of a tuple or a dict, by how to write each in a path. None for any other value."""
    if type(item) in (dict, ReadOnlyDict):
        return {f"[{key!r}]": value for key, value in item.items()}
    if is_named_tuple(item):
        return {f".{name}": value for name, value in zip(item._fields, item, strict=False)}
    return {f"[{at}]": value for at, value in enumerate(item)} if type(item) is tuple else None


def kind_of(item: Any) -> type:
    return dict if type(item) is ReadOnlyDict else type(item)


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def difference(ours: Any, theirs: Any, path: str = "") -> Difference | None:
    """The first. A value that is kept by reference is the same only if it is the same object."""
    if ours is theirs:
        return None
    if kind_of(ours) is not kind_of(theirs):
        return Difference(path, ours, theirs)
    mine, other = members(ours), members(theirs)
    if mine is None or other is None or list(mine) != list(other):
        content = _content(ours)
        same = content is not None and content == _content(theirs)
        return None if same else Difference(path, ours, theirs)
    found = (difference(mine[name], other[name], path + name) for name in mine)
    return next(filter(None, found), None)


def _content(value: Any) -> Any:
    if type(value) is float:
        return struct.pack("d", value)
    if type(value) in (int, bool):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, value.tobytes()
    if is_tensor(value) and not (value.requires_grad or value.is_sparse or value.is_meta):
        torch = sys.modules["torch"]
        # `contiguous` would leave a single number with whatever stride it has.
        flat = value.cpu().resolve_conj().resolve_neg().reshape(-1)
        flat = flat.clone(memory_format=torch.contiguous_format)
        data = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        return value.shape, value.dtype, value.device, data
    return None
