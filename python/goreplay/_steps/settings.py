"""A ReplayBuffer's settings, and what follows from them."""

import operator
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar, overload

from .._base import checks
from .._base.types import Array, Self
from .._native import replay
from .._schema.layout import Layout
from .._schema.leaves import RaggedTextLeaf
from .._schema.parts import Part
from ..rate_limit import RateLimit
from ..samplers import Prioritized, Uniform
from .conversion import Conversion, ConversionOptions

_FLAGS = ("replace", "stratified")
_T = TypeVar("_T")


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
    conversion: ConversionOptions | None
    spaces: dict[str, Part]  # the parts that were declared
    rate_limit: RateLimit | None
    compress: bool = False
    check_wiring: bool = True
    max_draws: int | None = None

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
        if self.max_draws is not None:
            self.max_draws = checks.count("max_draws", self.max_draws, checks.MAX_CAPACITY)
        if self.rate_limit:
            checks.integer("min_size", self.rate_limit.min_size, 1, self.capacity)
        if "obs" in self.spaces:
            self.conversions(self.spaces["obs"])

    @property
    def prioritized(self) -> bool:
        return isinstance(self.sampler, Prioritized)

    @property
    def links_steps(self) -> bool:
        """Whether a sample takes each step together with its neighbours."""
        return self.n_step > 1 or (self.history_length or 0) > 1

    def spec(self, layout: Layout, converting: bool, linked: bool) -> dict[str, Any]:
        """The buffer as Go's replay.Spec reads it. With `converting`, Go converts the pixels."""
        return {
            **layout.spec(),
            "capacity": self.capacity,
            "history": self.history_length or 0,
            "repeat_padding": self.padding == "repeat",
            "conversions": [
                x.spec() if x and converting else None for x in self.conversions(layout.obs)
            ],
            "sampler": self.sampler._spec(),
            "compress": self.compress,
            "rate_limit": self.rate_limit and self.rate_limit._spec(),
            "max_draws": self.max_draws or 0,
            "wiring": {"linked": linked or self.links_steps} if self.check_wiring else None,
        }

    def priorities(self, name: str, errors: Array) -> Array:
        """What a buffer with these settings would make of errors. It raises as that would."""
        try:
            return replay.prioritize(self.sampler._spec(), errors)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def conversions(self, obs: Part) -> list[Conversion | None]:
        """One for each leaf. Raises if `obs_dtype` and `obs_divisor` do not fit these leaves."""
        return self.conversion.for_leaves(obs) if self.conversion else [None] * len(obs.leaves)

    def format(self, layout: Layout | None) -> int:
        """The oldest stored format that can describe a buffer with this layout."""
        parts = self.spaces | (layout.parts if layout else {})
        if self.max_draws or (layout and layout.chained) or _needs_format_6(parts):
            return 6
        if not self.check_wiring:
            return 4
        by_key = self.conversion is not None and self.conversion.by_key
        varies = any(part.varies for part in self.spaces.values())
        return 3 if by_key or varies or (layout and not layout.fits_format_1) else 1

    def description(self) -> dict[str, Any]:
        """The settings as checkpoints and pickles store them. See docs/internals/formats.md."""
        conversion = self.conversion and (self.conversion.dtype, self.conversion.divisor)
        return {
            # A setting that older formats lack is left out while it has its default.
            **{name: x for name, x in vars(self).items() if getattr(Settings, name, ...) is not x},
            "sampler": (self.prioritized, options_of(self.sampler)),
            "conversion": conversion,
            "rate_limit": self.rate_limit and options_of(self.rate_limit),
            "spaces": {name: part.description() for name, part in self.spaces.items()},
        }

    @classmethod
    def of_description(cls, description: dict[str, Any]) -> Self:
        prioritized, options = description["sampler"]
        # Earlier releases stored a flag as it was given, and took even the text "false" for True.
        options = {key: bool(x) if key in _FLAGS else x for key, x in options.items()}
        spaces = description["spaces"].items()
        conversion, rate_limit = description["conversion"], description["rate_limit"]
        if conversion is not None:
            # Not `*conversion`: a forged file could put a huge array here, and `*`
            # would list all of its items.
            dtype, divisor = conversion
            conversion = ConversionOptions(dtype, divisor)
        rebuilt = {
            "sampler": (Prioritized if prioritized else Uniform)(**options),
            "conversion": conversion,
            "spaces": {name: Part.of_description(part) for name, part in spaces},
            "rate_limit": None if rate_limit is None else RateLimit(**rate_limit),
        }
        return cls(**{**description, **rebuilt})


def options_of(value: Uniform | Prioritized | RateLimit) -> dict[str, Any]:
    """The fields of goreplay's own class. One that a subclass has added could not be loaded."""
    own = next(x for x in (Uniform, Prioritized, RateLimit) if isinstance(value, x))
    return {field.name: getattr(value, field.name) for field in fields(own)}


class Setting(Generic[_T]):
    """Shows a setting as an attribute of a buffer.

    Unlike a property, it lets a subclass keep a value of its own under the same name.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._read = operator.attrgetter(f"_core.settings.{name}")

    @overload
    def __get__(self, buffer: None, owner: type) -> Self: ...
    @overload
    def __get__(self, buffer: object, owner: type) -> _T: ...
    def __get__(self, buffer: object, owner: type) -> Any:
        return self if buffer is None else self._read(buffer)


def _needs_format_6(parts: dict[str, Part]) -> bool:
    """Earlier formats hold no lists of texts, and only 256 arrays, rewards and agents."""
    stored = [x for name in parts.keys() - {"reward", "agents"} for x in parts[name].leaves]
    most = max([len(stored), *(len(part.leaves) for part in parts.values())])
    return most > 256 or any(isinstance(leaf, RaggedTextLeaf) for leaf in stored)
