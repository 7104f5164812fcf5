"""The words in which errors speak of a caller's values."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_MOST_KEYS = 12
_LONGEST_TEXT = 40
_STORED_ARGUMENTS = ("obs", "action", "reward", "next_obs", "extras")
ZEROS = "zeros, with the nesting, shapes and dtypes that it has in other steps"
LISTS = (
    "A list of texts is declared as Ragged((), str), and one of dicts as a dict of such. Store any "
    "other list as text, with json.dumps"
)


def described(value: Any) -> str:
    """What a value is, in a few words. A repr would be too long, or cut off."""
    kind = type(value).__name__
    if value is None or type(value) in (bool, float):
        return repr(value)
    if isinstance(value, str | bytes):
        return f"the text {value!r}" if len(value) <= _LONGEST_TEXT else "a long text"
    if isinstance(value, Mapping):
        return f"a {kind} with the keys {listed(value)}"
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    if isinstance(value, list | tuple):
        return f"a {kind} of {len(value)}"
    return f"a value of type {kind}"


def refused(name: str, value: Any, blank: str = ZEROS) -> str:
    """As `described`, but for a None in a step it also says what to pass."""
    if value is not None or argument_of(name) not in _STORED_ARGUMENTS:
        return described(value)
    if name == "next_obs":
        blank = "`obs` again if the step is terminated. Only `extend` takes None, for all its steps"
    return f"None, which cannot be stored. In its place pass {blank}"


def lists_advice(name: str) -> str:
    return f". If it is a list whose length varies, declare {space_option(name)}. {LISTS}"


def flags_advice(name: str, many: bool) -> str:
    """For flags that have an axis too many."""
    if (argument := argument_of(name)) not in ("terminated", "truncated"):
        return ""
    flags = f"np.swapaxes({argument}, 0, 1)" if many else argument
    advice = (
        f". If there is one for each agent, pass `dict(enumerate({flags}))`, and the other flag "
        "and the reward likewise"
    )
    return advice + ("" if many else ". If there is one for each environment, call add_vector")


def listed(keys: Any) -> str:
    shown = [*keys]
    more = len(shown) - _MOST_KEYS
    return f"{shown[:_MOST_KEYS]} and {more} more" if more > 0 else str(shown)


def is_reset_pair(value: Any) -> bool:
    """Whether a value looks like the (observation, info) that a Gymnasium `reset` returns."""
    return type(value) is tuple and len(value) == 2 and isinstance(value[1], Mapping)


def reset_pair_error(name: str) -> ValueError:
    return ValueError(
        f"{name}: got a tuple that ends in a dict, like the (observation, info) that env.reset() "
        "returns. Unpack it: `obs, info = env.reset()`"
    )


class AmbiguousError(ValueError):
    """A value could be steps, or the parts of a nested value."""


def either_error(name: str, value: Any, declared: bool = False) -> ValueError:
    argument = argument_of(name)
    place = "" if name == argument else f"at {name}, "
    advice = "" if declared else ". If the value is a tuple of arrays, declare the space too"
    return AmbiguousError(
        f"{argument}: {place}{described(value)} items for {len(value)} steps could be one item for "
        "each step, or the parts of a nested value. Join the steps of each array with np.stack, or "
        f"pass them as a list of tuples or dicts{advice}"
    )


def argument_of(name: str) -> str:
    """The argument that a path, such as obs['x'], lies in."""
    return re.split(r"[\[:]", name, maxsplit=1)[0]


def space_option(name: str) -> str:
    """The constructor's option that declares the part which a path lies in."""
    part = argument_of(name)
    return "observation_space" if part in ("obs", "next_obs") else f"{part}_space"
