"""Makes the tensors of a `zeros` behave as views of one tensor do. It imports torch."""

from collections.abc import Callable
from typing import Any

import torch

from .._base.types import Array
from .._records.columns import TensorColumn, outside_modes

_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)  # since torch 2.3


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
        return view

    def count_write(self) -> None:
        self._anchor.zero_()

    def are_traced(self) -> bool:
        return bool(_is_compiling())

    def untraced(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function eagerly. `torch.compile` would turn its NumPy calls into torch's."""
        return torch.compiler.disable(function)(*args)  # type: ignore[no-untyped-call]
