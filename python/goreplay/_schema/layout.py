"""The layout of a ReplayBuffer's steps: their parts, and the engine's field for each leaf."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.types import Array, Self, Shape
from .._native.constants import LINK_COLUMNS, ROW_PARTS
from .._native.transfer import Column, column
from .fields import Field, history_field, inline_field, observation_field
from .inputs import StepInputs
from .parts import Part

LINK = np.dtype(list(LINK_COLUMNS))  # joins a step to its neighbours in its stream
_NO_EXTRAS = Part({}, [])


class RowField(NamedTuple):
    """One array of a stored step."""

    part: str
    name: str
    shape: Shape
    dtype: np.dtype[Any]


class Layout:
    """The parts of a step, with the shape and dtype of each leaf. It never changes once set."""

    def __init__(
        self,
        parts: dict[str, Part],
        history_length: int | None,
        obs_fields: list[Field] | None = None,
    ) -> None:
        """Pass `obs_fields` to cut observations into frames as a stored buffer did."""
        self.parts, self._history_length = parts, history_length
        self.stack: Shape = () if history_length is None else (history_length,)
        self.obs, self.action = parts["obs"], parts["action"]
        self.extras = parts.get("extras", _NO_EXTRAS)
        self.has_extras = "extras" in parts
        self.reward = parts["reward"].leaves[0]
        if not self.obs.leaves:
            raise ValueError("obs: expected at least one array")
        arrays = len(self.obs.leaves + self.action.leaves + self.extras.leaves)
        if arrays > checks.MAX_ARRAYS:
            raise ValueError(f"a step can have {checks.MAX_ARRAYS} arrays, not {arrays}")
        self.obs_fields = obs_fields or [self._obs_field(x.shape, x.dtype) for x in self.obs.leaves]
        self.step_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in self.row())
        self.inputs = StepInputs(self.obs, self.action, self.extras, self.reward)

    @classmethod
    def of_description(cls, description: dict[str, Any], history_length: int | None) -> Self:
        parts = {name: Part.of_description(part) for name, part in description["parts"].items()}
        return cls(parts, history_length, description["obs_fields"])

    def description(self) -> dict[str, Any]:
        parts = {name: part.description() for name, part in self.parts.items()}
        return {"parts": parts, "obs_fields": self.obs_fields}

    def _obs_field(self, shape: Shape, dtype: np.dtype[Any]) -> Field:
        if self._history_length is None:
            return observation_field(shape, dtype)
        return history_field(shape, dtype, self._history_length)

    def row(self) -> list[RowField]:
        """Every field, in the engine's order."""
        parts, fields = {**self.parts, "next_obs": self.obs, "extras": self.extras}, []
        for name in ROW_PARTS:
            if name == "link":
                fields.append(RowField(name, name, (), LINK))
                continue
            leading = self.stack if name in ("obs", "next_obs") else ()
            for path, leaf in zip(parts[name].names(name), parts[name].leaves, strict=True):
                fields.append(RowField(name, path, leading + leaf.shape, leaf.dtype))
        return fields

    def columns(self) -> list[Column]:
        """How a checkpoint names the fields. Each number of the link gets a column of its own."""
        columns: list[Column] = []
        for number, field in enumerate(self.row()):
            if field.part == "link":
                columns += [column(name, number, (), np.dtype(x)) for name, x in LINK_COLUMNS]
            else:
                columns.append(column(field.name, number, field.shape, field.dtype))
        return columns

    def spec(self) -> dict[str, Any]:
        """The entries of Go's replay.Spec that depend on the layout."""
        return {
            "obs": self.obs_fields,
            "action": [inline_field(leaf.shape, leaf.dtype) for leaf in self.action.leaves],
            "extras": [inline_field(leaf.shape, leaf.dtype) for leaf in self.extras.leaves],
            "rewards": math.prod(self.reward.shape),
        }

    def check_extras(self, extras: Any) -> None:
        if extras is None and self.extras.leaves:
            raise ValueError("extras: this buffer keeps extras with every step, and got none")
        if extras is not None and not self.has_extras:
            raise ValueError("extras: the first step had none, and no extras_space was declared")

    def extras_update(self, extras: Any, leading: Shape) -> list[Array | None]:
        """A column for each leaf of the extras, or None where the caller has left it out."""
        if not self.has_extras:
            raise ValueError("extras: this buffer keeps none")
        return self.extras.columns("extras", extras, leading, partial=True)
