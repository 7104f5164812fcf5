"""Splits an object of any class into its values and a recipe, by pickle's reduce protocol.

A recipe is a tuple of plain values, classes and functions, so objects of one structure have equal
recipes. Each of its nodes is one of:

    ("member",)                  the next of the values
    ("constant", value)          a class, or a key
    ("dtype", name)
    ("again", number)            the list, dict or object that was the one of this number to start
    ("tuple", *nodes)            and likewise "list", and "dict" with keys and values in turn
    ("object", function, arguments, state, items, pairs)
"""

import copyreg
import enum
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._schema.arrays import NUMERIC_KINDS

Recipe: TypeAlias = tuple[Any, ...]

MEMBER, NOTHING = ("member",), ("constant", None)
NEW: Any = vars(copyreg)["__newobj__"]
_MAX_DEPTH, _MAX_NODES = 32, 2048
_SIMPLE = {type(None), bool, int, float, complex, str, bytes, object, np.ndarray}
_WHOLE = (enum.Enum, np.dtype, types.FunctionType, types.MethodType, types.BuiltinFunctionType)


class TooComplexError(Exception):
    """The item exceeds a limit."""


class Split(NamedTuple):
    recipe: Recipe
    members: list[Any]
    inner: set[int]  # the ids of its lists, dicts and objects, itself included
    has_repeats: bool  # whether it reaches one of those twice


def split(whole: Any) -> Split:
    """Raises what pickle would, if it cannot store the object itself."""
    splitter = _Splitter()
    recipe = splitter.node(whole, 0)
    return Split(recipe, splitter.members, set(splitter.numbers), splitter.has_repeats)


class _Splitter:
    def __init__(self) -> None:
        self.members: list[Any] = []
        self.numbers: dict[int, int] = {}  # by id
        self.has_repeats = False
        self._alive: list[Any] = []  # so that no id is used twice

    def node(self, value: Any, depth: int) -> Recipe:
        kind = type(value)
        if kind in _SIMPLE:
            return self._member(value)
        if depth > _MAX_DEPTH or len(self.members) + len(self.numbers) > _MAX_NODES:
            raise TooComplexError
        if kind is tuple:
            return "tuple", *[self.node(each, depth + 1) for each in value]
        if id(value) in self.numbers:
            self.has_repeats = True
            return "again", self.numbers[id(value)]
        if kind is list:
            self._number(value)
            return "list", *[self.node(each, depth + 1) for each in value]
        if kind is dict:
            self._number(value)
            return "dict", *self._pairs(value.items(), depth)
        if isinstance(value, type):
            return "constant", value
        if _is_plain_dtype(value):
            return "dtype", value.str
        # Whatever passes for an array is a value in its own right, and follows the rules for those.
        if isinstance(value, _WHOLE) or (depth and hasattr(kind, "__array__")):
            return self._member(value)
        return self._object(value, depth)

    def _object(self, value: Any, depth: int) -> Recipe:
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            if not depth:
                raise
            return self._member(value)  # such as a lock or a file
        if isinstance(reduced, str):  # the name of a global
            return self._member(value)
        function, _, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
        if setter is not None:
            return self._member(value)
        arguments = self.node(tuple(reduced[1]), depth + 1)
        self._number(value)
        state = NOTHING if state is None else self.node(state, depth + 1)
        items = tuple(self.node(each, depth + 1) for each in items or ())
        return "object", function, arguments, state, items, self._pairs(pairs or (), depth)

    def _member(self, value: Any) -> Recipe:
        self.members.append(value)
        return MEMBER

    def _number(self, value: Any) -> None:
        self.numbers[id(value)] = len(self._alive)
        self._alive.append(value)

    def _pairs(self, pairs: Iterable[Any], depth: int) -> tuple[Recipe, ...]:
        nodes = []
        for key, value in pairs:
            is_name = type(key) in (str, int)
            nodes.append(("constant", key) if is_name else self.node(key, depth + 1))
            nodes.append(self.node(value, depth + 1))
        return tuple(nodes)


def _is_plain_dtype(value: Any) -> bool:
    is_numeric = isinstance(value, np.dtype) and value.kind in NUMERIC_KINDS and not value.metadata
    return is_numeric and np.dtype(value.str).type is value.type


def build(recipe: Recipe, members: Iterable[Any]) -> Any:
    """The reverse of `split`."""
    return _build(recipe, iter(members), [])


def _build(node: Recipe, members: Iterator[Any], made: list[Any]) -> Any:
    kind, *parts = node
    if kind == "member":
        return next(members)
    if kind == "constant":
        return parts[0]
    if kind == "dtype":
        return np.dtype(parts[0])
    if kind == "again":
        return made[parts[0]]
    if kind == "tuple":
        return tuple([_build(part, members, made) for part in parts])
    value: Any
    if kind == "object":
        function, arguments, state, items, pairs = parts
        made.append(value := function(*_build(arguments, members, made)))
        state = _build(state, members, made)
    else:
        made.append(value := [] if kind == "list" else {})
        state, items, pairs = (None, parts, ()) if kind == "list" else (None, (), parts)
    for item in items:
        value.append(_build(item, members, made))
    for key, item in zip(pairs[::2], pairs[1::2], strict=True):
        key = _build(key, members, made)
        value[key] = _build(item, members, made)
    if state is not None:  # last, as in pickle
        _set_state(value, state)
    return value


def _set_state(value: Any, state: Any) -> None:
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(value).update(attributes)
    for name, each in (slots or {}).items():
        setattr(value, name, each)


def nodes_of(node: Recipe) -> Iterator[Recipe]:
    """Every node of a recipe, each before its parts."""
    yield node
    if node[0] == "object":
        parts: Iterable[Recipe] = itertools.chain(node[2:4], node[4], node[5])
    else:
        parts = node[1:] if node[0] in ("tuple", "list", "dict") else ()
    for part in parts:
        yield from nodes_of(part)


def class_of(recipe: Recipe) -> type | None:
    """The class of the object that a recipe builds, unless only its function knows."""
    if recipe[0] != "object":
        return None
    kind = recipe[2][1][-1] if recipe[1] is NEW else recipe[1]
    return kind if isinstance(kind, type) else None
