"""Assigns the same places of several tensors, each plain or stored, without torch's operators.

Between two steps of a training loop an operator's code leaves the processor's caches. It then takes
longer than the copy of a small batch does.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._base.types import Array, Shape
from .._native.records import copy_rows, lend
from .._records.columns import TensorColumn
from .._records.cuts import size_of
from ._stored_tensors import BYTES_AT_ONCE, StoredTensor, is_index_vector

_count_write: Any = getattr(torch.autograd.graph, "increment_version", None)  # not in torch 2.0
_TARGETS = (torch.Tensor, StoredTensor)


@functools.lru_cache(256)
def _columns(count: int | None, shape: Shape, dtype: Any) -> tuple[TensorColumn, TensorColumn, int]:
    """A whole tensor, a value for so many of its indices or for an int, and that value's size."""
    name, leading = str(dtype).removeprefix("torch."), () if count is None else (count,)
    value = TensorColumn((*leading, *shape[1:]), name, "cpu")
    return TensorColumn(tuple(shape), name, "cpu"), value, size_of(value)


def assignment(pairs: list[tuple[Any, Any]], key: Any) -> Callable[[], Array] | None:
    """A function that does `target[key] = value` for each pair, and returns the indices.

    It is None unless the key is an int or a vector of indices, and all are tensors on the CPU that
    need no cast, no broadcast and no gradient.
    """
    is_one = type(key) is int
    if not (pairs and _count_write and (is_one or is_index_vector(key))):
        return None
    indices = np.array([key] if is_one else key.tolist(), np.int64)
    count, writes = None if is_one else len(indices), []
    # Each question to a StoredTensor would otherwise go through Python.
    with torch._C.DisableTorchFunctionSubclass():
        for target, value in pairs:
            if type(target) not in _TARGETS:
                return None
            whole, column, size = _columns(count, target.shape, target.dtype)
            if size > BYTES_AT_ONCE:
                return None
            room, cells = lend(whole.kind, target), column.bytes_of(value)
            if not (cells and (room or type(target) is StoredTensor)):
                return None
            writes.append((target, value, room, cells, size))

    def assign() -> Array:
        for target, value, room, cells, size in writes:
            if room:
                copy_rows(room, indices, cells)
                _count_write(target)
            elif not target.rows._packed.put_cells(target.grid.take(indices, 0), cells, size):
                target[key] = value
        return indices

    return assign
