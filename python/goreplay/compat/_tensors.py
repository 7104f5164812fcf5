"""Checks that a tensor can be read, and that a device can be used."""

import warnings
from typing import Any

from .._outputs import device_name


def fits_storage(tensor: Any) -> bool:
    """False for a strided tensor whose storage was freed or shrunk. torch would read past it."""
    if tensor.is_contiguous():
        reach = tensor.numel()
    else:
        reach = 1 + sum((n - 1) * by for n, by in zip(tensor.shape, tensor.stride(), strict=True))
    end = (tensor.storage_offset() + reach) * tensor.itemsize
    return bool(tensor.untyped_storage().nbytes() >= end or not tensor.numel())


def readable(name: str, value: Any, torch: Any) -> Any:
    """The value, unless it is a tensor that does not fit its storage."""
    dense = type(value) is torch.Tensor and value.layout is torch.strided and not value.is_nested
    if dense and not fits_storage(value):
        raise ValueError(f"{name}: the tensor's storage has been freed or shrunk")
    return value


def device_or_cpu(device: str) -> str:
    """The device that a stored memory names, if this process can use it."""
    try:
        device_name(device)
    except ValueError:
        message = f"this memory was saved with tensors on {device}, which torch cannot use here"
        warnings.warn(f"{message}: its samples will be on the CPU", RuntimeWarning, stacklevel=2)
        return "cpu"
    return device
