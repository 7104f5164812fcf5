"""The original classes that goreplay replaces, and which of them a user's class is a copy of."""

from typing import Any

from . import _mxnet_memory, _prioritized_memory, _replay_memory, _td_memory, _utils_memory
from ._scenario import Family

FAMILIES = (
    _replay_memory.UNIFORM,
    _replay_memory.PRIORITIZED,
    _replay_memory.SLOW,
    _td_memory.FAMILY,
    _prioritized_memory.FAMILY,
    _mxnet_memory.FAMILY,
    _utils_memory.FAMILY,
)


def of(replacement: Any) -> Family:
    for base in getattr(replacement, "__mro__", ()):
        for family in FAMILIES:
            if (base.__module__, base.__name__) == (family.path, family.name):
                return family
    raise TypeError(f"goreplay_class: expected a class from goreplay.compat, got {replacement!r}")


def candidates(cls: type) -> list[Family]:
    """The families whose methods the class has, the most likely one first."""
    fits = [f for f in FAMILIES if all(callable(getattr(cls, name, None)) for name in f.methods)]
    # Nearly every memory has `push` and `sample`, so keep the families that match most methods.
    most = max((len(family.methods) for family in fits), default=0)

    def likeness(family: Family) -> tuple[bool, bool]:
        sized = hasattr(cls, "__len__") == hasattr(family.replacement(), "__len__")
        return cls.__name__ == family.name, sized

    return sorted((f for f in fits if len(f.methods) == most), key=likeness, reverse=True)
