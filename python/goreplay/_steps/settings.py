"""A ReplayBuffer's settings, and what follows from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Array, Self, Shape
from .._native import replay
from .._schema.arrays import FLOAT32, to_array
from .._schema.layout import Layout
from .._schema.parts import Leaf, Part
from ..rate_limit import RateLimit
from ..samplers import Prioritized, Uniform
from .outputs import Conversion


@dataclass
class Settings:
    """The checked arguments of a ReplayBuffer.

    Checkpoints and pickles store them under the names of these fields, so the names must stay.
    """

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

    def first_layout(
        self, obs: Any, action: Any, reward: Any, extras: Any, leading: Shape
    ) -> Layout:
        """Work out the layout from the declared spaces and, where there is none, the first steps.

        `leading` is the shape of the axes that count steps: () for one step, and (n,) for n.
        """
        values = {"obs": obs, "action": action}
        if "extras" in self.spaces or extras is not None:
            values["extras"] = extras
        parts = {
            name: self.spaces.get(name) or Part.of_value(name, value, leading)
            for name, value in values.items()
        }
        # With no steps there is nothing to check, since an empty list has no dtype of its own.
        if 0 not in leading:
            self.check_conversion(parts["obs"])
        reward_shape = to_array("reward", reward).shape[len(leading) :]
        parts["reward"] = Part(None, [Leaf(reward_shape, FLOAT32)])
        return Layout(parts, self.history_length)

    def spec(self, layout: Layout, converting: bool) -> dict[str, Any]:
        """The buffer as Go's replay.Spec reads it. With `converting`, Go converts the pixels."""
        conversion = self.conversion.spec() if self.conversion and converting else None
        return {
            **layout.spec(),
            "capacity": self.capacity,
            "history": self.history_length or 0,
            "repeat_padding": self.padding == "repeat",
            "conversions": [conversion if self.converts(x) else None for x in layout.obs.leaves],
            "sampler": self.sampler._spec(),
            "compress": self.compress,
            "rate_limit": self.rate_limit and self.rate_limit._spec(),
        }

    def check_errors(self, name: str, errors: Array) -> None:
        """Refuse the float64 errors that a buffer with these settings would refuse."""
        try:
            replay.check_errors(self.sampler._spec(), errors)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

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
        """The settings as checkpoints and pickles store them. See docs/internals/formats.md."""
        conversion = self.conversion and (self.conversion.dtype.name, self.conversion.divisor)
        return {
            # Format 1 has the key `compress` only when it is on.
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
            # Not `Conversion(*conversion)`: a forged file could put a huge array here, and `*`
            # would list all of its items.
            dtype, divisor = conversion
            conversion = Conversion(dtype, divisor)
        rebuilt = {
            "sampler": (Prioritized if prioritized else Uniform)(**options),
            "conversion": conversion,
            "spaces": {name: Part.of_description(part) for name, part in spaces},
            "rate_limit": None if rate_limit is None else RateLimit(**rate_limit),
        }
        return cls(**{**description, **rebuilt})
