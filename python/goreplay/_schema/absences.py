"""Remembers which leaves the steps with absent agents had, so that the next ones are quick.

An agent that has left stays away for many steps. Those have the same keys and flags, and so pass
the same checks.
"""

from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array
from .._native.marshalling import exact_leaves
from .._native.replay import Steps
from .skeletons import count_leaves

_MOST_PATTERNS = 256
_PLAIN_FLAGS = {bool, np.bool_}  # an array or a tensor could change while it is a key


class _Pattern(NamedTuple):
    skeletons: tuple[Any, ...]  # without the absent agents
    places: list[int]  # of their leaves, among those of a whole step
    blanks: list[Any]  # the leaves of a whole step, with None in those places
    fields: list[Array]  # what Agents.fields gave


def key_of(step: Steps) -> Any:
    """What single steps of one pattern have in common. It is None unless the flags are plain."""
    terminated, truncated = step.terminated, {} if step.truncated is False else step.truncated
    if type(terminated) is not dict or type(truncated) is not dict:
        return None
    flags = (*terminated.values(), *truncated.values())
    if not _PLAIN_FLAGS.issuperset(map(type, flags)):
        return None
    sizes = [type(x) is dict and len(x) for x in (step.obs, step.action, step.next_obs)]
    return (*terminated,), (*truncated,), flags, *sizes


class Absences:
    """The `values` of its methods are the arguments of a step, which has these skeletons."""

    def __init__(self, skeletons: tuple[Any, ...]) -> None:
        self._skeletons = skeletons
        self._patterns: dict[Any, _Pattern | None] = {}
        self._blanks: dict[int, Any] = {}  # by place, for all patterns to share

    def recall(self, key: Any, values: tuple[Any, ...]) -> tuple[list[Any], list[Array]] | None:
        """The leaves and the agents' fields, if the step nests just as an earlier one did."""
        pattern = self._patterns.get(key)
        if not pattern or (given := exact_leaves(pattern.skeletons, values, None)) is None:
            return None
        leaves = pattern.blanks.copy()
        for place, leaf in zip(pattern.places, given, strict=True):
            leaves[place] = leaf
        return leaves, pattern.fields

    def note(
        self, key: Any, values: tuple[Any, ...], leaves: list[Any], fields: list[Array]
    ) -> None:
        """Learn from a step that has gone the long way."""
        if key in self._patterns:
            return
        if len(self._patterns) >= _MOST_PATTERNS:
            self._patterns.clear()
        given: list[bool] = []
        skeletons = tuple(_pruned(*x, given) for x in zip(self._skeletons, values, strict=True))
        absent = {at: leaf for at, leaf in enumerate(leaves) if not given[at]}
        # A leaf that is still None belongs to no agent, and is about to be refused.
        if any(leaf is None for leaf in absent.values()):
            return
        pattern = None
        if exact_leaves(skeletons, values, None) is not None:
            blanks: list[Any] = [None] * len(leaves)
            for at, leaf in absent.items():
                blanks[at] = self._blanks.setdefault(at, leaf)
            pattern = _Pattern(skeletons, [at for at, x in enumerate(given) if x], blanks, fields)
        self._patterns[key] = pattern


def _pruned(skeleton: Any, value: Any, given: list[bool]) -> Any:
    """The skeleton for `exact_leaves` of what a value has. It appends a flag for each leaf."""
    if type(skeleton) is not dict or type(value) is not dict:
        if skeleton is not False:
            given += [True] * (1 if skeleton is ... else count_leaves(skeleton))
        return skeleton
    pruned = {}
    for key, child in skeleton.items():
        if value.get(key) is not None:
            pruned[key] = _pruned(child, value[key], given)
        else:
            given += [False] * count_leaves(child)
            if key in value:
                pruned[key] = False
    return pruned
