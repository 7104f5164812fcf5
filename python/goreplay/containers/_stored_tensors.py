"""A real subclass of Tensor that has no memory of its own: its rows lie in a `zeros`.

TorchRL's code reads and writes a storage's tensors in every way that torch allows. With these in
their places, all of that code works as it is, and reads only the rows that it picks.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from .._base.types import Array
from .._schema.arrays import to_array
from ._row_array import CHANGES_THE_OBJECT
from ._tensor_views import tensor_view
from ._views import Origin
from .arrays import zeros

SHARING = (
    "other processes cannot share a goreplay Storage that holds frames. Call `buffer.extend(data)` "
    "in the collector's loop, and give a DataLoader num_workers=0. Or use "
    "goreplay.integrations.torchrl.ReplayBuffer(shared=True)"
)
# What says nothing of the numbers, so that no row need be read.
_METADATA = {"shape", "dtype", "device", "ndim", "layout", "requires_grad", "grad", "grad_fn"}
_METADATA |= {"names", "nbytes", "itemsize", "size", "dim", "ndimension", "numel", "nelement"}
_METADATA |= {"element_size", "stride", "data_ptr", "untyped_storage", "__len__", "__hash__"}
_BYTES_AT_ONCE = 1 << 24


class StoredTensor(torch.Tensor):
    """`places` has the shape of the leading axes, and in each place the number of a row.

    Integers and slices of those axes give another StoredTensor, as they give a view of a real one.
    """

    rows: zeros
    places: torch.Tensor

    @staticmethod
    def __new__(cls: Any, rows: zeros, places: torch.Tensor) -> Any:
        shape = (*places.shape, *rows._column.shape)
        dtype = getattr(torch, rows._column.description()[2])
        tensor = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=places.device)
        vars(tensor).update(rows=rows, places=places)
        return tensor

    def __getitem__(self, key: Any) -> Any:
        leading, rest = _split(key, self.places.ndim)
        places, is_view = self.places[leading], not any(map(_is_array, leading))
        if not is_view:
            picked = _read(self.rows, places)
            return picked[(slice(None),) * places.ndim + rest] if rest else picked
        if not rest:
            return StoredTensor(self.rows, places)
        return _written_through(self.rows, places)[(slice(None),) * _kept(leading, places) + rest]

    def __setitem__(self, key: Any, value: Any) -> None:
        leading, rest = _split(key, self.places.ndim)
        places = self.places[leading]
        if rest:
            whole = _written_through(self.rows, places)
            whole[(slice(None),) * _kept(leading, places) + rest] = value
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
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if name == "__get__":
            name = function.__self__.__name__
        first = args[0] if args and type(args[0]) is cls else None
        if first is not None:
            if name in _METADATA or (name.startswith("is_") and name != "is_nonzero"):
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*args, **options)
            if name in ("detach", "cpu", "contiguous"):
                return first
            if name in ("copy_", "fill_", "zero_") and not options.keys() - {"non_blocking"}:
                _write(first.rows, first.places, args[1] if len(args) > 1 else 0)
                return first
            if name == "share_memory_":
                raise RuntimeError(SHARING)
            if name in CHANGES_THE_OBJECT or name == "__set__":
                raise TypeError(f"`{name}` cannot change a view of stored rows: clone it first")
            leading = range(first.places.ndim)
            if (
                name in ("transpose", "flatten")
                and len(args) == 3
                and all(x in leading for x in args[1:])
            ):
                return StoredTensor(first.rows, function(first.places, *args[1:]))
        if name == "_foreach_copy_":  # how a TensorDict updates, which must not read every row
            for target, source in zip(*args[:2], strict=True):
                target.copy_(source)
            return args[0]
        args, options = _pytree.tree_map_only(
            cls, lambda x: _written_through(x.rows, x.places), (args, options)
        )
        result = function(*args, **options)
        return first if first is not None and result is args[0] and name.endswith("_") else result

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        """For the few calls that go round `__torch_function__`, such as `torch.tensor(x)`."""
        if function._schema.is_mutable and type(args[0]) is cls:
            raise TypeError(f"{function} would change only a copy of these rows: assign to them")
        read = _pytree.tree_map_only(cls, lambda x: _read(x.rows, x.places), (args, options or {}))
        return function(*read[0], **read[1])

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is pickled and copied as a plain tensor."""
        return _read(self.rows, self.places).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return _read(self.rows, self.places)

    def __repr__(self) -> str:  # type: ignore[override]
        if self.nbytes > _BYTES_AT_ONCE:
            return f"<a tensor in goreplay: shape {tuple(self.shape)}, {self.dtype}>"
        return repr(_read(self.rows, self.places))


def _is_array(part: Any) -> bool:
    """Whether a part of a key picks a copy, and not a view."""
    if isinstance(part, torch.Tensor):
        return part.ndim > 0 or part.dtype in (torch.bool, torch.uint8)
    return not (
        part is None or part is ... or type(part) in (slice, int) or isinstance(part, np.integer)
    )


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
    parts, used = key if type(key) is tuple else (key,), 0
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
    return places.numpy().ravel()


def _shaped(rows: zeros, block: Array, places: torch.Tensor) -> Any:
    return rows._typed(block.reshape(*places.shape, *block.shape[1:]))


def _read(rows: zeros, places: torch.Tensor) -> Any:
    return _shaped(rows, rows._read(_numbers(places)), places)


def _written_through(rows: zeros, places: torch.Tensor) -> Any:
    """A copy of some rows, which passes on what is written to it, and shows what is to them."""
    seen = rows._writes
    block = rows._read(numbers := _numbers(places))
    reload = functools.partial(rows._read, numbers, block)
    store = functools.partial(rows._store_view, numbers, block)

    def catch_up() -> None:
        nonlocal seen
        if seen != (now := rows._writes):
            reload()
            seen = now

    return tensor_view(_shaped(rows, block, places), Origin(block, reload, store, catch_up))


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
        size > _BYTES_AT_ONCE
        and places.ndim
        and len(places) > 1
        and getattr(value, "rows", 0) is not rows
    ):
        step = max(len(places) * _BYTES_AT_ONCE // size, 1)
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
        rows._store_view(_numbers(places), block.reshape(-1, *column.shape))
