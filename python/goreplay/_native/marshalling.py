"""Turns the values of a frequent call into spans, in C: `csrc/marshaller.c`."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._base.types import Shape
from ._bridge import ends_and_real as ends_and_real
from ._bridge import exact_leaves as exact_leaves
from ._bridge import flags_at as flags_at
from ._bridge import is_bare_tensor as is_bare_tensor

_DTYPES = "bool", "uint8", "int32", "int64", "float16", "float32", "float64"  # the usual ones


class Parameter(NamedTuple):
    """What a Marshaller takes as it is. C reads these fields in this order."""

    format: str  # of the value's buffer, as in the module `struct`
    shape: Shape
    size: int  # in bytes
    absent: Any = ...  # a value that stands for an empty span
    dtype: Any = None
    other_type: type | None = None  # one beside ndarray whose buffer may fit
    convert: Callable[[Any, int | None], Any] | None = None  # makes a buffer of any other value
    place: int = 0  # among the spans


def stable_functions() -> tuple[bytes, dict[int, Any]]:
    """For `csrc/tensors.c`: the addresses of these C functions, and torch's dtypes by their codes.

    Both are empty if torch lacks a function.
    """
    import ctypes  # which takes a while, unless torch has imported it

    names = (
        "torch_tensor_from_pyobject",
        "aoti_torch_delete_tensor_object",
        "torch_has_storage",
        "torch_is_neg",
        "torch_is_conj",
        "aoti_torch_get_storage_size",
        "aoti_torch_get_storage_offset",
        "aoti_torch_get_dtype",
    )
    torch = sys.modules["torch"]
    try:
        library = ctypes.CDLL(torch._C.__file__)
        addresses = b"".join(bytes(getattr(library, name)) for name in names)
        dtypes = {getattr(library, f"aoti_torch_dtype_{x}")(): getattr(torch, x) for x in _DTYPES}
    except (OSError, AttributeError):
        return b"", {}
    return addresses, dtypes
