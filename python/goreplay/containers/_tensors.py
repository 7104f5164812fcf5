"""Makes the tensors of a `zeros` behave as views of one tensor do. It imports torch."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from .._base.types import Array
from .._records.columns import TensorColumn, outside_modes
from .._schema.arrays import fits_storage

# torch 2.0 has no call that only counts a write.
_count_write: Any = getattr(torch.autograd.graph, "increment_version", torch.Tensor.zero_)


def _refuse_to_share(storage: Any) -> NoReturn:
    raise RuntimeError("rows that goreplay stores cannot move to shared memory: share a `clone()`")


def _send_a_copy(storage: Any) -> Any:
    storage.sent = storage.clone()  # it must live until it has been sent
    return storage.sent._share_fd_cpu_()


def _send_a_copy_by_name(storage: Any) -> Any:
    storage.sent = storage.clone()
    name = storage.sent._share_filename_cpu_()
    storage.sent._shared_incref()  # for the receiver
    return name


# Each of these methods of a storage would move a view to other memory, where it would be a view no
# longer. multiprocessing calls one of the last two to send a tensor.
_INSTEAD: dict[str, Callable[[Any], Any]] = {
    "share_memory_": _refuse_to_share,
    "_share_fd_cpu_": _send_a_copy,
    "_share_filename_cpu_": _send_a_copy_by_name,
}
_viewed: "weakref.WeakValueDictionary[tuple[int, int], Array]" = weakref.WeakValueDictionary()


def _identity(storage: Any) -> tuple[int, int]:
    return storage._cdata, storage.data_ptr()


def _replace_for_views(name: str) -> None:
    usual = getattr(torch.UntypedStorage, name)

    def method(storage: Any, *args: Any, **options: Any) -> Any:
        is_view = _identity(storage) in _viewed
        return _INSTEAD[name](storage) if is_view else usual(storage, *args, **options)

    setattr(torch.UntypedStorage, name, method)


# torch 2.0 makes a new object each time that it is asked for a tensor's storage. No attribute of
# such an object lasts, so there the methods are replaced in the class.
_probe = outside_modes(torch.zeros, 1, device="cpu")
_STORAGES_LAST = _probe.untyped_storage() is _probe.untyped_storage()
if not _STORAGES_LAST:
    for _name in _INSTEAD:
        _replace_for_views(_name)


def _keep_in_place(storage: Any, array: Array) -> None:
    if _STORAGES_LAST:
        proxy = weakref.proxy(storage)
        vars(storage).update({name: functools.partial(x, proxy) for name, x in _INSTEAD.items()})
    else:
        _viewed[_identity(storage)] = array


class Aliases:
    """The views of one array. They share a version counter, as those of a real tensor do.

    By it autograd notices that a row has been overwritten since the forward pass, and raises where
    it would otherwise compute a wrong gradient.
    """

    def __init__(self, column: TensorColumn) -> None:
        self._column, self._anchor = column, outside_modes(torch.zeros, 0, device="cpu")
        self._dtype = getattr(torch, column.description()[2])

    def view(self, array: Array) -> torch.Tensor:
        view: torch.Tensor = outside_modes(self._view, array)
        return view

    def _view(self, array: Array) -> torch.Tensor:
        view: torch.Tensor = self._anchor.detach()
        view.data = self._column.tensor(array)
        _keep_in_place(view.untyped_storage(), array)
        return view

    def count_write(self) -> None:
        _count_write(self._anchor)

    def numbers(self, value: Any) -> Array | None:
        """An array on the memory of a plain tensor of our dtype, which is not changed by that.

        `Tensor.numpy` would forbid the caller to resize the tensor afterwards.
        """
        is_plain = type(value) is torch.Tensor and value.layout is torch.strided and value.is_cpu
        if not is_plain or value.dtype is not self._dtype or value.is_neg() or value.is_nested:
            return None
        try:
            return np.from_dlpack(value) if fits_storage(value) else None
        except (BufferError, RuntimeError, TypeError):  # not every dtype can go this way
            return None
