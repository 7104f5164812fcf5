"""Assigns and reads rows of tensors, each plain or stored, without torch's indexing.

Between two steps of a training loop an operator's code leaves the processor's caches. It then takes
longer than the copy of a small batch does.
"""

import sys
from typing import Any

import torch

from .._base.types import Array
from .._native import records
from .._schema.arrays import INT64, fits_storage
from ._stored_tensors import StoredTensor

_TENSOR = torch.Tensor


def indices_below(key: Any, length: int) -> Array | None:
    """A copy of an int or of a vector of indices on the CPU, if all are in `range(length)`."""
    return records.indices_within(_in_c_order(key), 0, length, INT64)


def _in_c_order(value: Any) -> Any:
    is_plain = type(value) is _TENSOR and value.layout is torch.strided and not value.is_nested
    has_gaps = is_plain and not value.is_contiguous()
    return value.contiguous() if has_gaps and value.is_cpu and fits_storage(value) else value


def assign(targets: Any, values: Any, key: Any, group_type: type) -> Array | None:
    """Do `target[key] = value` for the leaves of two trees of dicts or TensorDicts.

    It returns the indices. It does nothing, and returns None, unless the key is an int or a vector,
    and all leaves are tensors on the CPU that need no cast, no broadcast and no gradient.
    """
    indices = records.indices_within(_in_c_order(key), -sys.maxsize, sys.maxsize, INT64)
    if indices is None:
        return None
    found = records.assign_rows(
        targets, values, indices, type(key) is int, group_type, StoredTensor, _in_c_order
    )
    if found is None:
        return None
    torch.autograd.graph.increment_version(found[0])
    for target, value, cells in found[1]:
        if not target.rows._packed.put_cells(target.numbers_at(indices), cells, cells[2]):
            target[key] = value
    return indices


def rows_at(value: Any, key: torch.Tensor, indices: Array) -> Any:
    """`value[key]`, or None unless that is a tensor on the CPU. `indices` has the key's numbers."""
    if type(value) is StoredTensor:
        return value.read(value.numbers_at(indices))
    return value.index_select(0, key) if type(value) is _TENSOR and value.is_cpu else None


def views(value: Any, target: Any) -> bool:
    """Whether a write to the target may change the value."""
    if type(value) is StoredTensor:
        return type(target) is StoredTensor and value.rows is target.rows
    if not all(isinstance(x, _TENSOR) and x.layout is torch.strided for x in (value, target)):
        return False
    if type(target) is not StoredTensor:
        return bool(value.untyped_storage().data_ptr() == target.untyped_storage().data_ptr())
    places = (window.array for window in target.rows._checkout.windows)
    return any(0 <= value.data_ptr() - x.ctypes.data < x.nbytes for x in places)
