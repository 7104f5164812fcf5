"""The program's classes and functions, which a checkpoint holds by name and without their code."""

import collections
import enum
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._base.devices import import_torch
from .._native.errors import CheckpointError
from . import classes, recipes
from .columns import NUMPY_DTYPES

# What a recipe may call or hold without the caller's leave.
_HARMLESS = {recipes.NEW, set, frozenset, list, dict, tuple, int, float, bool, str}
_HARMLESS |= {collections.deque, collections.OrderedDict, collections.defaultdict}
_HARMLESS |= {collections.Counter, types.SimpleNamespace}


class Name(NamedTuple):
    module: str
    name: str
    fields: list[str] | None = None  # of a named tuple
    is_plain: bool = False  # whether its name and fields are all that there is to it

    def __str__(self) -> str:
        return f"{self.module!s:.80}.{self.name!s:.80}"


def name_of(value: Any) -> Name:
    if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
        is_plain = classes.signature_of(value) is not None
        return Name(value.__module__, value.__qualname__, [*value._fields], is_plain)
    return Name(value.__module__, value.__qualname__)


def encode(value: Any) -> tuple[str, Any] | None:
    """The kind and parts of a value that `typed_json` does not know, or None."""
    if isinstance(value, type):
        return "name", [*name_of(value)]
    if isinstance(value, enum.Enum) and value.name in type(value).__members__:
        return "enum", [[*name_of(type(value))], value.name]
    if classes.is_named_tuple(value):
        return "named tuple", [[*name_of(type(value))], *value]
    if _is_like_an_array(value):
        return "tensor", [value.resolve_conj().resolve_neg().numpy()]
    return ("bytes", value.decode("latin-1")) if type(value) is bytes else None


def _is_like_an_array(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if not torch or type(value) is not torch.Tensor or value.requires_grad or value.is_nested:
        return False
    has_dtype = str(value.dtype).removeprefix("torch.") in NUMPY_DTYPES
    return has_dtype and value.is_cpu and value.layout is torch.strided


def encode_in_forms(value: Any) -> tuple[str, Any] | None:
    """As `encode`, but a recipe has functions too."""
    is_function = isinstance(value, types.FunctionType | types.BuiltinFunctionType)
    return ("name", [*name_of(value)]) if is_function else encode(value)


class Finder:
    """Finds names among those that the caller gives, or in modules that are already imported."""

    def __init__(self, given: Iterable[Any]) -> None:
        self._given: list[Any] = [given] if isinstance(given, type | str) else [*given]
        for each in self._given:
            if not (callable(each) and hasattr(each, "__qualname__")):
                raise TypeError(f"classes takes classes and functions, not {each!r:.80}")
        self._made: dict[str, type] = {}

    def decode(self, kind: str, parts: Any) -> Any:
        """The reverse of `encode`."""
        if kind == "name":
            # As an attribute it could hide a method, and as a value a recipe could call it.
            self.require_leave([found := self._find(Name(*parts))])
            return found
        if kind == "enum" and issubclass(found := self._find(Name(*parts[0])), enum.Enum):
            return found.__members__[parts[1]]
        if kind == "named tuple" and len((name := Name(*parts[0])).fields or ()) == len(parts) - 1:
            return tuple.__new__(self._find(name), parts[1:])
        if kind == "tensor":
            return import_torch("a checkpoint with tensors").from_numpy(parts[0])
        if kind == "bytes":
            return parts.encode("latin-1")
        raise ValueError(f"there is no such {kind!r:.40}")

    def decode_in_forms(self, kind: str, parts: Any) -> Any:
        """The reverse of `encode_in_forms`. The caller must ask leave for what recipes name."""
        return self._find(Name(*parts)) if kind == "name" else self.decode(kind, parts)

    def require_leave(self, called: Iterable[Any]) -> None:
        """A file must not choose what code runs, and building an object runs that of its class."""
        allowed = {*_HARMLESS, *self._given}
        if refused := sorted({str(name_of(each)) for each in called if each not in allowed}):
            raise CheckpointError(
                f"it could run the code of {', '.join(refused[:20])}. If you expect those, pass "
                "them in `classes=[...]`"
            )

    def _find(self, name: Name) -> Any:
        # A class that the caller gives may have moved, as from `__main__` to a module.
        last = name.name.rpartition(".")[2]
        exact = [x for x in self._given if name_of(x)[:2] == name[:2]]
        moved = [x for x in self._given if x.__name__ == last]
        found = exact[0] if exact else _imported(name)
        if not exact and len(moved) == 1 and (found is None or name.module == "__main__"):
            found = moved[0]
        if found is None and name.is_plain:
            found = self._made[repr(name)] = self._made.get(repr(name)) or _made_anew(name)
        if found is None:
            raise CheckpointError(
                f"it needs {name}, which this program has not imported. Import it, or pass it in "
                "`classes=[...]`"
            )
        if (fields := name_of(found).fields) != name.fields:
            raise CheckpointError(f"its {name} has the fields {name.fields!s:.400}, not {fields}")
        return found


def _imported(name: Name) -> Any:
    """It neither imports nor calls a `__getattr__`, since either would run code."""
    found: Any = sys.modules.get(name.module)
    for part in name.name.split("."):
        found = vars(found).get(part) if issubclass(type(found), type | types.ModuleType) else None
    is_code = issubclass(type(found), type | types.FunctionType | types.BuiltinFunctionType)
    return found if is_code else None


def _made_anew(name: Name) -> type:
    make: Any = collections.namedtuple
    made: type = make(name.name.rpartition(".")[2], name.fields, rename=True, module=name.module)
    return made
