"""How one value of each step goes into the ring, and comes back as the type that it was."""

import contextlib
import math
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._base.devices import import_torch, usable_device
from .._base.types import Array, Shape
from .._native import records
from .._native.memory import Block
from .._schema.arrays import NUMERIC_KINDS, fits_storage
from .._schema.dtype_names import stored_dtype, stored_name

# Pickling a tensor writes its whole storage. So a sampled tensor of this size or more gets a
# storage of its own, and smaller ones share their batch's, which is faster.
_OWN_STORAGE_BYTES = 1024


class Column:
    """Holds values of one type, shape and dtype. This base class holds none."""

    shape: Shape = (0,)
    dtype: np.dtype[Any] = np.dtype("uint8")
    disguised = False  # whether `dtype` is an integer that stands in for a dtype that NumPy lacks
    is_light = False  # whether its values are small tensors in host memory

    def bytes_of(self, value: Any) -> Any:
        """The value as `store.append` takes it, or None if it does not belong in this column."""
        return None

    def values(self, array: Array) -> Sequence[Any]:
        """One value for each row of a gathered array."""
        return [None] * len(array)

    def values_apart(self, array: Array) -> Sequence[Any]:
        """As `values`, but no two share a storage, so pickling one does not write the others."""
        return self.values(array)

    def description(self) -> tuple[Any, ...]:
        return ("none",)


class TensorColumn(Column):
    def __init__(self, shape: Shape, dtype: str, device: str) -> None:
        self._torch = torch = import_torch("a memory of tensors")
        self.shape, self._dtype, self._device = shape, getattr(torch, dtype), torch.device(device)
        self.disguised = dtype not in NUMPY_DTYPES
        size = torch.empty(0, dtype=self._dtype).element_size() if self.disguised else 0
        self.dtype = np.dtype(f"i{size}" if self.disguised else dtype)
        self._bytes = math.prod(shape) * self.dtype.itemsize
        self.on_cpu = self._device.type == "cpu"
        self.is_light = self.on_cpu and self._bytes < _OWN_STORAGE_BYTES
        self.one_row = not shape or shape[0] == 1  # whether `torch.cat` gives each value one row
        field = records.field(self._bytes, records.ARRAY, shape)
        self.kind = self._dtype, self._dtype.is_complex, field  # as `lend` takes it

    def bytes_of(self, value: Any) -> Any:
        if self.on_cpu and (loan := records.lend(self.kind, value)):
            return loan
        if not (
            _is_plain_tensor(value, self._torch)
            and value.dtype is self._dtype
            and value.shape == self.shape
            and (value.is_cpu if self.on_cpu else value.device == self._device)
            and fits_storage(value)  # or else the copy below would read out of bounds
        ):
            return None
        return records.lend(self.kind, value.cpu().resolve_conj().resolve_neg().contiguous())

    def tensor(self, array: Array) -> Any:
        tensor = self._torch.from_numpy(array)
        if self.disguised:
            tensor = tensor.view(self._dtype)
        return tensor if self.on_cpu else tensor.to(self._device)

    def tensor_maker(self) -> Callable[[Array], Any]:
        """A function that does what `tensor` does, and is torch's own where that will do."""
        plain = self.on_cpu and not self.disguised
        return self._torch.from_numpy if plain else self.tensor

    def values(self, array: Array) -> Sequence[Any]:
        if array.ndim == 1 or self._bytes >= _OWN_STORAGE_BYTES:
            return self.values_apart(array)
        return self.split(concatenated(array), len(array))

    def split(self, array: Array, count: int) -> Sequence[Any]:
        """So many tensors, from an array in which they are joined along their first axis."""
        # Views would share autograd's version counter, so changing one in place would invalidate
        # the graphs of the others. These pieces have a counter each.
        tensors: Sequence[Any] = self.tensor(array).unsafe_split_with_sizes(self.shape[:1] * count)
        return tensors

    def values_apart(self, array: Array) -> Sequence[Any]:
        if not self.on_cpu:  # each copy to a device waits, and one within it does not
            return [row.clone() for row in self.tensor(array).unbind()]
        return list(map(self.tensor_maker(), _rows(array)))

    def description(self) -> tuple[Any, ...]:
        return "tensor", self.shape, str(self._dtype).removeprefix("torch."), str(self._device)


class ArrayColumn(Column):
    def __init__(self, shape: Shape, dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)

    def bytes_of(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == self.dtype and value.shape == self.shape:
            return value if value.flags.c_contiguous else value.copy(order="C")
        return None

    def values(self, array: Array) -> Sequence[Any]:
        return list(_rows(array))

    def description(self) -> tuple[Any, ...]:
        return "array", self.shape, _stored_name(self.dtype)


class NumpyScalarColumn(Column):
    def __init__(self, dtype: Any) -> None:
        self.shape, self.dtype = (), np.dtype(dtype)

    def bytes_of(self, value: Any) -> Any:
        return value if type(value) is self.dtype.type else None

    def values(self, array: Array) -> Sequence[Any]:
        return list(array)

    def description(self) -> tuple[Any, ...]:
        return "numpy scalar", _stored_name(self.dtype)


class PythonScalarColumn(Column):
    def __init__(self, name: str) -> None:
        self._type, code = _PYTHON_SCALARS[name]
        self.shape, self.dtype = (), np.dtype(self._type)
        self._pack = struct.Struct(code).pack

    def bytes_of(self, value: Any) -> Any:
        try:
            return self._pack(value) if type(value) is self._type else None
        except struct.error:  # an int beyond 64 bits
            return None

    def values(self, array: Array) -> Sequence[Any]:
        scalars: list[Any] = array.tolist()
        return scalars

    def description(self) -> tuple[Any, ...]:
        return "python scalar", self._type.__name__


_PYTHON_SCALARS = {"bool": (bool, "?"), "int": (int, "q"), "float": (float, "d")}
NUMPY_DTYPES = {np.dtype(code).name for code in "?bBhHiIqQefdFD"}
_KINDS: dict[str, Any] = {
    "none": Column,
    "tensor": TensorColumn,
    "array": ArrayColumn,
    "numpy scalar": NumpyScalarColumn,
    "python scalar": PythonScalarColumn,
}


def _rows(array: Array) -> Iterable[Array]:
    """The rows of a gathered array. Keeping a large one does not keep the others' memory."""
    block: Any = getattr(array.base, "base", array.base)
    size = array[:1].nbytes
    if size >= _OWN_STORAGE_BYTES and type(block) is Block and (rows := block.rows(array, size)):
        return rows
    return array if array.ndim > 1 else [array[row, ...] for row in range(len(array))]


def _stored_name(dtype: np.dtype[Any]) -> str:
    """On Linux, `longlong` and `int64` are two types with one `str`. The first keeps its letter."""
    is_twin = dtype.char in "qQiI" and dtype.isnative and np.dtype(dtype.str).type is not dtype.type
    return dtype.char if is_twin else stored_name(dtype.str)


def outside_modes(make: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Make a tensor that stands for a stored one, and so is normal wherever it is read.

    One that was made under `inference_mode`, or inside `torch.func.grad`, would not be.
    """
    torch = sys.modules["torch"]
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return outside_modes(make, *args, **options)
    if not torch._C._are_functorch_transforms_active():
        return make(*args, **options)
    guard = torch._C._DisableFuncTorch()
    try:
        # In torch 2.0 it is no context manager, and acts for as long as it lives.
        with guard if hasattr(guard, "__enter__") else contextlib.nullcontext():
            return make(*args, **options)
    finally:
        del guard


def _is_plain_tensor(value: Any, torch: Any) -> bool:
    """Whether the tensor is nothing more than its numbers."""
    return (
        type(value) is torch.Tensor
        and value.layout is torch.strided
        and not (value.requires_grad or value.is_nested)
    )


def column_for(value: Any) -> Column:
    """The column for values like this one."""
    torch = sys.modules.get("torch")
    if torch and _is_plain_tensor(value, torch):
        if value.numel() and not (value.is_quantized or value.is_meta):
            dtype = str(value.dtype).removeprefix("torch.")
            return TensorColumn(tuple(value.shape), dtype, str(value.device))
    elif type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS:
        return ArrayColumn(value.shape, value.dtype)
    elif isinstance(value, np.generic) and value.dtype.kind in NUMERIC_KINDS:
        return NumpyScalarColumn(value.dtype)
    elif type(value) in (bool, int, float):
        return PythonScalarColumn(type(value).__name__)
    return Column()


def column_of_description(description: tuple[Any, ...]) -> Column:
    """The column of a stored memory. Tensors whose device is not here come back on the CPU."""
    kind, *details = description
    if kind == "tensor":
        details[-1] = usable_device(details[-1])
    elif kind in ("array", "numpy scalar"):
        details[-1] = stored_dtype(details[-1])
    column: Column = _KINDS[kind](*details)
    return column


def concatenated(array: Array) -> Array:
    """The rows of a gathered array joined along their own first axis, if they have one."""
    if array.ndim == 1:
        return array
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
