"""A Form: the structure that some items have in common, and how to build one from its record."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from .._checkpoint import descriptions
from .columns import Column
from .cuts import size_of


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
