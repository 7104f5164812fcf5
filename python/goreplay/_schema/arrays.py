"""Turns a caller's values into arrays, and raises where that would change one."""

import sys
from typing import Any

import numpy as np

from .._base.types import Array, Shape

NUMERIC_KINDS = "biufc"
INT64, FLOAT32, FLOAT64, BOOL = map(np.dtype, ("int64", "float32", "float64", "bool"))
_EXACT_IN_FLOAT64 = 2**53
# The lists that callers pass most, by the types of their items.
_LIST_DTYPES = {
    frozenset([int]): INT64,
    frozenset([float]): FLOAT64,
    frozenset([np.float64]): FLOAT64,
    frozenset([float, np.float64]): FLOAT64,
}


def to_array(name: str, value: Any) -> Array:
    """A numeric array of `value`, which it may share memory with."""
    if type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS:
        return value
    if type(value) is list and (types := frozenset(map(type, value))) in _LIST_DTYPES:
        try:
            return np.fromiter(value, _LIST_DTYPES[types], len(value))
        except OverflowError:
            pass  # too large for int64, but NumPy's general conversion below may find uint64
    try:
        array = value if type(value) is np.ndarray else np.asarray(_without_tensors(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name}: cannot read a {type(value).__name__}: {error}") from error
    if array.dtype.kind not in NUMERIC_KINDS:
        raise TypeError(f"{name}: expected numbers, got {value!r:.80}")
    if isinstance(value, list | tuple) and array.dtype.kind == "f":
        _check_mixed_list(name, value, array)
    return array


def fits_storage(tensor: Any) -> bool:
    """False for a strided tensor whose storage was freed or shrunk. torch would read past it."""
    if tensor.is_contiguous():
        reach = tensor.numel()
    else:
        reach = 1 + sum((n - 1) * by for n, by in zip(tensor.shape, tensor.stride(), strict=True))
    end = (tensor.storage_offset() + reach) * tensor.itemsize
    return bool(tensor.untyped_storage().nbytes() >= end or not tensor.numel())


def _outruns_storage(value: Any, torch: Any) -> bool:
    ordinary = type(value) in (torch.Tensor, torch.nn.Parameter)
    return (
        ordinary and value.layout is torch.strided and not (value.is_nested or fits_storage(value))
    )


def readable(name: str, value: Any, torch: Any) -> Any:
    """Return the value, or raise if it is a tensor whose storage was freed or shrunk."""
    if _outruns_storage(value, torch):
        raise ValueError(f"{name}: the tensor's storage has been freed or shrunk")
    return value


def _without_tensors(value: Any) -> Any:
    torch = sys.modules.get("torch")  # if torch was never imported, there can be no tensors
    if torch is None:
        return value
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {int, float, bool}:
            return value
        return [_without_tensors(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    if _outruns_storage(value, torch):
        raise ValueError("its storage has been freed or shrunk")
    try:
        return value.numpy(force=True)
    # The tensor is sparse, or has a float dtype that NumPy lacks, such as bfloat16. float32 holds
    # those exactly.
    except TypeError:
        dense = value.detach().to_dense()
        lacking = dense.is_floating_point() and dense.itemsize < 4 and dense.dtype != torch.float16
        return (dense.float() if lacking else dense).numpy(force=True)


def _check_mixed_list(name: str, values: Any, array: Array) -> None:
    """Raise if NumPy has rounded a large integer because it shares a list with floats."""
    large = np.abs(array.astype(np.float64)) >= _EXACT_IN_FLOAT64
    if large.any():
        for item in np.asarray(_without_tensors(values), object)[large]:
            if isinstance(item, int | np.integer) and int(float(item)) != int(item):
                raise ValueError(f"{name}: {item} would change in a list that has floats")


def conform(name: str, value: Any, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A C-contiguous array of exactly this shape and dtype."""
    array = to_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name}: expected shape {shape}, got {array.shape}")
    return cast(name, array, dtype)


def cast(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Cast an array. Floats may round to another float dtype, and any other change is an error."""
    source = array.dtype
    if source is dtype or (source is FLOAT32 and dtype is FLOAT64):  # the usual cases
        return np.asarray(array, dtype, order="C")
    if source == dtype or (np.can_cast(source, dtype) and not _wide_integer(source)):
        return np.asarray(array, dtype, order="C")
    with np.errstate(all="ignore"):
        drops_imaginary = source.kind == "c" and dtype.kind != "c"
        result: Array = (array.real if drops_imaginary else array).astype(dtype, order="C")
        if source.kind in "fc" and dtype.kind in "fc" and not drops_imaginary:
            changed = np.isinf(result) & np.isfinite(array)
        elif _wide_integer(source) or _wide_integer(dtype):
            # Compare as long doubles, because float64 cannot hold every 64-bit integer.
            changed = result.real.astype(np.longdouble) != array
        else:
            changed = result != array
    if changed.any():
        raise ValueError(
            f"{name}: expected {dtype}, got {source} with the value {array[changed][0]}, which "
            f"{dtype} cannot hold"
        )
    return result


def _wide_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def to_vector(name: str, value: Any) -> Array:
    """An array of shape (B,), from one of shape (B,) or (B, 1)."""
    array = to_array(name, value)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name}: expected shape (B,) or (B, 1), got {array.shape}")
    return array


def to_indices(name: str, array: Array) -> Array:
    """Ids or indices as int64. Floats are refused: float32 cannot count past 16 million."""
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name}: expected integers, got {array.dtype}")
    return cast(name, array, INT64)


def to_update(ids: Any, errors: Any) -> list[Array]:
    """Ids as int64, and an error for each as float64."""
    steps, values = to_indices("ids", to_array("ids", ids)), to_array("errors", errors)
    if values.shape != steps.shape and not (
        values.shape == (*steps.shape, 1) or steps.shape == (*values.shape, 1)
    ):
        raise ValueError(f"errors: expected shape {steps.shape}, as ids, got {values.shape}")
    return [steps, cast("errors", values, FLOAT64)]
