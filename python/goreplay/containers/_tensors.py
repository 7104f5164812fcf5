"""Makes the tensors of a `zeros` behave as views of one tensor do. It imports torch."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .._base.types import Array
from .._records.columns import TensorColumn, outside_modes


def _refuse_to_share() -> NoReturn:
    raise RuntimeError("rows that goreplay stores cannot move to shared memory: share a `clone()`")


def _send_a_copy(storage: Callable[[], Any]) -> Any:
    """What multiprocessing calls to send a tensor. The copy must live until it has been sent."""
    storage().sent = storage().clone()
    return storage().sent._share_fd_cpu_()


class Aliases:
    """The views of one array. They share a version counter, as those of a real tensor do.

    By it autograd notices that a row has been overwritten since the forward pass, and raises where
    it would otherwise compute a wrong gradient.
    """

    def __init__(self, column: TensorColumn) -> None:
        self._column, self._anchor = column, outside_modes(torch.zeros, 0, device="cpu")

    def view(self, array: Array) -> torch.Tensor:
        view: torch.Tensor = outside_modes(self._view, array)
        return view

    def _view(self, array: Array) -> torch.Tensor:
        view: torch.Tensor = self._anchor.detach()
        view.data = self._column.tensor(array)
        # Both would move the view to other memory, where it would be a view no longer.
        storage = view.untyped_storage()
        send = functools.partial(_send_a_copy, weakref.ref(storage))
        vars(storage).update(share_memory_=_refuse_to_share, _share_fd_cpu_=send)
        return view

    def count_write(self) -> None:
        self._anchor.zero_()
