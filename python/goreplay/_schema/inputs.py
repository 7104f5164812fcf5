"""Takes the arguments of `add`, `add_vector` and `extend` apart into the arrays that Go wants."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._base.types import Array, Shape
from .._native.marshalling import exact_leaves
from .._native.replay import OPTIONAL_PARTS, Input, Steps, joiner
from . import absences, rewards
from .agents import FIELDS, Agents, remember
from .arrays import BOOL, FLOAT32, FLOAT64, INT64, to_array
from .leaves import Leaf, VaryingLeaf
from .messages import ZEROS
from .parts import Part

_Convert: TypeAlias = Callable[[str, Leaf, bool, Any, int | None], Any]
_FLAG = Leaf((), BOOL)
_ARGUMENTS = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "error")
_values_of = operator.attrgetter(*_ARGUMENTS, *OPTIONAL_PARTS)


class StepInputs:
    """For one layout: what each array must be, and how to convert one that is something else."""

    def __init__(
        self,
        obs: Part,
        action: Part,
        reward: Part,
        optional: dict[str, Part],
        agents: Agents | None,
    ) -> None:
        self._obs, self._action, self._optional = obs, action, optional
        self._reward, self._agents = reward, agents
        self._every_optional = [(x, optional.get(x)) for x in OPTIONAL_PARTS]
        nested = any(part.skeleton is not None for part in (obs, action, reward))
        self.flat = not (nested or optional or agents)
        self.by_argument = {
            "obs": _inputs("obs", obs),
            "action": _inputs("action", action),
            "reward": [_input("reward", Leaf(rewards.shape_of(reward), FLOAT32))],
            "next_obs": _inputs("next_obs", obs),
            "terminated": [_input("terminated", _FLAG, _flags if agents else _convert)],
            "truncated": [_input("truncated", _FLAG, _flags, absent=False)],
            "error": [_input("error", Leaf((), FLOAT64), absent=None)],
            **{x: _inputs(x, optional[x]) if x in optional else [] for x in OPTIONAL_PARTS},
            "agents": [_input(x, Leaf((len(agents.names),), BOOL)) for x in FIELDS]
            if agents
            else [],
        }
        self.ids = _input("ids", Leaf((), INT64))
        self.where = _input("where", _FLAG, _Mask(), absent=None)
        self.streams = _input("stream", Leaf((), INT64), absent=None)
        later = (False if part is None else part.skeleton for _, part in self._every_optional)
        parts = (obs, action, reward, obs)
        self._skeletons = (*(part.skeleton for part in parts), ..., ..., ..., *later)
        self._absences = absences.Absences(self._skeletons)
        start = len(obs.leaves) + len(action.leaves)
        self._rewards = slice(start, start + len(reward.leaves))
        self._terminated = start + 1 + len(obs.leaves)  # its place, once the rewards are joined
        self._join_rewards = None if reward.skeleton is None else joiner(_inputs("reward", reward))
        self.plain_skeletons = None if self._join_rewards or agents else self._skeletons

    def leaves(self, steps: Steps, rows: int | None) -> list[Any]:
        """The value for each input of `by_argument`. `rows` is None for one step."""
        values = _values_of(steps)
        exact = exact_leaves(self._skeletons, values, rows)
        if self._agents is None:
            found = exact or self._split(steps, () if rows is None else (rows,))
        elif exact or rows is not None:
            leading = () if rows is None else (rows,)
            found = exact or self._split(steps, leading)
            found += self._agents.fields(steps, leading, bool(exact))
        else:
            found = self._with_absences(steps, values, self._agents)
        if self._join_rewards:
            found[self._rewards] = [self._join_rewards(rows, found[self._rewards])]
        if self._agents:  # Go works out the step's own flags from theirs
            found[self._terminated] = found[self._terminated + 1] = False
        return found

    def _with_absences(self, step: Steps, values: tuple[Any, ...], agents: Agents) -> list[Any]:
        """The leaves of one step that may lack agents, and then the agents' fields."""
        key = absences.key_of(step)
        if recalled := self._absences.recall(key, values):
            return recalled[0] + recalled[1]
        leaves, fields = self._split(step, ()), agents.fields(step, (), False)
        if key:
            self._absences.note(key, values, leaves, fields)
        return leaves + fields

    def _split(self, steps: Steps, leading: Shape) -> list[Any]:
        """The leaves of the arguments, in whatever form these have come."""
        rest = []
        for name, part in self._every_optional:
            if (value := getattr(steps, name)) is not None:
                if part is None:
                    raise ValueError(
                        f"{name}: the first step had none, and no {name}_space was declared. "
                        "Give that step zeros, with the nesting, shapes and dtypes of these"
                    )
                rest += part.flattened(name, value, leading)
            elif part and part.leaves:
                raise ValueError(
                    f"{name}: this buffer keeps {name} with every step, and got none. Pass {ZEROS}"
                )
        before = self._obs.flattened("obs", steps.obs, leading)
        after = self._obs.flattened("next_obs", steps.next_obs, leading)
        taken = self._action.flattened("action", steps.action, leading)
        reward = self._reward.flattened("reward", steps.reward, leading)
        ending = (steps.terminated, steps.truncated, steps.error)
        return [*before, *taken, *reward, *after, *ending, *rest]

    def columns(self, steps: Steps, rows: int) -> list[Any]:
        """Each leaf of many steps as an array, to slice. Raises as adding the steps would."""
        inputs = (each for group in self.by_argument.values() for each in group)
        found = zip(inputs, self.leaves(steps, rows), strict=True)
        return [each.checked(value, rows) for each, value in found]

    def steps(self, columns: list[Any]) -> Steps:
        """The reverse of `columns`."""
        rest = iter(columns)
        obs, action = self._obs.build(rest), self._action.build(rest)
        reward, next_obs = rewards.apart(self._reward, next(rest)), self._obs.build(rest)
        terminated, truncated, error = next(rest), next(rest), next(rest)
        optional = {name: part.build(rest) for name, part in self._optional.items() if part.leaves}
        if self._agents:
            terminated, truncated, present = map(self._agents.by_agent, rest)
            remember(terminated, present)
        return Steps(obs, action, reward, next_obs, terminated, truncated, error, **optional)


def copier(name: str, leaf: Leaf) -> Callable[[int, Any], Array]:
    """A function that copies so many rows into an array. For tensors it beats `to_array` by far."""
    join = joiner([_input(name, leaf)])
    return lambda rows, value: join(rows, [value]).reshape(rows, *leaf.shape)


def _convert(name: str, leaf: Leaf, inferred: bool, value: Any, rows: int | None) -> Any:
    if rows is None:
        return leaf.converted(name, value, inferred)
    return leaf.column(name, value, (rows,), inferred)


def _flags(name: str, leaf: Leaf, inferred: bool, value: Any, rows: int | None) -> Any:
    if rows is not None and value is False:
        return np.zeros(rows, BOOL)
    return _convert(name, leaf, inferred, value, rows)


class _Mask:
    """Converts flags, which may be 0 and 1 unless those could as well be the numbers of rows."""

    _takes_integers = False  # once some have been flags beyond doubt

    def __call__(self, name: str, leaf: Leaf, inferred: bool, value: Any, rows: int | None) -> Any:
        array = to_array(name, value)
        if array.dtype.kind in "iu" and not self._takes_integers:
            each_once = {*array.flat} == {*range(array.size)}
            if array.size != rows or array.max(initial=0) > 1 or (each_once and rows):
                raise TypeError(
                    f"{name}: expected a bool for each row, and these integers could be the "
                    "numbers of rows. For flags pass `where != 0`, and for rows "
                    "`np.isin(range(rows), where)`"
                )
            self._takes_integers = bool(rows)
        return _convert(name, leaf, inferred, array, rows)


def _packed(leaf: Leaf, column: Callable[[Any, int | None], Any], value: Any, rows: Any) -> Any:
    return column(value, rows) if rows is None else leaf.packed(column(value, rows))


def _input(
    name: str,
    leaf: Leaf,
    convert: _Convert = _convert,
    absent: Any = ...,
    inferred: bool = False,
) -> Input:
    column = functools.partial(convert, name, leaf, inferred)
    if isinstance(leaf, VaryingLeaf):
        return Input(None, leaf.dtype, functools.partial(_packed, leaf, column), column)
    return Input(leaf.shape, leaf.dtype, column, column, absent)


def _inputs(name: str, part: Part) -> list[Input]:
    found = zip(part.paths(name), part.leaves, strict=True)
    return [_input(path, leaf, inferred=not part.declared) for path, leaf in found]
