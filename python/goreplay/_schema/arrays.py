"""Turns a caller's values into arrays, and raises where that would change one."""

import sys
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from .messages import (
    described,
    flags_advice,
    is_reset_pair,
    lists_advice,
    refused,
    reset_pair_error,
    space_option,
)

NUMERIC_KINDS = "biufc"
INT64, FLOAT32, FLOAT64, BOOL = map(np.dtype, ("int64", "float32", "float64", "bool"))
_EXACT_IN_FLOAT64 = 2**53
_MAX_AXES = 64
_LARGE_TENSOR = 1 << 14  # from this many numbers on, a copy takes longer than DLPack
# The lists that callers pass most, by the types of their items.
_LIST_DTYPES = {
    frozenset([int]): INT64,
    frozenset([float]): FLOAT64,
    frozenset([np.float64]): FLOAT64,
    frozenset([float, np.float64]): FLOAT64,
}


class UnevenError(ValueError):
    """The entries of a list differ in shape, so it is no array."""


class ListedTextError(TypeError):
    """A list has a text or a dict among its entries."""

    def advised(self, name: str) -> TypeError:
        return TypeError(f"{self}{lists_advice(name)}")


def to_array(name: str, value: Any) -> Array:
    """A numeric array of `value`, which it may share memory with."""
    if type(value) is np.ndarray:
        if value.dtype.kind in NUMERIC_KINDS:
            return value
        if value.dtype.kind == "O" and value.size:
            return to_array(name, value.tolist())
    if type(value) is list and (types := frozenset(map(type, value))) in _LIST_DTYPES:
        try:
            return np.fromiter(value, _LIST_DTYPES[types], len(value))
        except OverflowError:
            pass  # too large for int64, but NumPy's general conversion below may find uint64
    try:
        array = np.asarray(_for_numpy(value))
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        _blame_an_entry(name, value)
        raise ValueError(f"{name}: cannot read {described(value)} as an array: {error}") from error
    if array.dtype.kind not in NUMERIC_KINDS:
        _blame_an_entry(name, value)
        too_large = "an integer of more than 64 bits" if isinstance(value, int) else None
        message = f"{name}: expected numbers, got {too_large or refused(name, value)}"
        if name == "truncated" and isinstance(value, Mapping):
            message += ". It is not the place for `info`"
        in_a_list = ": entry" in name and isinstance(value, str | bytes | Mapping)
        has_texts = array.dtype.kind in "SU" and array.ndim > 0
        raise (ListedTextError if in_a_list or has_texts else TypeError)(message)
    if isinstance(value, list | tuple) and array.dtype.kind == "f":
        _check_mixed_list(name, value, array)
    return array


def _blame_an_entry(name: str, value: Any, path: str = "") -> None:
    """Raise an error that names the entry which keeps a list from being an array, if one does."""
    if is_reset_pair(value) and name.endswith("obs") and not isinstance(value[0], Mapping):
        raise reset_pair_error(f"{name}: entry {path}" if path else name) from None
    if not isinstance(value, list | tuple | deque) or path.count("[") > _MAX_AXES:
        return
    shapes = []
    for at, entry in enumerate(value):
        if not isinstance(entry, list | tuple | deque):
            shapes.append(to_array(f"{name}: entry {path}[{at}]", entry).shape)
            continue
        _blame_an_entry(name, entry, f"{path}[{at}]")
        shapes.append(np.shape(_for_numpy(entry)))
    if len(counts := Counter(shapes)) > 1:
        (usual, _), (odd, _) = counts.most_common(2)
        raise UnevenError(
            f"{name}: entry {path}[{shapes.index(odd)}] has shape {odd}, but entry "
            f"{path}[{shapes.index(usual)}] has shape {usual}. Give them one shape"
        ) from None


def fits_storage(tensor: Any) -> bool:
    """False for a strided tensor whose storage was freed or shrunk. torch would read past it."""
    if tensor.is_contiguous():
        reach = tensor.numel()
    else:
        reach = 1 + sum((n - 1) * by for n, by in zip(tensor.shape, tensor.stride(), strict=True))
    end = (tensor.storage_offset() + reach) * tensor.element_size()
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


def _for_numpy(value: Any) -> Any:
    """The value, with an array in place of each tensor and of whatever only DLPack can read."""
    if isinstance(value, list | tuple | deque):
        if set(map(type, value)) <= {int, float, bool, np.ndarray}:
            return value
        return [_for_numpy(item) for item in value]
    torch = sys.modules.get("torch")  # if torch was never imported, there can be no tensors
    if torch is not None and isinstance(value, torch.Tensor):
        return _tensor_as_array(value, torch)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return value


def _tensor_as_array(tensor: Any, torch: Any) -> Any:
    if _outruns_storage(tensor, torch):
        raise ValueError("its storage has been freed or shrunk")
    if tensor.layout is not torch.strided:
        tensor = tensor.detach().to_dense()
    if tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16:
        tensor = tensor.float()  # NumPy lacks bfloat16 and the like, and float32 holds them exactly
    # `numpy()` makes a tensor's storage unresizable for good, so it must not see the caller's own.
    if tensor.numel() < _LARGE_TENSOR or type(tensor) is not torch.Tensor:
        return tensor.to("cpu", copy=True).numpy(force=True)
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.dtype is torch.bool:  # the DLPack of torch 2.0 has no such dtype
        return np.from_dlpack(tensor.view(torch.uint8)).view(BOOL)
    return np.from_dlpack(tensor)


def _check_mixed_list(name: str, values: Any, array: Array) -> None:
    """Raise if NumPy has rounded a large integer because it shares a list with floats."""
    large = np.abs(array.astype(np.float64)) >= _EXACT_IN_FLOAT64
    if large.any():
        for item in np.asarray(_for_numpy(values), object)[large]:
            if isinstance(item, int | np.integer) and int(float(item)) != int(item):
                raise ValueError(f"{name}: {item} would change in a list that has floats")


def conform(
    name: str, value: Any, shape: Shape, dtype: np.dtype[Any], inferred: bool = False
) -> Array:
    """A C-contiguous array of exactly this shape and dtype. Axes of length 1 may come and go.

    `inferred` says that the first step chose the two, so that an error can say how to declare them.
    """
    try:
        array = to_array(name, value)
    except UnevenError as error:
        raise ValueError(f"{error}{_ragged_advice(name, inferred)}") from None
    except ListedTextError as error:
        raise error.advised(name) if inferred else error from None
    if array.shape != shape:
        if not alike(array.shape, shape) and (array.size or 0 not in shape[:1]):
            advice = _ragged_advice(name, inferred and array.ndim == len(shape))
            if array.ndim > len(shape):
                advice = flags_advice(name, bool(shape))
            raise ValueError(f"{name}: expected shape {shape}, got {array.shape}{advice}")
        array = array.reshape(shape)
    return cast(name, array, dtype, inferred)


def alike(first: Shape, second: Shape) -> bool:
    """Whether two shapes differ only by axes of length 1."""
    return [x for x in first if x != 1] == [x for x in second if x != 1]


def _ragged_advice(name: str, wanted: bool) -> str:
    advice = f". If its first axis varies by step, declare it as Ragged in {space_option(name)}"
    return advice if wanted else ""


def cast(name: str, array: Array, dtype: np.dtype[Any], inferred: bool = False) -> Array:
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
        else:
            changed = _differ(result, array)
    if changed.any():
        advice = f". The first step chose {dtype}: to choose another, declare {space_option(name)}"
        raise ValueError(
            f"{name}: expected {dtype}, got {source} with the value {array[changed][0]}, which "
            f"{dtype} cannot hold{advice if inferred else ''}"
        )
    return result


def _differ(first: Array, second: Array) -> Array:
    """Compare exactly. NumPy compares a 64-bit integer as a float64, which may round it."""
    differ: Array = first != second
    for whole, other in ((first, second), (second, first)):
        if _wide_integer(whole.dtype):
            # The largest integers round up to a float that is out of range, and casting that back
            # gives what the processor likes.
            beyond = other.dtype.kind in "fc" and other.real >= float(np.iinfo(whole.dtype).max + 1)
            differ = differ | beyond | (other.real.astype(whole.dtype) != whole)
    return differ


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
        mend = f". For a mask, pass {name}[mask]" if array.dtype == bool else ""
        raise TypeError(f"{name}: expected integers, got {array.dtype}{mend}")
    return cast(name, array, INT64)


def to_update(ids: Any, errors: Any) -> list[Array]:
    """Ids as int64, and an error for each as float32 or float64."""
    usual = (
        type(ids) is type(errors) is np.ndarray and ids.dtype is INT64 and errors.dtype is FLOAT32
    )
    if usual and ids.shape == errors.shape:
        return [np.ascontiguousarray(ids), np.ascontiguousarray(errors)]
    steps, values = to_indices("ids", to_array("ids", ids)), to_array("errors", errors)
    if values.shape != steps.shape and not (
        values.shape == (*steps.shape, 1) or steps.shape == (*values.shape, 1)
    ):
        raise ValueError(f"errors: expected shape {steps.shape}, as ids, got {values.shape}")
    return [steps, cast("errors", values, FLOAT64)]


def numpy_dtype(name: str, dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype for one of NumPy's or of torch's."""
    try:
        result: np.dtype[Any] = np.dtype(
            str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
        )
    except TypeError:
        raise TypeError(f"{name}: NumPy has no dtype {dtype}") from None
    return result
