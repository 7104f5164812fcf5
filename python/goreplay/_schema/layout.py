"""A ReplayBuffer's settings, and the layout of its steps once every part is known."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._base import checks
from .._base.types import Shape
from .._base.waits import RateLimit
from .._native.transfer import Column, column
from .._steps.outputs import Conversion
from ..samplers import Prioritized, Uniform
from .arrays import FLOAT32, to_array
from .fields import Field, history_field, inline_field, observation_field
from .inputs import StepInputs
from .parts import Leaf, Part

_LINK = inline_field((9,), np.dtype("uint8"))  # replay.link, in Go
_LINK_COLUMNS = {"previous": "uint32", "next": "uint32", "flags": "uint8"}
_NO_EXTRAS = Part({}, [])


@dataclass
class Settings:
    capacity: int
    sampler: Uniform | Prioritized
    n_step: int
    gamma: float
    history_length: int | None
    padding: str
    device: str | None
    conversion: Conversion | None
    spaces: dict[str, Part]  # the parts that were declared
    rate_limit: RateLimit | None
    compress: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.sampler, Uniform | Prioritized):
            raise TypeError(f"sampler must be Uniform() or Prioritized(), not {self.sampler!r}")
        if not isinstance(self.rate_limit, RateLimit | None):
            raise TypeError(f"rate_limit must be a RateLimit, not {self.rate_limit!r}")
        self.capacity = checks.count("capacity", self.capacity, checks.MAX_CAPACITY)
        self.n_step = checks.count("n_step", self.n_step, checks.MAX_CAPACITY)
        self.gamma = checks.real("gamma", self.gamma, 0, 1)
        self.padding = checks.choice("padding", self.padding, "zero", "repeat")
        if (length := self.history_length) is not None:
            self.history_length = checks.count("history_length", length, checks.MAX_HISTORY)
        if self.rate_limit:
            checks.integer("min_size", self.rate_limit.min_size, 1, self.capacity)
        if "obs" in self.spaces:
            self.check_conversion(self.spaces["obs"])

    @property
    def prioritized(self) -> bool:
        return isinstance(self.sampler, Prioritized)

    def part(self, name: str, value: Any, leading: Shape) -> Part:
        return self.spaces.get(name) or Part.of_value(name, value, leading)

    def converts(self, leaf: Leaf) -> bool:
        return self.conversion is not None and leaf.dtype == np.uint8

    def check_conversion(self, obs: Part) -> None:
        if self.conversion and obs.leaves and not any(map(self.converts, obs.leaves)):
            dtypes = ", ".join(sorted({leaf.dtype.name for leaf in obs.leaves}))
            raise ValueError(
                f"obs_dtype and obs_divisor apply to uint8 arrays, and obs has only {dtypes}: add "
                "pixels as uint8, declare a uint8 observation_space, or leave both options out"
            )

    def description(self) -> dict[str, Any]:
        conversion = self.conversion and (self.conversion.dtype.name, self.conversion.divisor)
        return {
            # Stored settings have `compress` only if it is on.
            **{name: x for name, x in vars(self).items() if name != "compress" or x},
            "sampler": (self.prioritized, dict(vars(self.sampler))),
            "conversion": conversion,
            "rate_limit": self.rate_limit and dict(vars(self.rate_limit)),
            "spaces": {name: part.description() for name, part in self.spaces.items()},
        }

    @classmethod
    def of_description(cls, description: dict[str, Any]) -> Self:
        prioritized, options = description["sampler"]
        spaces = description["spaces"].items()
        conversion, rate_limit = description["conversion"], description["rate_limit"]
        if conversion is not None:
            dtype, divisor = conversion  # a * would list a forged array, of any length
            conversion = Conversion(dtype, divisor)
        rebuilt = {
            "sampler": (Prioritized if prioritized else Uniform)(**options),
            "conversion": conversion,
            "spaces": {name: Part.of_description(part) for name, part in spaces},
            "rate_limit": None if rate_limit is None else RateLimit(**rate_limit),
        }
        return cls(**{**description, **rebuilt})


class Layout:
    """The parts of a step, and the engine's field for each of their leaves."""

    def __init__(
        self, settings: Settings, parts: dict[str, Part], obs_fields: list[Field] | None = None
    ) -> None:
        self._settings, self._parts = settings, parts
        self.obs, self.action = parts["obs"], parts["action"]
        self.extras = parts.get("extras", _NO_EXTRAS)
        self.has_extras = "extras" in parts
        self.reward = parts["reward"].leaves[0]
        self.plain_leaves = self.action.leaves + self.extras.leaves
        if not self.obs.leaves:
            raise ValueError("obs: expected at least one array")
        if (arrays := len(self.obs.leaves + self.plain_leaves)) > checks.MAX_ARRAYS:
            raise ValueError(f"a step can have {checks.MAX_ARRAYS} arrays, not {arrays}")
        self.obs_fields = obs_fields or [self._obs_field(leaf) for leaf in self.obs.leaves]
        self._plain_fields = [inline_field(leaf.shape, leaf.dtype) for leaf in self.plain_leaves]
        reward = inline_field(self.reward.shape, FLOAT32)
        self.fields = [*self.obs_fields, *self.obs_fields, *self._plain_fields, reward, _LINK]
        self.step_bytes = sum(field["size"] for field in self.fields)
        self.inputs = StepInputs(self.obs, self.action, self.extras, self.reward)

    @classmethod
    def of_first_step(
        cls, settings: Settings, obs: Any, action: Any, reward: Any, extras: Any, leading: Shape
    ) -> Self:
        values = {"obs": obs, "action": action}
        if "extras" in settings.spaces or extras is not None:
            values["extras"] = extras
        parts = {name: settings.part(name, value, leading) for name, value in values.items()}
        if 0 not in leading:  # an empty list shows no dtype
            settings.check_conversion(parts["obs"])
        reward_shape = to_array("reward", reward).shape[len(leading) :]
        parts["reward"] = Part(None, [Leaf(reward_shape, FLOAT32)])
        return cls(settings, parts)

    @classmethod
    def of_description(cls, settings: Settings, description: dict[str, Any]) -> Self:
        parts = {name: Part.of_description(part) for name, part in description["parts"].items()}
        return cls(settings, parts, description["obs_fields"])

    def description(self) -> dict[str, Any]:
        parts = {name: part.description() for name, part in self._parts.items()}
        return {"parts": parts, "obs_fields": self.obs_fields}

    def columns(self) -> list[Column]:
        """How a checkpoint names the fields."""
        history = self._settings.history_length
        stack = () if history is None else (history,)
        parts = [
            ("next_obs", self.obs, stack),
            ("obs", self.obs, stack),
            ("action", self.action, ()),
            ("extras", self.extras, ()),
            ("reward", self._parts["reward"], ()),
        ]
        columns: list[Column] = []
        for name, part, leading in parts:
            for path, leaf in zip(part.names(name), part.leaves, strict=True):
                columns.append(column(path, len(columns), leading + leaf.shape, leaf.dtype))
        links = _LINK_COLUMNS.items()
        return columns + [column(name, len(columns), (), np.dtype(x)) for name, x in links]

    def _obs_field(self, leaf: Leaf) -> Field:
        if self._settings.history_length is None:
            return observation_field(leaf.shape, leaf.dtype)
        return history_field(leaf.shape, leaf.dtype, self._settings.history_length)

    def check_extras(self, extras: Any) -> None:
        if extras is None and self.extras.leaves:
            raise ValueError("extras: this buffer keeps extras with every step, and got none")
        if extras is not None and not self.has_extras:
            raise ValueError("extras: the first step had none, and no extras_space was declared")

    def spec(self, converting: bool) -> dict[str, Any]:
        """replay.Spec, in Go. `converting` says whether Go applies the settings' conversion."""
        settings = self._settings
        conversion = settings.conversion.spec() if settings.conversion and converting else None
        return {
            "capacity": settings.capacity,
            "obs": self.obs_fields,
            "plain": self._plain_fields,
            "rewards": math.prod(self.reward.shape),
            "history": settings.history_length or 0,
            "repeat_padding": settings.padding == "repeat",
            "conversions": [conversion if settings.converts(x) else None for x in self.obs.leaves],
            "sampler": settings.sampler._spec(),
            "compress": settings.compress,
            "pace": settings.rate_limit and settings.rate_limit._spec(),
        }
