"""A Form: the structure that some items have in common, and how to build one from its record."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from .._checkpoint import descriptions
from .._native import records
from .._native.records import Pattern, Plan, Program
from .._schema.fields import observation_field
from .columns import ArrayColumn, Column, NumpyScalarColumn, PythonScalarColumn, TensorColumn

# Below this size, sharing a value would save less than finding and counting it costs.
_MIN_FRAME_BYTES = 64
# Each size of frame has a pool of its own. Once there are this many, values of further sizes are
# cut into chunks of one size, so that arrays of any length can be stored.
_MAX_POOLS, _CHUNK_BYTES = 32, 4096
_NUMBERS = {"int64": records.INT, "float64": records.FLOAT, "bool": records.BOOL}


class Group(NamedTuple):
    """A tuple, a named tuple, a dict or a transpose, of the parts that come just before it."""

    kind: type  # `Kept` for a named tuple whose class is its first member
    count: int  # type: ignore[assignment]
    keys: tuple[str | int, ...] = ()  # of a dict, or the axes of a transpose

    @property
    def takes_attributes(self) -> bool:
        return self.kind is Kept or (
            issubclass(self.kind, tuple) and bool(self.kind.__dictoffset__)
        )


class Kept:
    """Stands for a value that is kept by reference."""


class Transposed:
    """Stands for an array or tensor whose axes lie in memory in another order.

    It is stored in that order and transposed when it is read, because a batch inherits the order of
    its items, and a convolution rounds differently for each.
    """


# The parts of an item, each group after its members. A Column stands for a value that is copied.
Parts: TypeAlias = tuple[Column | Group | type[Kept] | None, ...]


class ReadOnlyDict(dict[Any, Any]):
    """A dict that was read from a container. It is a copy, so a change to it would be lost."""

    __slots__ = ()

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "this dict is a copy of one in a goreplay container, so a change to it would be lost. "
            "To change the stored one, assign a new item: `m[i] = {**m[i], key: value}`. For a "
            "dict of your own, use `dict(item)`"
        )

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is a plain dict."""
        return dict, (dict(self),)


class Form:
    def __init__(self, number: int, parts: Parts, cuts: list[dict[str, Any]]) -> None:
        """`cuts` says how each column's values are cut into frames."""
        self.number, self.parts, self.cuts = number, parts, cuts
        self.columns = [part for part in parts if isinstance(part, Column)]
        self.keeps_objects = Kept in parts
        self.size = sum(map(size_of, self.columns))

    def spec(self) -> dict[str, Any]:
        """records.Form, in Go."""
        found = zip(self.columns, self.cuts, strict=True)
        fields = [{**cut, "size": size_of(column)} for column, cut in found]
        return {"fields": fields, "has_token": self.keeps_objects}

    @functools.cached_property
    def pattern(self) -> Pattern | None:
        """What the items of this form look like, if they are made of plain tuples and values."""
        made: list[Pattern] = []
        for part in self.parts:
            if isinstance(part, Column):
                made.append(_value_pattern(part))
            elif part is None:
                made.append((records.CONSTANT, None, None))
            elif (
                isinstance(part, Group)
                and issubclass(part.kind, tuple)
                and not part.takes_attributes
            ):
                start = len(made) - part.count
                made[start:] = [(records.TUPLE, part.kind, tuple(made[start:]))]
            else:
                return None
        return made[0]

    def plan(self) -> Plan:
        fields, dtypes = tuple(map(_field, self.columns)), tuple(x.dtype for x in self.columns)
        return Plan(fields, dtypes, self._program(False), self._program(True))

    def _program(self, owned: bool) -> Program:
        """Unless the item is `owned` by its reader, its dicts are read-only."""
        steps: list[Any] = []
        values, objects = itertools.count(), itertools.count()
        for part in self.parts:
            if isinstance(part, Column):
                steps.append(_value_step(part, next(values)))
            elif isinstance(part, Group):
                operation = (
                    records.TUPLE_WITH_ATTRIBUTES if part.takes_attributes else records.TUPLE
                )
                steps.append((operation, part.count, maker(part, owned)))
            elif part is None:
                steps.append((records.CONSTANT, None, None))
            else:
                steps.append((records.OBJECT, next(objects), None))
        return tuple(steps)

    def description(self) -> tuple[Any, ...]:
        """Plain values, but for the class of any named tuple."""
        return self.number, [_described(part) for part in self.parts], self.cuts


def _described(part: Any) -> tuple[Any, ...]:
    if isinstance(part, Column):
        return "value", part.description()
    if not isinstance(part, Group):
        return ("none",) if part is None else ("object",)
    if part.kind in (dict, Transposed):
        return "dict" if part.kind is dict else "transposed", part.keys
    if part.kind is Kept:
        return "class and members", part.count
    return ("tuple", part.count) if part.kind is tuple else ("named tuple", part.count, part.kind)


def parts_of_description(described: Iterable[Any], column_of: Callable[[Any], Column]) -> Parts:
    def part(kind: str, *details: Any) -> Any:
        if kind == "value":
            descriptions.check_column(details[0])
            return column_of(details[0])
        if kind == "dict":
            return Group(dict, len(details[0]), tuple(details[0]))
        if kind == "transposed":
            return Group(Transposed, 1, tuple(details[0]))
        if kind == "named tuple":
            return Group(details[1], details[0])
        if kind in ("tuple", "class and members"):
            return Group(tuple if kind == "tuple" else Kept, details[0])
        return {"none": None, "object": Kept}[kind]

    return tuple(part(*each) for each in described)


def size_of(column: Column) -> int:
    return math.prod(column.shape) * column.dtype.itemsize


def cut_for(column: Column, pools: set[tuple[int, int]]) -> dict[str, Any]:
    """How to cut a column's values into frames. The pool that this needs is added to `pools`."""
    field = observation_field(column.shape, column.dtype)
    size, frames = field["size"], field["frames"]
    if size < _MIN_FRAME_BYTES:
        return _cut(0, 0)
    cut = _cut(frames, size // frames, field["item_size"], field["float"], field["interleaved"])
    if pool_of(cut) not in pools and len(pools) >= _MAX_POOLS:
        cut = _cut(size // _CHUNK_BYTES, _CHUNK_BYTES)
    pools.add(pool_of(cut))
    return cut


def _cut(
    frames: int, size: int, item_size: int = 1, is_float: bool = False, interleaved: bool = False
) -> dict[str, Any]:
    return {
        "frames": frames,
        "frame_size": size,
        "item_size": item_size,
        "float": is_float,
        "interleaved": interleaved,
    }


def pool_of(cut: dict[str, Any]) -> tuple[int, int]:
    return cut["frame_size"], cut["item_size"] if cut["float"] else 0


def _is_number(column: Column) -> bool:
    """Whether a Python number holds its values exactly. One is made sooner than an array."""
    is_scalar = isinstance(column, PythonScalarColumn | NumpyScalarColumn)
    return is_scalar and column.dtype.name in _NUMBERS


def _field(column: Column) -> bytes:
    kind = _NUMBERS[column.dtype.name] if _is_number(column) else records.ARRAY
    return records.field(size_of(column), kind, column.shape)


def _value_pattern(column: Column) -> Pattern:
    def if_in_order(tensor: Any) -> Any:
        cell = column.bytes_of(tensor)
        return cell if cell is not None and tensor.is_contiguous() else None

    if isinstance(column, ArrayColumn):
        return records.ARRAY, column.dtype, _field(column)
    if isinstance(column, PythonScalarColumn):
        return _NUMBERS[column.dtype.name], None, None
    return records.VALUE, if_in_order if isinstance(column, TensorColumn) else column.bytes_of, None


def _value_step(column: Column, index: int) -> tuple[Any, ...]:
    if isinstance(column, TensorColumn):
        operation = records.TENSOR if column.on_cpu else records.DEVICE_TENSOR
        return operation, index, column.tensor_maker()
    if isinstance(column, ArrayColumn):
        return records.ARRAY, index, None
    if isinstance(column, PythonScalarColumn):
        return records.VALUE, index, None
    return (
        records.VALUE,
        index,
        column.dtype.type if _is_number(column) else operator.itemgetter(()),
    )


def maker(group: Group, owned: bool) -> Callable[[tuple[Any, ...]], Any] | None:
    """What turns a plain tuple of a group's members into the group, or None if it is one."""
    if group.kind is dict:
        kind = dict if owned else ReadOnlyDict
        return lambda members: kind(zip(group.keys, members, strict=True))
    if group.kind is Transposed:
        return lambda members: transposed(members[0], group.keys)
    if group.kind is Kept:
        return lambda members: tuple.__new__(members[0], members[1:])
    return None if group.kind is tuple else functools.partial(tuple.__new__, group.kind)


def memory_order(value: Any) -> list[int] | None:
    """The axes of an array or tensor from the slowest to the fastest, or None if in order."""
    is_array = type(value) is np.ndarray
    if value.flags.c_contiguous if is_array else value.is_contiguous():
        return None
    strides, shape = value.strides if is_array else value.stride(), value.shape
    axes = list(range(len(shape)))
    order = sorted(axes, key=lambda at: (-(abs(strides[at]) or math.inf), shape[at] == 1))
    return None if order == axes else order


def transposed(value: Any, axes: Sequence[Any]) -> Any:
    return value.transpose(axes) if type(value) is np.ndarray else value.permute(axes)


def is_named_tuple(value: Any) -> bool:
    """Whether it is one, and has nothing but its fields: a subclass may allow attributes."""
    has_fields = isinstance(value, tuple) and hasattr(type(value), "_fields")
    return has_fields and not getattr(value, "__dict__", None)


def object_array(values: list[Any]) -> Any:
    """A vector of the values themselves. `np.array` would take apart those that are sequences."""
    return np.fromiter(values, object, len(values))
