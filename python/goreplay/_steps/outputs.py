"""Allocates the arrays of a batch, and turns them into what the caller gets: arrays or tensors."""

from typing import Any

import numpy as np

from .._base.checks import MAX_BATCH
from .._base.devices import import_torch, to_device
from .._base.types import Array, Shape
from .._native.handle import Engine
from .._schema.skeletons import map_leaves
from ..ragged import RaggedArray
from .conversion import Conversion


class Outputs:
    """Delivers NumPy arrays. `empty` allocates one for Go to fill, and `deliver` finishes them."""

    converts_on_device = False
    most_overlap = MAX_BATCH  # for Query.overlap

    def __init__(self, engine: Engine) -> None:
        self.empty: Any = engine.empty

    def deliver(self, outputs: list[Any]) -> list[Any]:
        return outputs

    def takes_block(self, dtype: np.dtype[Any]) -> bool:
        """Whether stacks of this dtype can be delivered from a Block."""
        # Programs scale floats in place, and torch writes even to a read-only array.
        # Bytes must be converted first, which copies them.
        return bool(dtype == np.uint8)

    def read_only(self, view: Array) -> Any:
        """Deliver a view whose memory others show too, so that a write to it raises."""
        view.setflags(write=False)
        return view

    def deliver_nested(self, value: Any) -> Any:
        """Deliver each leaf of a nested value. Text stays as it is, since no tensor can hold it."""
        return value if type(self) is Outputs else map_leaves(self._deliver_leaf, value)

    def deliver_converted(self, leaf: Any, conversion: Conversion | None) -> Any:
        if not conversion:
            return self._deliver_leaf(leaf)
        if self.converts_on_device:
            return conversion.apply(self._deliver_leaf(leaf))
        floats = self.empty(leaf.shape, conversion.dtype)
        return self._deliver_leaf(np.divide(leaf, conversion.divisor, floats, dtype=floats.dtype))

    def _deliver_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, RaggedArray):
            return RaggedArray(*map(self._deliver_leaf, (leaf.values, leaf.lengths)))
        # A tensor is a stack that has been delivered from its block.
        ready = not isinstance(leaf, np.ndarray) or leaf.dtype.kind == "O"
        return leaf if ready else self.deliver([leaf])[0]


class HostTensors(Outputs):
    """Delivers tensors on the CPU, which share the arrays' memory."""

    # A pickled or pinned tensor keeps its strides, and can be written. So none may overlap itself.
    most_overlap = 1

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        torch = import_torch("device=")
        self._from_numpy, self._inference_mode = torch.from_numpy, torch.inference_mode

    def deliver(self, outputs: list[Any]) -> list[Any]:
        return list(map(self._from_numpy, outputs))

    # The nearest that torch has to a read-only tensor is an inference tensor. Autograd cannot save
    # one, so only bytes will do, which a network never takes as they are.
    def read_only(self, view: Array) -> Any:
        with self._inference_mode():
            return self._from_numpy(view)


class DeviceTensors(Outputs):
    """Tensors on an accelerator. Pixels become floats there, since bytes are less to send."""

    converts_on_device, most_overlap = True, 0

    def __init__(self, engine: Engine, device: str) -> None:
        self._device = device
        self.empty = self._pinned if device.startswith("cuda") else engine.empty

    def _pinned(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        torch = import_torch("device=")
        block = torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu", pin_memory=True)
        array: Array = block.numpy()
        return array

    def takes_block(self, dtype: np.dtype[Any]) -> bool:
        # Not every torch and device can index wider unsigned numbers, or complex ones.
        return dtype.kind in "bif" or dtype == np.uint8

    def deliver(self, outputs: list[Any]) -> list[Any]:
        return list(map(self.send, outputs))

    def send(self, array: Array, rows: slice | None = None) -> Any:
        torch = import_torch("device=")
        # The copy from pinned memory is asynchronous. It must start from the tensor that owns the
        # memory, `array.base`, so that torch does not reuse that memory before the copy is done.
        pinned = isinstance(array.base, torch.Tensor)
        tensor: Any = array.base if pinned else torch.from_numpy(array)
        return to_device(tensor[rows] if rows else tensor, self._device, non_blocking=pinned)


def outputs_for(engine: Engine, device: str | None) -> Outputs:
    if device is None:
        return Outputs(engine)
    return HostTensors(engine) if device.startswith("cpu") else DeviceTensors(engine, device)
