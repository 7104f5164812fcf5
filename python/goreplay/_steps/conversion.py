"""`obs_dtype` and `obs_divisor`: which uint8 leaves of an observation become floats, and how."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._base import checks
from .._base.devices import import_torch
from .._schema import skeletons
from .._schema.arrays import numpy_dtype
from .._schema.leaves import Leaf
from .._schema.parts import Part

_Keys = tuple[Any, ...]


class Conversion:
    """Turns one uint8 leaf into `leaf.astype(dtype) / divisor`."""

    def __init__(self, dtype: Any, divisor: Any) -> None:
        self.dtype = np.dtype("float32") if dtype is None else numpy_dtype("obs_dtype", dtype)
        if self.dtype not in (np.float16, np.float32, np.float64):
            raise ValueError(f"obs_dtype must be float16, float32 or float64, not {self.dtype}")
        limits = np.finfo(self.dtype)
        least, most = 256 / float(limits.max), float(limits.max)
        self.divisor = 1.0 if divisor is None else checks.real("obs_divisor", divisor, least, most)

    def spec(self) -> dict[str, Any]:
        """The conversion as Go's store.Conversion reads it."""
        spec: dict[str, Any] = {"item_size": self.dtype.itemsize, "divisor": self.divisor}
        if self.dtype == np.float16:
            halves = np.arange(256).astype(np.float16) / self.divisor
            spec["halves"] = halves.view(np.uint16).tolist()
        return spec

    def apply(self, pixels: Any) -> Any:
        """Convert an array, or a tensor on its own device."""
        if isinstance(pixels, np.ndarray):
            return np.divide(pixels, self.divisor, dtype=self.dtype)
        floats = pixels.to(getattr(import_torch("device="), self.dtype.name))
        # The divisor is a tensor because CUDA, given a Python number, multiplies by its reciprocal,
        # and that rounds differently from a division.
        return floats.div_(floats.new_full((), self.divisor))


class ConversionOptions:
    """The two options, checked. Each is one value for every leaf, or a dict of values by key."""

    def __init__(self, dtype: Any, divisor: Any) -> None:
        self.by_key = isinstance(dtype, Mapping) or isinstance(divisor, Mapping)
        if not self.by_key:
            only = Conversion(dtype, divisor)
            dtype, divisor = only.dtype, only.divisor
        self.dtype = _checked(dtype, lambda x: Conversion(x, None).dtype.name)
        self.divisor = _checked(divisor, lambda x: Conversion(np.float64, x).divisor)

    def for_leaves(self, obs: Part) -> list[Conversion | None]:
        """Raises if the options do not fit these observations."""
        paths = [*skeletons.key_paths(obs.skeleton)]
        pixels = [x for x, leaf in zip(paths, obs.leaves, strict=True) if _has_bytes(leaf)]
        if paths and not pixels:
            kinds = ", ".join(sorted({leaf.description()[-1] for leaf in obs.leaves}))
            raise ValueError(
                f"obs_dtype and obs_divisor apply to uint8 arrays, and obs has only {kinds}: add "
                "pixels as uint8, declare a uint8 observation_space, or leave both options out"
            )
        dtypes = _spread("obs_dtype", self.dtype, pixels)
        divisors = _spread("obs_divisor", self.divisor, pixels)
        one_divisor = not isinstance(self.divisor, dict)
        if self.by_key and one_divisor and (unnamed := [x for x in divisors if x not in dtypes]):
            raise ValueError(
                f"obs_divisor would also divide {_path('obs', unnamed[0])}, which obs_dtype does "
                "not name: give obs_divisor by key too"
            )
        return [
            Conversion(dtypes.get(x), divisors.get(x)) if x in dtypes or x in divisors else None
            for x in paths
        ]


def _has_bytes(leaf: Leaf) -> bool:
    return type(leaf) is Leaf and leaf.dtype == np.uint8


def _checked(option: Any, check: Any, depth: int = 0) -> Any:
    skeletons.check_depth("obs_dtype and obs_divisor", depth)
    if isinstance(option, Mapping):
        return {key: _checked(value, check, depth + 1) for key, value in option.items()}
    return None if option is None else check(option)


def _entries(option: Any) -> Iterator[tuple[_Keys, Any]]:
    if isinstance(option, dict):
        for key, inner in option.items():
            yield from (((key, *keys), value) for keys, value in _entries(inner))
    elif option is not None:
        yield (), option


def _spread(name: str, option: Any, pixels: list[_Keys]) -> dict[_Keys, Any]:
    """The option's value for each uint8 leaf that it covers. A key covers all under it."""
    values: dict[_Keys, Any] = {}
    for keys, value in _entries(option):
        covered = [path for path in pixels if path[: len(keys)] == keys]
        if keys and not covered:
            choices = ", ".join(_path("obs", path) for path in pixels)
            raise ValueError(f"{_path(name, keys)} names no uint8 array: those are {choices}")
        values |= dict.fromkeys(covered, value)
    return values


def _path(name: str, keys: _Keys) -> str:
    return name + "".join(f"[{key!r}]" for key in keys)
