"""Finds PyTorch and checks its devices, without importing it until it is needed."""

from collections.abc import Callable
from typing import Any, overload

from .warnings import warn

# A copy to CUDA that does not block keeps its source from being reused. One to Apple's GPU may read
# the source after it has been freed, and one to the CPU returns before its result is there.
_GUARDS_SOURCES = "cuda"


def import_torch(needed_for: str) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"{needed_for} needs PyTorch: run `pip install torch`") from error
    return torch


def device_name(device: Any) -> str | None:
    """Check that torch can use a device, and return its name."""
    if device is None:
        return None
    torch = import_torch("device=")
    try:
        # Making a tensor would start CUDA, which costs GPU memory and cannot be used after a fork.
        found = torch.device(device)
        if found.type != "cuda":
            torch.empty(0, device=found)
        elif (found.index or 0) >= (count := torch.cuda.device_count()):
            raise RuntimeError(f"it finds {count} CUDA devices")
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device: torch cannot use {device!r}: {error}") from error
    return str(found)


def to_device(tensor: Any, device: Any, non_blocking: bool = False) -> Any:
    """Copy a tensor to a device. The caller may drop it at once, and use the result at once."""
    name = str(device)
    # Apple's GPU has no 64-bit floats, which Python's numbers are.
    if name.startswith("mps") and tensor.is_floating_point() and tensor.element_size() == 8:
        tensor = tensor.float()
    return tensor.to(device, non_blocking=non_blocking and name.startswith(_GUARDS_SOURCES))


def call_and_wait(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call one of torch's functions, and keep its arguments until a device has read them."""
    result = function(*args, **options)
    kind = getattr(getattr(result, "device", None), "type", "cpu")
    if kind not in ("cpu", "meta", _GUARDS_SOURCES):
        result.new_zeros(()).cpu()  # a device works in order, so this waits for all before it
    return result


@overload
def usable_device(stored: str) -> str: ...
@overload
def usable_device(stored: str | None) -> str | None: ...
def usable_device(stored: str | None) -> str | None:
    """The device of a stored buffer or, on a machine that lacks it, the CPU."""
    try:
        device_name(stored)
    except ValueError:
        warn(
            f"this buffer was stored with the device {stored!r:.40}, which torch cannot use here. "
            "Its samples will be on the CPU."
        )
        return "cpu"
    return stored
