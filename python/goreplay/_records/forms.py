"""A Form: the structure that some items have in common, and how to build one from its record."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._checkpoint import descriptions
from . import classes, recipes
from .columns import Column
from .cuts import size_of
from .probes import Probe
from .read_only import ReadOnlyDict, ReadOnlyList


class Group(NamedTuple):
    """A tuple, dict, list, dataclass, other object or transpose, of the parts just before it."""

    kind: type  # `Kept` for a named tuple whose class is its first member
    count: int  # type: ignore[assignment]
    keys: tuple[Any, ...] = ()  # of a dict, or attributes, or a recipe, or the axes of a transpose

    @property
    def takes_attributes(self) -> bool:
        """Whether what its maker returns has a `__dict__` for the reader to watch."""
        if issubclass(self.kind, tuple):
            return bool(self.kind.__dictoffset__)
        return self.kind in (Kept, Reduced) or classes.is_dataclass(self.kind)

    @property
    def needs_probe(self) -> bool:
        """Whether comparing a `__dict__` would miss changes to it, or take a cache for one."""
        kind = self.kind
        return kind is Reduced or (
            classes.is_dataclass(kind)
            and bool(classes.slots_of(kind) or classes.caches_of(kind) or not kind.__dictoffset__)
        )


class Kept:
    """Stands for a value that is kept by reference."""


class Reduced:
    """Stands for an object that is built from a recipe."""


class Unwrapped:
    """Follows a group that needs a probe, and takes its object out once the probe is watched."""


class Transposed:
    """Stands for an array or tensor whose axes lie in memory in another order.

    It is stored in that order and transposed when it is read, because a batch inherits the order of
    its items, and a convolution rounds differently for each.
    """


# The parts of an item, each group after its members. A Column stands for a value that is copied.
Parts: TypeAlias = tuple[Column | Group | type[Kept] | None, ...]


UNWRAP = Group(Unwrapped, 1)
_SINCE_FORMAT_5 = ("list", "dataclass", "recipe")


class Form:
    def __init__(self, number: int, parts: Parts, cuts: list[dict[str, Any]]) -> None:
        """`cuts` says how each column's values are cut into frames."""
        self.number, self.parts, self.cuts = number, parts, cuts
        self.columns = [part for part in parts if isinstance(part, Column)]
        self.has_token = Kept in parts
        groups = [part for part in parts if isinstance(part, Group)]
        # If so, a batch has an array of objects, and must be made from whole items.
        self.keeps_objects = self.has_token or any(group.kind is Reduced for group in groups)
        self.has_own_types = any(_described(x)[0] in _SINCE_FORMAT_5 for x in groups)
        self.size = sum(map(size_of, self.columns))

    def spec(self) -> dict[str, Any]:
        """records.Form, in Go."""
        found = zip(self.columns, self.cuts, strict=True)
        fields = [{**cut, "size": size_of(column)} for column, cut in found]
        return {"fields": fields, "has_token": self.has_token}

    def description(self) -> tuple[Any, ...]:
        """Plain values, but for the program's classes and the functions of recipes."""
        parts = [_described(part) for part in self.parts if part != UNWRAP]
        return self.number, parts, self.cuts


def _described(part: Any) -> tuple[Any, ...]:
    if isinstance(part, Column):
        return "value", part.description()
    if not isinstance(part, Group):
        return ("none",) if part is None else ("object",)
    if part.kind in (dict, Transposed):
        return "dict" if part.kind is dict else "transposed", part.keys
    if part.kind is Kept:
        return "class and members", part.count
    if part.kind in (tuple, list):
        return part.kind.__name__, part.count
    if part.kind is Reduced:
        return "recipe", part.count, part.keys
    if issubclass(part.kind, tuple):
        return "named tuple", part.count, part.kind
    return "dataclass", part.keys, part.kind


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
        if kind == "dataclass":
            return Group(details[1], len(details[0]), tuple(details[0]))
        if kind == "recipe":
            return Group(Reduced, *details)
        if kind in ("none", "object"):
            return None if kind == "none" else Kept
        return Group({"tuple": tuple, "list": list, "class and members": Kept}[kind], details[0])

    parts = []
    for each in described:
        parts.append(made := part(*each))
        if isinstance(made, Group) and made.needs_probe:
            parts.append(UNWRAP)
    return tuple(parts)


def classes_in(parts: Parts) -> Iterator[type]:
    """The dataclasses, and the classes of the objects that have recipes."""
    for group in (part for part in parts if isinstance(part, Group)):
        if classes.is_dataclass(group.kind):
            yield group.kind
        elif group.kind is Reduced and (kind := recipes.class_of(group.keys)):
            yield kind


def maker(group: Group, owned: bool) -> Callable[[tuple[Any, ...]], Any] | None:
    """What turns a plain tuple of a group's members into the group, or None if it is one."""
    if group.kind is dict:
        kind = dict if owned else ReadOnlyDict
        return lambda members: kind(zip(group.keys, members, strict=True))
    if group.kind is Transposed:
        return lambda members: transposed(members[0], group.keys)
    if group.kind is Kept:
        return lambda members: tuple.__new__(members[0], members[1:])
    if group.kind is list:
        return list if owned else ReadOnlyList
    if group.kind is Unwrapped:
        return operator.itemgetter(0) if owned else lambda members: members[0].subject
    if issubclass(group.kind, tuple):
        return None if group.kind is tuple else functools.partial(tuple.__new__, group.kind)
    if group.kind is Reduced:
        make = functools.partial(recipes.build, group.keys)
    else:
        make = functools.partial(classes.with_attributes, group.kind, group.keys)
    if owned or not group.needs_probe:
        return make
    return lambda members: _Wrapper(make(members), members)


class _Wrapper:
    """The reader watches the `__dict__` of what a step has made. This one's is a probe."""

    __slots__ = ("members", "subject")

    def __init__(self, subject: Any, members: tuple[Any, ...]) -> None:
        self.subject, self.members = subject, members

    @property
    def __dict__(self) -> Probe:  # type: ignore[override]
        return Probe.of_read(self.subject, self.members)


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


def object_array(values: list[Any]) -> Any:
    """A vector of the values themselves. `np.array` would take apart those that are sequences."""
    return np.fromiter(values, object, len(values))
