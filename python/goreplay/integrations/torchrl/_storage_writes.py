"""Makes a write to a `Storage` store whole steps, or else change nothing.

TorchRL counts steps before it writes them, and then writes key by key. A key that the steps lack
keeps what was there before, and a new one is zeros in the other steps.
"""

import contextlib
import heapq
import inspect
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict, is_leaf_nontensor, is_tensor_collection, is_tensorclass
from torch.utils import _pytree
from torchrl.data import LazyTensorStorage, RoundRobinWriter, TensorDictMaxValueWriter, Writer

from .._api import on_host, tensor_rows
from ._storage_tensors import by_name, each, moved
from ._tensordicts import check_stack, is_non_tensor, no_mark_for

# A buffer sets these anew in each sample, so no program reads the stored ones.
_SET_BY_SAMPLING = {("index",), ("index_generation",)}
# TorchRL's own flag is False where it is missing. Its collectors may lay a storage out from a
# made-up step that has it, and then write steps that do not.
_RESET = "_reset"


class Write:
    """One call of `set`."""

    def __init__(self, storage: Any, cursor: Any, set_cursor: bool) -> None:
        self._storage, self._cursor, self._set_cursor = storage, cursor, set_cursor
        self._length, self._last, self._stands = storage._len, storage._last_cursor_index, False

    def run(self, data: Any) -> None:
        storage, is_first = self._storage, not self._storage.initialized
        try:
            storage._check_writer()
            if isinstance(data, list):
                with contextlib.suppress(Exception):  # TorchRL says what is wrong with the list
                    data = each(lambda *parts: torch.stack(parts), *data)
            if not is_first and self._write_alike(self._assign, data):
                return
            self._cursor = storage._usable(self._cursor)
            if is_first or isinstance(data, list):
                self._plain(data if storage.shared_init else moved(data, storage.device))
            elif self._fits(data) or self._fits(data := moved(data, storage.device)):
                self._write_alike(self._plain, data)
            else:
                self._write_unlike(data)
        except BaseException:
            if not self._stands:
                if is_first and not storage.shared_init:
                    storage._forget_tensors()
                storage._len = self._length
                storage._set_last_cursor(self._last)
                self._wind_writer_back()
            raise

    def _plain(self, data: Any) -> bool:
        """TorchRL's own `set`."""
        LazyTensorStorage.set(self._storage, self._cursor, data, set_cursor=self._set_cursor)
        return True

    def _assign(self, data: Any) -> bool:
        """The same without torch's operators, or else False and nothing is written."""
        storage = self._storage
        indices = tensor_rows.assign(storage._storage, data, self._cursor, TensorDict)
        if indices is None:
            return False
        if self._set_cursor:
            storage._set_last_cursor(indices.item(-1))  # a tensor would take it three operators
            storage._last_cursor = self._cursor
            if self._length < storage.max_size:
                steps = len(indices) * storage._total_shape[1:].numel()
                storage._len = min(self._length + steps, storage.max_size)
        storage._bump_mutation_revision()
        return True

    def _fits(self, data: Any) -> bool:
        """Whether the steps have the stored keys, shapes, dtypes and device, as nearly all do."""
        storage = self._storage
        first = data if is_tensor_collection(data) else next(iter(_pytree.tree_leaves(data)), None)
        is_one = isinstance(self._cursor, int) or getattr(self._cursor, "ndim", 1) == 0
        leading = getattr(first, "shape", ())[: storage.ndim - is_one]
        # Each question to a StoredTensor would otherwise go through Python.
        with torch._C.DisableTorchFunctionSubclass():
            return _is_like(data, storage._storage, leading, storage.ndim)

    def _write_alike(self, write: Callable[[Any], bool], data: Any) -> bool:
        """Keep no copy of the old steps. Only Ctrl-C or a lack of memory can stop this halfway."""
        try:
            is_written = write(data)
        except (MemoryError, OSError, KeyboardInterrupt, SystemExit) as error:
            torn = self._storage._torn
            self._storage._torn, self._storage._len = torn | self._overwritten(), self._length
            stored = by_name(self._storage._storage).values()
            if any(tensor_rows.views(x, y) for x in by_name(data).values() for y in stored):
                raise  # the first attempt may have changed the steps that a second would copy
            is_written = write(data)
            self._storage._torn, self._stands = torn, is_written
            if not isinstance(error, Exception):
                raise
        if is_written and self._storage._torn:
            self._storage._torn -= self._overwritten()
        return is_written

    def _write_unlike(self, data: Any) -> None:
        storage, cursor = self._storage, self._cursor
        before = after = storage._storage
        if is_tensor_collection(before) and is_tensor_collection(data):
            ours, theirs = _keys(before), _keys(data)
            # `buffer[i] = data` may change just some keys. A writer brings whole steps.
            missing = ours - theirs - _SET_BY_SAMPLING
            if missing and (self._set_cursor or self._writer()):
                check_stack(data)
                data = data.clone(False).update(_blanks(before.select(*missing)[cursor], True))
            # TorchRL leaves a new key out of a locked storage, so reading it raises.
            if (late := theirs - ours) and not before.is_locked:
                step = data.select(*late)[(0,) * (data.ndim - before.ndim + storage.ndim)]
                steps = step.expand(*storage._total_shape, *step.shape)
                others_stay = len(self._overwritten()) < self._length
                after = before.clone(False).update(_blanks(steps, others_stay))
        _check_casts(data, before)
        old, torn = each(lambda x: x[cursor].clone(), before), storage._torn
        try:
            storage._storage = after
            self._plain(data)
        except BaseException:
            storage._storage, storage._torn = before, torn | self._overwritten()
            each(lambda x, rows: x.__setitem__(cursor, rows), before, old)
            storage._torn = torn
            raise
        if torn and self._set_cursor:
            storage._torn -= self._overwritten()

    def _overwritten(self) -> frozenset[int]:
        """The places of this write that held steps before it."""
        shape = self._storage._total_shape
        places = torch.arange(shape.numel(), device="cpu").view(shape)[on_host(self._cursor)]
        return frozenset(places[places < self._length].tolist())

    def _writer(self) -> Any:
        """The writer that has made this call, if one has. TorchRL does not tell a storage of it."""
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            caller = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames else None
            if isinstance(caller, Writer) and caller._storage is self._storage:
                return caller
        return None

    def _wind_writer_back(self) -> None:
        """Its next steps would otherwise leave a gap, which `len` counts and samplers draw from."""
        if isinstance(writer := self._writer(), RoundRobinWriter | TensorDictMaxValueWriter):
            places = torch.as_tensor(self._cursor).reshape(-1)
            writer._write_count -= len(places)
            if isinstance(writer, TensorDictMaxValueWriter):
                writer._cursor = self._length % self._storage.max_size
                ranks = writer._current_top_values
                ranks[:] = [(rank, place) for rank, place in ranks if place < self._length]
                heapq.heapify(ranks)
            elif self._set_cursor:
                writer._cursor = int(places[0])


def _is_like(data: Any, stored: Any, leading: Any, axes: int) -> bool:
    if isinstance(stored, torch.Tensor):
        if not isinstance(data, torch.Tensor) or data.is_nested or data.layout is not torch.strided:
            return False
        alike = data.dtype is stored.dtype and data.device == stored.device
        return bool(alike and data.shape == leading + stored.shape[axes:])
    if type(stored) is not TensorDict and is_non_tensor(stored):
        return is_non_tensor(data)
    if type(data) is not type(stored):
        return False
    if type(stored) in (TensorDict, dict) or is_tensorclass(stored):
        ours, theirs = dict(stored.items()), dict(data.items())
    elif type(stored) is tuple:
        ours, theirs = dict(enumerate(stored)), dict(enumerate(data))
    else:
        return False
    for key, value in ours.items():
        if not _is_like(theirs.get(key), value, leading, axes):
            return False
    return len(ours) == len(theirs)


def _keys(data: Any) -> set[tuple[str, ...]]:
    keys = data.keys(True, True, is_leaf=is_leaf_nontensor)
    return {key if isinstance(key, tuple) else (key,) for key in keys}


def _blanks(like: Any, are_read: bool) -> Any:
    """Entries for steps that lack them. If a sample could show them, they have to be NaN."""
    made: Any = torch.zeros_like(like)
    for key in _keys(made):
        value = made.get(key)
        if torch.is_tensor(value) and (value.is_floating_point() or value.is_complex()):
            value.fill_(torch.nan)
        elif are_read and key not in _SET_BY_SAMPLING and key[-1] != _RESET:
            kind = value.dtype if torch.is_tensor(value) else "non-tensor data"
            raise no_mark_for(key if len(key) > 1 else key[0], kind)
    return made


def _check_casts(data: Any, stored: Any) -> None:
    """Through an integer or a slice, torch would cut floats down to the stored bytes in silence."""
    if isinstance(stored, torch.Tensor) and isinstance(data, torch.Tensor):
        may_differ = data.dtype is stored.dtype or stored.is_floating_point() or stored.is_complex()
        if not (may_differ or torch.equal(data.to(stored.dtype).to(data.dtype), data)):
            raise RuntimeError(
                f"the stored tensor is {stored.dtype}, and the new values {data.dtype}, which it "
                "cannot hold. Give them as the first steps had them"
            )
    elif (type(stored) is TensorDict or is_tensorclass(stored)) and is_tensor_collection(data):
        for key, value in stored.items():
            _check_casts(data.get(key, None), value)
    elif isinstance(stored, dict | tuple | list):
        for pair in zip(_pytree.tree_leaves(data), _pytree.tree_leaves(stored), strict=False):
            _check_casts(*pair)
