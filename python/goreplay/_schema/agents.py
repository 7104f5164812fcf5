"""Flags that come by agent, as PettingZoo's parallel environments give them."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from .._native.marshalling import exact_leaves
from .._native.replay import OPTIONAL_PARTS, Input, Steps, Unpaired, joiner
from .arrays import BOOL
from .leaves import Leaf
from .messages import listed
from .parts import Part
from .skeletons import key_paths
from .splitting import is_rows

EVERYONE = "__all__"  # RLlib's key for a flag that holds for every agent
FIELDS = ("terminated", "truncated", "present")  # as in Go's replay/agents.go
_FLAG = Leaf((), BOOL)
_Keys = tuple[Any, ...]


def first_mapping(value: Any) -> Mapping[Any, Any] | None:
    """The value if it is a mapping, or its first step if it is a list of mappings."""
    first = value[0] if is_rows(value) and len(value) else value
    return first if isinstance(first, Mapping) else None


def flags_part(agents: Sequence[Any]) -> Part:
    return Part(dict.fromkeys(agents), [_FLAG] * len(agents), False, agents)


def following_rows(ended: Array) -> Array:
    """For each step, the row that follows it in its episode, or else its own.

    `ended` has a flag for each step and agent.
    """
    rows = np.arange(len(ended))
    rows[:-1] += ~ended[:-1].all(1)
    return rows


# By the id of an agent's `terminated` in a batch: its `present`. A batch has zeros for an agent
# that has left, so when its fields are added to a buffer again, nothing else tells that.
_PRESENT: dict[int, Any] = {}


def remember(terminated: dict[Any, Any], present: Any) -> None:
    """Keep each agent's `present` for as long as its array of `terminated` lives."""
    for agent, flags in terminated.items():
        if isinstance(flags, np.bool_):  # NumPy has just two of these, for all to share
            flags = terminated[agent] = np.array(flags)
        if hasattr(flags, "shape") and hasattr(present.get(agent), "shape"):
            _PRESENT[id(flags)] = present[agent]
            weakref.finalize(flags, _PRESENT.pop, id(flags), None).atexit = False


def _remembered(terminated: Any) -> Any:
    """The `present` of flags by agent, or of a list of such. None unless a batch has given them."""
    if isinstance(terminated, Mapping):
        found = {agent: _PRESENT.get(id(flags)) for agent, flags in terminated.items()}
        return found if all(x is not None for x in found.values()) else None
    steps = [*map(_remembered, terminated)] if first_mapping(terminated) else []
    return steps if all(steps) else None


class Agents:
    """Turns the dicts of a step into one flag for each agent, whether the dicts name it or not."""

    absent_in_batches = False  # whether a buffer of this process has returned an absent agent

    def __init__(self, names: Sequence[Any], parts: dict[str, Part]) -> None:
        self.names, self._parts = names, parts
        self._known, self._flags = {*names, EVERYONE}, flags_part([*names, EVERYONE])
        self._by_name, self._all = (dict.fromkeys(names),), np.ones(len(names), BOOL)
        self._joiners = {
            name: joiner([_flag_input(f"{name}[{agent!r}]") for agent in names]) for name in FIELDS
        }
        self._places = {name: [*self._find(part.skeleton)] for name, part in parts.items()}
        # For each agent, whether it has an observation, and an action, of its own.
        self._observes, self._acts = (
            np.any([has for _, has in self._places[part]], axis=0) for part in ("obs", "action")
        )

    def _find(self, skeleton: Any, path: _Keys = ()) -> Iterator[tuple[_Keys, Array]]:
        """The keys that lead to each dict by agent, and which of the agents it has."""
        if isinstance(skeleton, dict):
            if (has := np.array([name in skeleton for name in self.names])).any():
                yield path, has
            for key in skeleton.keys() - {*self.names}:
                yield from self._find(skeleton[key], (*path, key))

    def own_leaves(self, part: Part) -> list[bool]:
        """For each leaf, whether it belongs to an agent."""
        return [any(key in self._known for key in keys) for keys in key_paths(part.skeleton)]

    def fields(self, steps: Steps, leading: Shape, complete: bool) -> list[Array]:
        """An array for each of FIELDS, with the agents on its last axis.

        `complete` says that all arguments but the flags are known to have every agent.
        """
        ends = steps.terminated
        terminated = self._joined("terminated", ends, leading)
        truncated = self._joined("truncated", steps.truncated, leading)
        if complete and self._shows_everyone(steps, terminated, leading):
            present = np.ones(terminated.shape, BOOL) if leading else self._all
            return [terminated, truncated, present]
        by_name = _named(ends, (), self.names, leading)
        flagged = by_name | _named(ends, (), [EVERYONE], leading)
        unseen = self._lacking("obs", steps.next_obs, leading)
        if isinstance(steps, Unpaired):
            unseen = unseen[self._following(terminated | ~flagged, truncated)]
        if _PRESENT and (known := _remembered(ends)):
            return [terminated, truncated, self._joined("present", known, leading)]
        unobserved = self._lacking("obs", steps.obs, leading)
        actionless = self._lacking("action", steps.action, leading)
        present = (flagged | (self._observes & ~unseen)) & ~unobserved & ~actionless
        for name, wrong in (
            ("obs", unobserved & ~actionless & by_name & ~terminated & ~truncated & self._acts),
            ("terminated", present & ~flagged),
            ("reward", present & self._lacking("reward", steps.reward, leading)),
            ("next_obs", present & unseen & ~terminated),
            *((x, present & self._lacking(x, getattr(steps, x), leading)) for x in OPTIONAL_PARTS),
        ):
            if wrong.any():
                agent = self.names[np.nonzero(wrong)[-1][0]]
                raise ValueError(
                    f"{name}: it lacks the agent {agent!r}, which has acted in this step"
                )
        if Agents.absent_in_batches and leading and isinstance(ends, Mapping):
            self._check_not_blank(steps, present & terminated & ~truncated)
        return [terminated | ~flagged, truncated & flagged, present]

    def _shows_everyone(self, steps: Steps, terminated: Array, leading: Shape) -> bool:
        """Whether every agent has a flag, and the steps cannot be a batch's with absent agents."""
        ends = steps.terminated
        if type(ends) is not dict or isinstance(steps, Unpaired):
            return False
        if ends.get(EVERYONE) is None and exact_leaves(self._by_name, (ends,), None) is None:
            return False
        if _PRESENT and id(next(iter(ends.values()))) in _PRESENT:
            return False
        return not (Agents.absent_in_batches and leading and terminated.any())

    def _following(self, terminated: Array, truncated: Array) -> Array:
        """The row whose `obs` stands for each step's missing `next_obs`."""
        rows = following_rows(terminated | truncated)
        goes_on = rows > np.arange(len(rows))
        if len(wrong := np.argwhere(truncated & ~terminated & goes_on[:, None])):
            raise ValueError(
                f"next_obs: the agent {self.names[wrong[0, 1]]!r} is truncated in step "
                f"{wrong[0, 0]} while others go on, so no `obs` follows its own: pass next_obs"
            )
        return rows

    def _check_not_blank(self, steps: Steps, ended: Array) -> None:
        """Refuse columns that seem to be cut from a batch, and to have lost its `present`."""
        blank = ended & self._acts & self._observes
        for name, value in (
            ("action", steps.action),
            ("reward", steps.reward),
            ("obs", steps.next_obs),
        ):
            part = self._parts[name]
            columns = part.columns(name, value, (len(blank),)) if blank.any() else ()
            for keys, column in zip(key_paths(part.skeleton), columns, strict=False):
                if isinstance(column, np.ndarray) and column.dtype != object:
                    used = column.reshape(len(blank), -1).any(axis=1)
                    blank &= ~np.outer(used, [agent in keys for agent in self.names])
        if blank.any():
            raise ValueError(
                f"terminated: the agent {self.names[np.nonzero(blank)[1][0]]!r} has only zeros in "
                "some steps, as an absent one has in a batch. Pass the very arrays of "
                "`batch.terminated`, which tell who was present, and choose rows with "
                "`batch[rows]`. Or give a list with a dict for each step, without the absent agents"
            )

    def _lacking(self, part: str, value: Any, leading: Shape) -> Array:
        lacking = np.zeros((*leading, len(self.names)), BOOL)
        for path, has in self._places.get(part, ()):
            lacking |= has & ~_named(value, path, self.names, leading)
        return lacking

    def by_agent(self, array: Array) -> dict[Any, Array]:
        """The reverse of joining: one contiguous array for each agent."""
        return dict(zip(self.names, np.moveaxis(array, -1, 0).copy(), strict=True))

    def _joined(self, name: str, flags: Any, leading: Shape) -> Array:
        if flags is False:
            return np.zeros((*leading, len(self.names)), BOOL)
        if (exact := exact_leaves(self._by_name, (flags,), None)) is not None:
            return self._joiners[name](leading[0] if leading else None, exact)
        if (first := first_mapping(flags)) is None:
            flags = {EVERYONE: flags}
        elif strangers := first.keys() - self._known:
            raise ValueError(
                f"{name}: the agents are {listed(self.names)}, not {listed(strangers)}. If agents "
                "join later, declare observation_space and action_space with all of them"
            )
        if leading:
            columns = np.stack(self._flags.columns(name, flags, leading), -1)
        else:
            given = map(flags.get, self._flags.skeleton, [False] * len(self._flags.leaves))
            columns = np.array([x if type(x) is bool else _FLAG.column(name, x, ()) for x in given])
        joined: Array = columns[..., :-1] | columns[..., -1:]
        return joined


def _flag_input(name: str) -> Input:
    def column(value: Any, rows: int | None) -> Array:
        return _FLAG.column(name, value, () if rows is None else (rows,))

    return Input((), BOOL, column, column)


def _named(value: Any, path: _Keys, keys: Sequence[Any], leading: Shape) -> Array:
    """Whether the dict at the end of a path has each key. A value that is no dict has them all."""
    named: Any = True
    if isinstance(value, Mapping):
        if path:
            return _named(value[path[0]], path[1:], keys, leading)
        named = [value.get(key) is not None for key in keys]
    elif leading and first_mapping(value) is not None:
        named = [_named(step, path, keys, ()) for step in value]
    return np.full((*leading, len(keys)), named, BOOL)
