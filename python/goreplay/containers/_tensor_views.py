"""The tensor twin of `_views.ArrayView`. It is a module of its own because it imports torch."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from ._views import Origin, array_view, writing

_IN_PLACE_OPERATORS = {
    f"__i{name}__"
    for name in "add sub mul truediv div floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
}
# They end in an underscore, and change the tensor's shape or flags but not its numbers.
_NOT_WRITES = {"requires_grad_", "detach_", "squeeze_", "unsqueeze_", "t_", "transpose_"}


def tensor_view(value: Any, origin: Origin) -> Any:
    """The value as a view of the origin if it is one, and otherwise as it is."""
    if isinstance(value, np.ndarray):
        return array_view(value, origin)
    if type(value) is not torch.Tensor or not value.is_cpu or value.layout is not torch.strided:
        return value
    start = origin.block.ctypes.data
    if not start <= value.data_ptr() < start + origin.block.nbytes:
        return value
    view = value.as_subclass(TensorView)
    view._origin = origin
    return view


class TensorView(torch.Tensor):
    _origin: Origin

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        options, name = options or {}, getattr(function, "__name__", "").partition(".")[0]
        in_place = name.endswith("_") and not name.endswith("__") and name not in _NOT_WRITES
        in_place = in_place or name == "__setitem__" or name in _IN_PLACE_OPERATORS
        first = args[:1] or [options.get(key) for key in ("input", "tensor", "self")]
        targets = [first if in_place or options.get("inplace") else (), options.get("out")]
        if name == "__set__" and getattr(function.__self__, "__name__", "") == "data":
            raise TypeError("this tensor is a copy of rows in goreplay.zeros: use `a[i] = value`")
        with writing(_origins(targets)), torch._C.DisableTorchFunctionSubclass():
            origins = _origins([args, options])
            for origin in origins:
                if origin.catch_up:
                    origin.catch_up()
            result = function(*args, **options)
            for origin in origins:
                result = _viewing(result, origin)
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle is a plain tensor."""
        return self.clone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    def __format__(self, spec: str) -> str:
        return format(self.clone(), spec)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.clone())


def _origins(values: Any) -> list[Origin]:
    return [leaf._origin for leaf in _pytree.tree_leaves(values) if isinstance(leaf, TensorView)]


def _viewing(result: Any, origin: Origin) -> Any:
    if type(result) in (tuple, list):  # as from `unbind` or `split`
        return type(result)(tensor_view(part, origin) for part in result)
    return tensor_view(result, origin)
