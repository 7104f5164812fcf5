"""How much memory the values that are kept by reference hold, with all that they refer to."""

import enum
import gc
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._native.table import Table
from .comparing import is_tensor

# Neighbouring items share frames, so a sample is made of runs, whose first items only show what
# is already there.
_RUNS, _LEAD_IN, _RUN = 8, 8, 40
_MOST_PARTS, _MOST_VISITS = 128, 2000  # of one object, and for one value
_SHORT_TEXT = 256
_NOT_THE_ITEMS = (types.ModuleType, types.CodeType, types.FrameType, enum.Enum, Table)


def total(objects: dict[int, list[Any]]) -> int:
    """The bytes of a flattener's objects, each counted once. Beyond 384 items it is an estimate."""
    if not (items := [*objects.copy().values()]):
        return 0
    scale, length = Scale(), _LEAD_IN + _RUN
    size = sys.getsizeof(objects) + len(items) * sys.getsizeof(2**20)  # the tokens
    if len(items) <= _RUNS * length:
        return size + round(scale.weigh_items(items))
    starts = np.linspace(0, len(items) - length, _RUNS).astype(int).tolist()
    first, sampled = scale.weigh_items(items[:_LEAD_IN]), 0.0
    for start in starts:
        scale.weigh_items(items[start : start + _LEAD_IN])
        sampled += scale.weigh_items(items[start + _LEAD_IN : start + length])
    return size + round(first + sampled * (len(items) - _LEAD_IN) / (_RUNS * _RUN))


def added(values: list[Any], earlier: list[list[Any]]) -> list[float]:
    """The bytes that each value adds to those of earlier items. Short texts count as none."""
    (scale := Scale()).weigh_items(earlier)
    is_name = [isinstance(x, str | bytes) and len(x) <= _SHORT_TEXT for x in values]
    return [0 if name else scale.weigh(x) for x, name in zip(values, is_name, strict=True)]


class Scale:
    """Weighs only what it has not met before."""

    def __init__(self) -> None:
        self._seen: dict[Any, Any] = {}  # it keeps them, so that no id is used twice

    def weigh_items(self, items: Iterable[list[Any]]) -> float:
        return sum(sys.getsizeof(values) + sum(map(self.weigh, values)) for values in items)

    def weigh(self, whole: Any) -> float:
        size, visits = 0.0, 0
        pending: list[tuple[Any, float]] = [(whole, 1)]  # and how many each stands for
        while pending:
            value, times = pending.pop()
            if id(value) in self._seen or _is_the_programs(value):
                continue
            self._seen[id(value)] = value
            size += times * self.own_size(value)
            if (visits := visits + 1) < _MOST_VISITS:
                parts = _parts(value)
                sample = parts[:: len(parts) // _MOST_PARTS + 1]
                pending += [(part, times * len(parts) / len(sample)) for part in sample]
        return size

    def own_size(self, value: Any) -> int:
        if not is_tensor(value):
            return sys.getsizeof(value, 0)  # which has an array's numbers, if it owns them
        try:
            storage = value.untyped_storage()
            place, size = (value.device, storage.data_ptr()), int(storage.nbytes())
        except (RuntimeError, NotImplementedError):  # a sparse or nested tensor
            return 0
        is_new = place not in self._seen
        self._seen[place] = None
        return object.__sizeof__(value) + size * is_new


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value.base, *(value.flat if value.dtype == object else ())]
    if isinstance(value, types.FunctionType):
        return [value.__closure__, value.__defaults__]
    return [] if is_tensor(value) else gc.get_referents(value)


def _is_the_programs(value: Any) -> bool:
    """Whether it would stay if every item went, as a class does that its module names."""
    if not issubclass(type(value), type | types.FunctionType):
        return value is None or issubclass(type(value), _NOT_THE_ITEMS)
    found: Any = sys.modules.get(getattr(value, "__module__", ""))
    for name in value.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is value
