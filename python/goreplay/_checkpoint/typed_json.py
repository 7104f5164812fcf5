"""Built-in and NumPy values as JSON, with their exact types. Unlike pickle, it runs no code.

A value that JSON lacks becomes `{"$": its kind, "of": its parts}`.
"""

import base64
import json
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._schema.arrays import NUMERIC_KINDS
from .._schema.dtype_names import stored_name
from .descriptions import numeric_dtype

# A caller can add kinds. One gives a value's kind and parts, or None. The other is its reverse.
Encode: TypeAlias = Callable[[Any], tuple[str, Any] | None]
Decode: TypeAlias = Callable[[str, Any], Any]

_MAX_DEPTH = 100
_MERSENNE_WORDS = 624


class NeedsPickleError(TypeError):
    """A value that only pickle could store."""


def dumps(value: Any, name: str, other: Encode | None = None) -> str:
    """Encode a value, or raise NeedsPickleError. `name` is what that error calls the value."""
    return json.dumps(_encode(value, name, 0, other), separators=(",", ":"))


def loads(text: str, other: Decode | None = None) -> Any:
    return json.loads(text, object_hook=lambda found: _decode(found, other))


def _encode(value: Any, name: str, depth: int, other: Encode | None) -> Any:
    kind = type(value)
    if depth > _MAX_DEPTH:
        raise NeedsPickleError(f"{name:.80} is nested more than {_MAX_DEPTH} deep")
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else _tagged("float", repr(value))
    if kind in (list, tuple):
        items = [_encode(item, f"{name}[{at}]", depth + 1, other) for at, item in enumerate(value)]
        return items if kind is list else _tagged("tuple", items)
    if kind is dict:
        return _encode_dict(value, name, depth + 1, other)
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in NUMERIC_KINDS:
        data = base64.b64encode(value.tobytes()).decode()
        parts = [stored_name(value.dtype.str), list(value.shape), data]
        return _tagged("array" if kind is np.ndarray else "scalar", parts)
    if kind is np.random.RandomState and _is_mersenne(value):
        return _tagged("RandomState", _encode(value.get_state(), name, depth, other))
    if other and (found := other(value)):
        return _tagged(found[0], _encode(found[1], name, depth + 1, other))
    raise NeedsPickleError(f"{name} is a {kind.__name__}")


def _is_mersenne(generator: "np.random.RandomState") -> bool:
    return bool(generator.get_state(legacy=False)["bit_generator"] == "MT19937")


def _encode_dict(value: dict[Any, Any], name: str, depth: int, other: Encode | None) -> Any:
    pairs = [
        [
            _encode(_without_enum(key), f"the key {key!r}", depth, other),
            _encode(item, f"{name}[{key!r}]", depth, other),
        ]
        for key, item in value.items()
    ]
    if all(type(key) is str and key != "$" for key, _ in pairs):
        return dict(pairs)
    return _tagged("dict", pairs)


def _without_enum(key: Any) -> Any:
    """A dict key that is an enum of strings or integers, as its value, which is equal to it."""
    if isinstance(key, str):
        return str.__str__(key)
    return int(key) if isinstance(key, int) and type(key) is not bool else key


def _tagged(kind: str, parts: Any) -> dict[str, Any]:
    return {"$": kind, "of": parts}


def _decode(found: dict[str, Any], other: Decode | None) -> Any:
    if "$" not in found:
        return found
    kind, parts = found["$"], found["of"]
    # Refuse an array here. A forged one of no bytes can claim any number of items, and iterating
    # over them would take memory without bound.
    if type(parts) not in (str, list, tuple):
        raise ValueError(f"a value cannot be made of a {type(parts).__name__}")
    if kind in ("array", "scalar"):
        dtype, shape, data = parts
        array = np.frombuffer(base64.b64decode(data), numeric_dtype(dtype)).reshape(shape).copy()
        return array if kind == "array" else array[()]
    if kind == "RandomState":
        # NumPy does not check the position, and would read past the end of the state.
        if not 0 <= parts[2] <= _MERSENNE_WORDS:
            raise ValueError(f"a generator cannot stand at {parts[2]}")
        generator = np.random.RandomState(0)
        generator.set_state(parts)
        return generator
    if kind == "dict":
        # Not `dict(parts)`: if a pair were such a forged array, that would list all of its items.
        return {pair[0]: pair[1] for pair in parts}
    if other and kind not in ("float", "tuple"):
        return other(kind, parts)
    return {"float": float, "tuple": tuple}[kind](parts)
