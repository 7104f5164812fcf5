"""Compares the default arguments of two classes.

Scenarios pass their arguments explicitly, so playing them would not reveal a changed default.
"""

import inspect
from collections.abc import Iterator, Mapping
from inspect import Parameter
from typing import Any

_PLAIN = (int, float, str, tuple)


def parameters(function: Any) -> Mapping[str, Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # a function written in C may have no signature
        return {}


def _optional(theirs: type, ours: type) -> Iterator[tuple[str, Any, Parameter | None]]:
    """Each optional parameter of the user's class: its name, default, and goreplay's parameter."""
    functions: dict[str, Any] = {"": (theirs, ours)}
    for name in dir(ours):
        pair = getattr(theirs, name, None), getattr(ours, name, None)
        if name[0] != "_" and all(map(inspect.isroutine, pair)):
            functions[f" in {name}"] = pair
    for place, pair in functions.items():
        their, our = map(parameters, pair)
        positional = [x for x in our.values() if x.kind <= Parameter.VAR_POSITIONAL]
        if positional and positional[-1].kind is Parameter.VAR_POSITIONAL:
            positional += positional[-1:] * len(their)
        for at, (name, parameter) in enumerate(their.items()):
            if parameter.default is Parameter.empty:
                continue
            counterpart = our.get(name)
            by_position = parameter.kind < Parameter.VAR_POSITIONAL and at < len(positional)
            if counterpart is None and by_position and positional[at].name not in their:
                counterpart = positional[at]  # the same parameter under another name
            yield name + place, parameter.default, counterpart


def changed(theirs: type, ours: type) -> str | None:
    """Describe the first default of the user's class that goreplay's class lacks or changes."""
    for name, their, counterpart in _optional(theirs, ours):
        if counterpart is None:
            continue
        our = counterpart.default
        required = our is Parameter.empty
        if required or (
            isinstance(our, _PLAIN)
            and (their is None or isinstance(their, _PLAIN))
            and their != our
        ):
            shown = "none: the argument is required" if required else repr(our)
            return f"  The default of {name}\n    yours:    {their!r}\n    goreplay: {shown}"
    return None


def only_theirs(theirs: type, ours: type) -> list[str]:
    return [name for name, _, counterpart in _optional(theirs, ours) if counterpart is None]
