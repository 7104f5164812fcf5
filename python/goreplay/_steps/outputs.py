"""Allocates the arrays of a batch, and turns them into what the caller gets: arrays or tensors."""

from typing import Any

import numpy as np

from .._base import checks
from .._base.devices import import_torch
from .._base.types import Array, Shape
from .._native.handle import Engine
from .._schema.parts import numpy_dtype


class Conversion:
    """Turns the uint8 leaves of observations into `leaf.astype(dtype) / divisor`."""

    def __init__(self, dtype: Any, divisor: Any) -> None:
        self.dtype = np.dtype("float32") if dtype is None else numpy_dtype("obs_dtype", dtype)
        if self.dtype not in (np.float16, np.float32, np.float64):
            raise ValueError(f"obs_dtype must be float16, float32 or float64, not {self.dtype}")
        limits = np.finfo(self.dtype)
        least, most = 256 / float(limits.max), float(limits.max)
        self.divisor = 1.0 if divisor is None else checks.real("obs_divisor", divisor, least, most)

    def spec(self) -> dict[str, Any]:
        """The conversion as Go's store.Conversion reads it."""
        spec: dict[str, Any] = {"item_size": self.dtype.itemsize, "divisor": self.divisor}
        if self.dtype == np.float16:
            halves = np.arange(256).astype(np.float16) / self.divisor
            spec["halves"] = halves.view(np.uint16).tolist()
        return spec

    def apply(self, pixels: Any) -> Any:
        """Convert a tensor on its own device."""
        floats = pixels.to(getattr(import_torch("device="), self.dtype.name))
        # The divisor is a tensor because CUDA, given a Python number, multiplies by its reciprocal,
        # and that rounds differently from a division.
        return floats.div_(floats.new_full((), self.divisor))


class Outputs:
    """Delivers NumPy arrays. `empty` allocates one for Go to fill, and `deliver` finishes them."""

    converts_on_device = False

    def __init__(self, engine: Engine) -> None:
        self.empty: Any = engine.empty

    def deliver(self, outputs: list[Any]) -> list[Any]:
        return outputs


class HostTensors(Outputs):
    """Delivers tensors on the CPU, which share the arrays' memory."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._from_numpy = import_torch("device=").from_numpy

    def deliver(self, outputs: list[Any]) -> list[Any]:
        return list(map(self._from_numpy, outputs))


class DeviceTensors(Outputs):
    """Tensors on an accelerator. Pixels become floats there, since bytes are less to send."""

    converts_on_device = True

    def __init__(self, engine: Engine, device: str) -> None:
        self._device = device
        self.empty = self._pinned if device.startswith("cuda") else engine.empty

    def _pinned(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        torch = import_torch("device=")
        block = torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu", pin_memory=True)
        array: Array = block.numpy()
        return array

    def deliver(self, outputs: list[Any]) -> list[Any]:
        torch = import_torch("device=")
        # The copy from pinned memory is asynchronous. It must start from the tensor that owns the
        # memory, `array.base`, so that torch does not reuse that memory before the copy is done.
        return [
            array.base.to(self._device, non_blocking=True)
            if isinstance(array.base, torch.Tensor)
            else torch.from_numpy(array).to(self._device)
            for array in outputs
        ]


def outputs_for(engine: Engine, device: str | None) -> Outputs:
    if device is None:
        return Outputs(engine)
    return HostTensors(engine) if device.startswith("cpu") else DeviceTensors(engine, device)
