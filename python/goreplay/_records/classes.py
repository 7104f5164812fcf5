"""Which of the program's classes a container takes apart, and the attributes of a dataclass."""

import collections
import copyreg
import enum
import functools
import types
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

# Some programs define a class anew for every item, and each would make a new form.
MAX_CLASSES = 64
_NAMED_TUPLE = collections.namedtuple("_NAMED_TUPLE", "field")
_IN_A_NAMED_TUPLE = {*vars(_NAMED_TUPLE), "__annotations__", "__annotate_func__", "__orig_bases__"}
_NEVER_CHANGE = (str, bytes, int, float, enum.Enum, type, types.FunctionType, types.ModuleType)

# Those whose objects some container has copied. Comparing two of them goes by what they hold.
copied: "weakref.WeakSet[type]" = weakref.WeakSet()


def checked(name: str, given: Any) -> tuple[type, ...]:
    """An option that takes one class or several."""
    is_one = isinstance(given, type | str | types.GenericAlias) or not isinstance(given, Iterable)
    kinds = (given,) if is_one else tuple(given)
    for kind in kinds:
        if not isinstance(kind, type) or isinstance(kind, types.GenericAlias):
            raise TypeError(f"{name} takes classes, as in `{name}=[list, Step]`, not {kind!r:.80}")
    return kinds


def is_named(kind: type, by_value: tuple[type, ...]) -> bool:
    return issubclass(kind, by_value) and can_be_named(kind)


def can_be_named(kind: type) -> bool:
    """Arrays and tensors have rules of their own, and copying the others would save nothing."""
    is_tensor = hasattr(kind, "requires_grad") and hasattr(kind, "untyped_storage")
    return not (is_tensor or kind is np.ndarray or issubclass(kind, _NEVER_CHANGE))


def is_dataclass(kind: type) -> bool:
    """Whether it is one, and its attributes are all that there is to an object of it."""
    make: Any = kind.__new__
    is_plain = make is object.__new__ and not hasattr(kind, "__del__")
    return is_plain and hasattr(kind, "__dataclass_params__")


def is_frozen(kind: Any) -> bool:
    """Whether it is a dataclass whose objects cannot change, and for which a copy can stand."""
    is_declared = "__dataclass_params__" in vars(kind) and kind.__dataclass_params__.frozen
    return is_declared and is_dataclass(kind) and kind.__eq__ is not object.__eq__


def slots_of(kind: type) -> list[str]:
    names: list[str] = vars(copyreg)["_slotnames"](kind)
    return names


def caches_of(kind: type) -> set[str]:
    found = (pair for base in kind.__mro__ for pair in vars(base).items())
    return {name for name, value in found if isinstance(value, functools.cached_property)}


def attributes_of(value: Any) -> dict[str, Any]:
    if not (slots := slots_of(type(value))):
        return getattr(value, "__dict__", {})
    filled = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return filled | getattr(value, "__dict__", {})


def with_attributes(kind: type, names: Iterable[Any], values: Iterable[Any]) -> Any:
    """An object of a dataclass. Its `__post_init__` has already run on these values."""
    made: Any = object.__new__(kind)
    slots = slots_of(kind)
    for name, value in zip(names, values, strict=True):
        if name in slots:
            object.__setattr__(made, name, value)
        else:
            made.__dict__[name] = value
    return made


def signature_of(kind: Any) -> tuple[Any, ...] | None:
    """What tells a named tuple's class from others, or None if it has more than its fields."""
    own = vars(kind)
    is_plain = kind.__bases__ == (tuple,) and set(own) <= _IN_A_NAMED_TUPLE | {*kind._fields}
    if is_plain and all(type(own.get(x)) is type(_NAMED_TUPLE.field) for x in kind._fields):
        return kind.__module__, kind.__qualname__, kind._fields
    return None


def is_named_tuple(value: Any) -> bool:
    """Whether it is one, and has nothing but its fields: a subclass may allow attributes."""
    has_fields = isinstance(value, tuple) and hasattr(type(value), "_fields")
    return has_fields and not getattr(value, "__dict__", None)
