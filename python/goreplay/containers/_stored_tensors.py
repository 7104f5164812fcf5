"""A subclass of Tensor that only names rows of a `zeros`, and becomes a real view when it is used.

TorchRL slices a whole storage before it picks any step, as in `storage[:][indices]`. With these in
the places of its tensors, that code works as it is, and unpacks only the rows that it picks.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from .._base.compiling import untraced
from .._base.devices import call_and_wait
from .._base.types import Array, Shape
from .._records.columns import outside_modes
from .._schema.arrays import to_array
from ._indexing import as_tuple, on_host
from ._row_array import CHANGES_THE_OBJECT
from .arrays import zeros

SHARING = (
    "other processes cannot share a goreplay Storage that holds frames. Call `buffer.extend(data)` "
    "in the collector's loop, and give a DataLoader num_workers=0. Or use "
    "goreplay.integrations.torchrl.ReplayBuffer(shared=True)"
)
_NO_MEMORY = "this view of stored rows has no memory of its own: use its `.contiguous()`"
# What says nothing of the numbers, so that no row need be read.
_METADATA = {"shape", "dtype", "device", "ndim", "layout", "requires_grad", "grad", "grad_fn"}
_METADATA |= {"names", "nbytes", "itemsize", "size", "dim", "ndimension", "numel", "nelement"}
_METADATA |= {"element_size", "stride", "storage_offset", "__len__", "__hash__"}
BYTES_AT_ONCE = 1 << 24


class StoredTensor(torch.Tensor):
    """`places` has the shape of the leading axes, and in each place the number of a row.

    It is a view of all the rows' numbers, so its strides are those of the real view, in rows.
    Integers and slices of those axes give another StoredTensor. Stored pickles name this class.
    """

    rows: zeros
    places: torch.Tensor

    @staticmethod
    def __new__(cls: Any, rows: zeros, places: torch.Tensor) -> Any:
        shape, make = (*places.shape, *rows._column.shape), torch.Tensor._make_wrapper_subclass
        dtype = getattr(torch, rows._column.description()[2])
        tensor = outside_modes(make, cls, shape, _strides(rows, places), dtype=dtype, device="cpu")
        # Native code that took its memory, as `x.data = tensor` does, would otherwise crash.
        torch._C._set_storage_access_error_msg(tensor, _NO_MEMORY)
        vars(tensor).update(rows=rows, places=places)
        return tensor

    @classmethod
    def of_arrays(cls, arrays: dict[Any, zeros], leading: Shape) -> dict[Any, "StoredTensor"]:
        """One for all the rows of each array, which lie along these axes."""
        places = outside_modes(lambda: torch.arange(math.prod(leading), device="cpu").view(leading))
        return {name: cls(rows, places) for name, rows in arrays.items()}

    def plain(self) -> Any:
        """The plain tensor that this one stands for, as a view of the rows."""
        return _view(self.rows, self.places)

    @functools.cached_property
    def grid(self) -> Array:
        """`places` as an array, which is several times quicker to index."""
        grid: Array = outside_modes(torch.Tensor.numpy, self.places)
        return grid

    @functools.cached_property
    def outline(self) -> SimpleNamespace:
        """The dtype and the shape, for which torch would go through `__torch_function__`."""
        return SimpleNamespace(dtype=self.dtype, shape=self.shape)

    @functools.cached_property
    def numbers_at(self) -> Callable[[Array], Array]:
        """A function that gives the rows of `self[indices]`, for indices that are in range."""
        has_all = self.grid.shape == (len(self.rows),) and self.grid.flags.c_contiguous
        return np.asarray if has_all else functools.partial(self.grid.take, axis=0)

    def read(self, numbers: Array) -> Any:
        """A copy of the rows with these numbers."""
        return _read_numbers(self.rows, numbers)

    @untraced
    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else (key,)
        if parts and all(map(_is_index_vector, parts)):
            with contextlib.suppress(IndexError, RuntimeError):  # torch copes, or says why not
                return _read_numbers(self.rows, self.grid[tuple(map(torch.Tensor.numpy, parts))])
        leading, rest = _split(key, self.places.ndim)
        places, is_copy = self.places[leading], any(map(_is_array, leading))
        if not rest:
            return (_read if is_copy else StoredTensor)(self.rows, places)
        inside = (slice(None),) * _kept(leading, places) + rest
        return (_read if is_copy else _view)(self.rows, places)[inside]

    @untraced
    def __setitem__(self, key: Any, value: Any) -> None:
        leading, rest = _split(key, self.places.ndim)
        places = self.places[leading]
        if rest:
            inside = (slice(None),) * _kept(leading, places) + rest
            if any(map(_is_array, leading)):
                (picked := _read(self.rows, places))[inside] = value
                _write(self.rows, places, picked)
            else:
                _view(self.rows, places)[inside] = value
            return
        # torch casts through integers and slices. Through an array it refuses, and a buffer's
        # `extend` relies on that to keep floats out of bytes.
        several = isinstance(value, torch.Tensor) and value.numel() > 1
        if several and any(map(_is_array, leading)) and value.dtype != self.dtype:
            raise RuntimeError(
                f"the stored tensor is {self.dtype}, and the new values {value.dtype}"
            )
        _write(self.rows, places, value)

    @classmethod
    @untraced
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if name == "__get__":
            name = function.__self__.__name__
        first = args[0] if args and type(args[0]) is cls else None
        if first is not None:
            if name in ("is_shared", "is_pinned"):
                return False
            if name in _METADATA or (name.startswith("is_") and name != "is_nonzero"):
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*args, **options)
            if name in ("detach", "cpu"):
                return first
            if name == "data_ptr":  # the address must stay valid for as long as this tensor lives
                return vars(first).setdefault("pinned", first.plain()).data_ptr()
            if name in ("copy_", "fill_", "zero_") and not options.keys() - {"non_blocking"}:
                _write(first.rows, first.places, args[1] if len(args) > 1 else 0)
                return first
            if name == "share_memory_":
                raise RuntimeError(SHARING)
            if name in CHANGES_THE_OBJECT or name == "__set__":
                name = function.__self__.__name__ if name == "__set__" else name
                raise TypeError(f"`{name}` cannot change a view of stored rows: clone it first")
            leading = range(first.places.ndim)
            if (
                name in ("transpose", "flatten")
                and len(args) == 3
                and all(x in leading for x in args[1:])
            ):
                places = function(first.places, *args[1:])
                return (StoredTensor if places._is_view() else _read)(first.rows, places)
        if name == "_foreach_copy_":  # how a TensorDict updates, which must not read every row
            for target, source in zip(*args[:2], strict=True):
                target.copy_(source)
            return args[0]
        args, options = _pytree.tree_map_only(cls, cls.plain, (args, options))
        result = call_and_wait(function, *args, **options)
        return first if first is not None and result is args[0] and name.endswith("_") else result

    @classmethod
    @untraced
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        """For the few calls that go round `__torch_function__`, such as `torch.tensor(x)`."""
        args, options = _pytree.tree_map_only(cls, cls.plain, (args, options or {}))
        return function(*args, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is pickled and copied as a plain tensor."""
        return _read(self.rows, self.places).__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return StoredTensor(self.rows, self.places)

    def take_content(self, other: "StoredTensor") -> None:
        """Load a whole storage's tensor in place, without unpacking it."""
        self.rows._take_content(other.rows)

    def __deepcopy__(self, memo: Any) -> Any:
        return _read(self.rows, self.places)

    def __repr__(self) -> str:  # type: ignore[override]
        if self.nbytes > BYTES_AT_ONCE:
            return f"<a tensor in goreplay: shape {tuple(self.shape)}, {self.dtype}>"
        return repr(_read(self.rows, self.places))


def _is_index_vector(part: Any) -> bool:
    """Whether a part of a key is of the kind that TorchRL's writers and samplers make."""
    is_plain = type(part) is torch.Tensor and part.dtype is torch.int64
    return bool(is_plain and part.is_cpu and part.ndim == 1 and part.numel())


def _is_array(part: Any) -> bool:
    """Whether a part of a key picks a copy, and not a view."""
    if isinstance(part, torch.Tensor):
        return part.ndim > 0 or part.dtype in (torch.bool, torch.uint8)
    if isinstance(part, np.ndarray):
        return part.ndim > 0 or part.dtype in (bool, np.uint8)
    is_integer = hasattr(part, "__index__") and not isinstance(part, bool | np.bool_)
    return not (part is None or part is ... or type(part) is slice or is_integer)


def _axes(part: Any) -> int:
    """How many axes a part of a key uses up."""
    if part is None or not _is_array(part):
        return int(part is not None)
    index = torch.as_tensor(part)
    return index.ndim if index.dtype in (torch.bool, torch.uint8) else 1


def _split(key: Any, axes: int) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The parts of a key that pick rows, and those that look inside them.

    If the two cannot be applied one after the other, the first is empty and the second is the key.
    """
    parts, used = as_tuple(on_host(key), for_torch=True), 0
    for at, part in enumerate(parts):
        if part is ... and at == len(parts) - 1:
            return parts[:at], ()
        if part is ... or (used := used + _axes(part)) > axes:
            leading, rest = parts[:at], parts[at:]
            apart = used - _axes(part) == axes and part is not ...
            if not apart or (any(map(_is_array, leading)) and any(map(_is_array, rest))):
                return (), parts
            return leading, rest
    return parts, ()


def _kept(leading: tuple[Any, ...], places: torch.Tensor) -> int:
    """The axes to step over before the rest of a key applies."""
    return places.ndim if leading else 0


def _numbers(places: torch.Tensor) -> Array:
    numbers: Array = outside_modes(torch.Tensor.numpy, places)
    return numbers.ravel()


def _strides(rows: zeros, places: torch.Tensor) -> tuple[int, ...]:
    row = rows._column.shape
    inside = [math.prod(row[axis + 1 :]) for axis in range(len(row))]
    return *(stride * math.prod(row) for stride in places.stride()), *inside


def _read(rows: zeros, places: torch.Tensor) -> Any:
    return _read_numbers(rows, _numbers(places).reshape(places.shape))


def _read_numbers(rows: zeros, numbers: Array) -> Any:
    block = rows._read(numbers.ravel())
    return rows._typed(block.reshape(numbers.shape + block.shape[1:]))


def _view(rows: zeros, places: torch.Tensor) -> Any:
    if not places.numel():
        return _read(rows, places)
    numbers, column = _numbers(places), rows._column
    lent = rows._lend(range(numbers.item(0), numbers.item(-1) + 1), numbers)
    strides = [stride * lent.itemsize for stride in _strides(rows, places)]
    assert rows._aliases
    return rows._aliases.view(
        np.ndarray((*places.shape, *column.shape), column.dtype, lent, 0, strides)
    )


def _write(rows: zeros, places: torch.Tensor, value: Any) -> None:
    column: Any = rows._column
    shape, dtype = (*places.shape, *column.shape), getattr(torch, column.description()[2])
    if not isinstance(value, torch.Tensor):
        value = torch.as_tensor(value, dtype=dtype)
    if value.shape != shape:
        while value.ndim > len(shape) and len(value) == 1:
            value = value[0]
        value = value.expand(shape)
    # A few rows at a time, since the value may be a file that is larger than the memory.
    size = math.prod(shape) * column.dtype.itemsize
    if (
        size > BYTES_AT_ONCE
        and places.ndim
        and len(places) > 1
        and getattr(value, "rows", 0) is not rows
    ):
        step = max(len(places) * BYTES_AT_ONCE // size, 1)
        for start in range(0, len(places), step):
            _write(rows, places[start : start + step], value[start : start + step])
    elif size:
        if type(value) is StoredTensor:
            value = _read(value.rows, value.places)
        if value.dtype is not dtype:
            value = value.to(dtype)
        if column.disguised:  # NumPy lacks this dtype, so the bits travel as integers
            value = value.resolve_conj().resolve_neg().view(getattr(torch, column.dtype.name))
        block = np.ascontiguousarray(to_array("the value", value))
        rows._write(_numbers(places), block.reshape(-1, *column.shape))
