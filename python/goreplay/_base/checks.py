"""Checks of scalar arguments, and the limits that they are held to."""

import math
import operator
from typing import Any

from .limits import MAX_CAPACITY as MAX_CAPACITY
from .limits import MAX_STREAMS as MAX_STREAMS

MAX_BATCH = 2**24
MAX_ARRAYS = 4096
MAX_HISTORY = 1024
MAX_STREAM = 2**62


def integer(name: str, value: Any, low: int, high: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not low <= number <= high:
        raise ValueError(f"{name} must lie between {low} and {high}, not {number}")
    return number


def count(name: str, value: Any, high: int) -> int:
    """A positive integer, which may be written as a float such as 1e6."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return integer(name, value, 1, high)


def real(name: str, value: Any, low: float, high: float = math.inf) -> float:
    try:
        number = float(value.__float__())  # `float` itself would also parse text
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be a number, not {value!r}") from None
    if not low <= number <= high or number == math.inf:
        bounds = f"finite and at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {number}")
    return number


def timeout(value: Any) -> float | None:
    """Seconds, or None for no limit."""
    return None if value is None or value == math.inf else real("timeout", value, 0)


def flag(name: str, value: Any) -> bool:
    # A string comes from a command line or a file, and bool("false") would be True.
    if isinstance(value, str | bytes):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: Any, *options: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}")
    return options[options.index(value)]  # a plain str, even for an enum, so that it can be saved
