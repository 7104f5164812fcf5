"""The layout of a ReplayBuffer's steps: their parts, and the engine's field for each leaf."""

import copy
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.types import Array, Self, Shape
from .._native.constants import LINK_COLUMNS, MIN_INDEXED_SIZE, ROW_PARTS
from .._native.replay import OPTIONAL_PARTS, Sizes
from .._native.transfer import SavedColumn, column
from . import agents, rewards, vectors
from .arrays import BOOL, INT64
from .fields import Field, history_field, inline_field, observation_field, varying_field
from .inputs import StepInputs
from .leaves import Leaf, VaryingLeaf
from .parts import Part

LINK = np.dtype(list(LINK_COLUMNS))  # joins a step to its neighbours in its stream
_ABSENT = Part({}, [])


class RowField(NamedTuple):
    """One array of a stored step. For a varying leaf, it is the array of its sizes."""

    part: str
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    number: int  # of the engine's field, which the leaves of a reward share
    varying: VaryingLeaf | None = None


class Layout:
    """The parts of a step, with the shape and dtype of each leaf. It never changes once set."""

    def __init__(
        self,
        parts: dict[str, Part],
        history_length: int | None,
        declared: Collection[str],
        obs_fields: list[Field] | None = None,
    ) -> None:
        """`declared` names the parts that have a space. `obs_fields` is a stored buffer's cut."""
        names = [*parts["agents"].skeleton] if "agents" in parts else []
        self.parts = {
            name: Part(part.skeleton, part.leaves, name in declared, names)
            for name, part in parts.items()
        }
        self._history_length = history_length
        self.stack: Shape = () if history_length is None else (history_length,)
        self.obs, self.action, self.reward = (self.parts[x] for x in ("obs", "action", "reward"))
        self.reward.declared = True  # no option declares it, so its errors must not advise one
        self.optional = {name: self.parts[name] for name in OPTIONAL_PARTS if name in parts}
        self.extras, self.has_extras = self.part("extras"), "extras" in parts
        self.agents = agents.Agents(names, self.parts) if names else None
        if not self.obs.leaves:
            raise ValueError("obs: expected at least one array")
        stored = [self.obs, self.action, *self.optional.values()]
        _check_counts(len(names), len(self.reward.leaves), sum(len(x.leaves) for x in stored))
        self.varies = any(part.varies for part in stored)
        self.obs_fields = obs_fields or [*map(self._obs_field, self.obs.leaves)]
        self.step_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in self.row())
        self.inputs = StepInputs(self.obs, self.action, self.reward, self.optional, self.agents)

    @classmethod
    def of_description(
        cls, description: dict[str, Any], history_length: int | None, declared: Collection[str]
    ) -> Self:
        parts = {name: Part.of_description(part) for name, part in description["parts"].items()}
        return cls(parts, history_length, declared, description["obs_fields"])

    @classmethod
    def of_parts(
        cls, parts: dict[str, Any], declared: Collection[str], history_length: int | None = None
    ) -> Self:
        """From the "parts" of a description, with the usual cuts."""
        return cls.of_description({"parts": parts, "obs_fields": None}, history_length, declared)

    def description(self) -> dict[str, Any]:
        parts = {name: part.description() for name, part in self.parts.items()}
        return {"parts": parts, "obs_fields": self.obs_fields}

    @property
    def fits_format_1(self) -> bool:
        return not (self.varies or self.agents or self.reward.skeleton is not None)

    @property
    def chained(self) -> bool:
        return any(field.get("chained") for field in self.obs_fields)

    @property
    def sizes(self) -> Sizes:
        # Of large frames, a read takes only the references while it holds the lock.
        deferred = [x for x in self.obs_fields if x["frames"] and x["size"] >= MIN_INDEXED_SIZE]
        saved = 2 * sum(x["size"] - 8 * x["frames"] for x in deferred)
        return Sizes(self.step_bytes, self.step_bytes - saved)

    def fitted(self, on_disk: bool, compress: bool) -> Self:
        """This layout, as a buffer with these options keeps it."""
        layout = copy.copy(self)
        layout.obs_fields = [vectors.fitted(x, on_disk, compress) for x in self.obs_fields]
        return layout

    def part(self, name: str) -> Part:
        """One of ROW_PARTS. It has no leaves if this buffer lacks it."""
        return self.parts.get("obs" if name == "next_obs" else name, _ABSENT)

    def _obs_field(self, leaf: Leaf) -> Field:
        if isinstance(leaf, VaryingLeaf):
            return varying_field(self._history_length or 1)
        if self._history_length is None:
            return vectors.by_shape(observation_field(leaf.shape, leaf.dtype))
        return history_field(leaf.shape, leaf.dtype, self._history_length)

    def row(self) -> list[RowField]:
        """Every array, in the engine's order."""
        fields: list[RowField] = []

        def add(part: str, name: str, shape: Shape, dtype: np.dtype[Any], leaf: Any = None) -> None:
            shares = part == "reward" == fields[-1].part if fields else False
            number = fields[-1].number + (not shares) if fields else 0
            fields.append(RowField(part, name, shape, dtype, number, leaf))

        for name in ROW_PARTS:
            part, leading = self.part(name), self.stack if name in ("obs", "next_obs") else ()
            if name == "link":
                add(name, name, (), LINK)
            elif name == "agents":
                for flag in agents.FIELDS if self.agents else ():
                    add(name, f"agents.{flag}", (len(part.leaves),), BOOL)
            else:
                for path, leaf in zip(part.names(name), part.leaves, strict=True):
                    if isinstance(leaf, VaryingLeaf):
                        add(name, path, leading, INT64, leaf)
                    else:
                        add(name, path, leading + leaf.shape, leaf.dtype)
        return fields

    def columns(self) -> list[SavedColumn]:
        """How a checkpoint names the fields. Each number of the link gets a column of its own."""
        columns: list[SavedColumn] = []
        for field in self.row():
            if field.part == "link":
                columns += [column(name, field.number, (), np.dtype(x)) for name, x in LINK_COLUMNS]
            else:
                columns.append(column(field.name, field.number, field.shape, field.dtype))
        return columns

    def spec(self) -> dict[str, Any]:
        """The entries of Go's replay.Spec that depend on the layout."""
        return {
            "obs": self.obs_fields,
            **{x: [*map(_plain_field, self.part(x).leaves)] for x in ("action", *OPTIONAL_PARTS)},
            "rewards": math.prod(rewards.shape_of(self.reward)),
            "agents": len(self.agents.names) if self.agents else 0,
            "obs_by_agent": self.agents and self.agents.own_leaves(self.obs),
        }

    def rewards_update(self, new: Any, leading: Shape) -> tuple[Array, Array]:
        """The owner of each number of a reward, and the rewards of many steps, as Go takes them."""
        return rewards.update(self.reward, self.agents.names if self.agents else (), new, leading)

    def extras_update(self, extras: Any, leading: Shape) -> list[Array | None]:
        """A column for each leaf of the extras, or None where the caller has left it out."""
        if not self.has_extras:
            raise ValueError("extras: this buffer keeps none")
        return self.extras.columns("extras", extras, leading, partial=True)


def _check_counts(agents: int, rewards: int, arrays: int) -> None:
    most = checks.MAX_ARRAYS
    if agents > most:
        raise ValueError(
            f"a step can have {most} agents, not {agents}: stack their values into one array "
            "for each argument, and pass one flag for all"
        )
    if rewards > most:
        raise ValueError(f"a reward can have {most} entries, not {rewards}: pass them as one array")
    if arrays > most:
        raise ValueError(
            f"a step can have {most} arrays, not {arrays}, in obs, action and extras together"
            + (", where each agent's count separately" if agents else "")
            + ": join those that are alike with np.stack"
        )


def _plain_field(leaf: Leaf) -> Field:
    return (
        varying_field(1) if isinstance(leaf, VaryingLeaf) else inline_field(leaf.shape, leaf.dtype)
    )
