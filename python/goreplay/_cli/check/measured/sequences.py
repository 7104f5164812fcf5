"""Weighs the steps in lists and deques, and tries them in a `List`."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...._records.comparing import is_tensor
from ...._records.weights import Scale
from ....containers.lists import List
from ..batches import Member

_MOST_STEPS = 4000
_TENSOR = 540  # bytes that torch allocates for each, outside the Python object
_CONTAINER = {False: 30_000, True: 170_000}  # bytes outside `stats()`, by `compress`


class _Scale(Scale):
    def own_size(self, value: Any) -> int:
        size = super().own_size(value)
        if is_tensor(value):
            return size + _TENSOR * (1 + (value._base is not None))
        return size + -size % 16  # as allocators round it


def steps(sequence: Any, prefilled: bool) -> list[Any]:
    items = list(sequence)
    return [x for x in items if x is not None and type(x) is not int] if prefilled else items


def tried(sequences: list[list[Any]], most: float) -> tuple[list[list[Any]], list[float]]:
    """The first steps of each sequence, and their bytes. What they have in common counts once."""
    scale, sizes, count = _Scale(), [0.0] * len(sequences), 0
    while count < min(_MOST_STEPS, max(map(len, sequences))) and sum(sizes) < most:
        for at, items in enumerate(sequences):
            sizes[at] += 8 + scale.weigh(items[count]) if count < len(items) else 0
        count += 1
    return [x[:count] for x in sequences], sizes


def weight(value: Any) -> float:
    return _Scale().weigh(value)


def forecast(runs: list[list[Any]], compress: bool, by_value: list[type], each: float) -> float:
    """The bytes of a step in goreplay, with so many steps to each container."""
    ours = List[Any](compress=compress, by_value=by_value)
    items = [x for run in runs for x in run]
    ours.extend(items[: len(items) // 8])
    first, taken = len(ours), ours.stats()["bytes"]
    ours.extend(items[first:])
    growth = (ours.stats()["bytes"] - taken) / (len(items) - first)
    if ours.stats()["kept_by_reference"] > len(items) / 2:  # `stats` knows less of objects' weight
        growth = max(growth, sum(tried([items], np.inf)[1]) / len(items))
    return float(growth + _CONTAINER[compress] / each)


def mutable_types(items: list[Any]) -> list[type]:
    """The types in these steps that a container keeps by reference unless they are named."""
    return list(dict.fromkeys(x for item in items[:50] for x in _mutable_types(item, 0)))


def _mutable_types(value: Any, depth: int) -> Iterator[type]:
    cls = type(value)
    if isinstance(value, tuple | list | dict):
        yield from [list] * (cls is list)
        for each in (value.values() if isinstance(value, dict) else value[:8]) if depth < 6 else ():
            yield from _mutable_types(each, depth + 1)
    elif hasattr(value, "__dict__") or hasattr(cls, "__slots__"):
        found = sys.modules.get(cls.__module__)
        importable = hasattr(found, cls.__qualname__.partition(".")[0])
        if importable and not (is_tensor(value) or isinstance(value, np.ndarray | type)):
            yield cls
            if dataclasses.is_dataclass(value):
                yield from _mutable_types(tuple(_columns(value).values()), depth + 1)


def _columns(item: Any) -> Mapping[Any, Any]:
    if isinstance(item, tuple | list):
        return dict(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
    if dataclasses.is_dataclass(item):
        return {x.name: getattr(item, x.name) for x in dataclasses.fields(item)}
    return item if isinstance(item, dict) else {}


def members(items: list[Any]) -> list[Member]:
    rows = [_columns(x) for x in items]
    if any(list(x) != list(rows[0]) for x in rows):
        return []
    found = []
    for name in rows[0]:
        values = [x[name] for x in rows if x[name] is not None]
        kind = _only(map(_kind, values)) or "other"
        shape = _only((len(x),) if kind == "numbers" else getattr(x, "shape", ()) for x in values)
        dtype = _only(str(getattr(x, "dtype", "")) for x in values) if kind == "array" else None
        shape = None if shape is None else tuple(shape)
        found.append(Member(name, kind, len(values) < len(rows), shape, dtype))
    return found


def _only(values: Iterable[Any]) -> Any:
    return found.pop() if len(found := set(values)) == 1 else None


def _kind(value: Any) -> str:
    if isinstance(value, int | float | np.number | np.bool_):
        return "number"
    if type(value) in (list, tuple) and value and {*map(_kind, value)} == {"number"}:
        return "numbers"
    return "tensor" if is_tensor(value) else "array" if type(value) is np.ndarray else "other"
