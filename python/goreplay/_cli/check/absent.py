"""Placeholders for libraries that a file imports but that are not installed, such as MXNet.

An import may use a placeholder as it likes: `ctx=mx.gpu()` as a default, say. Once the import is
over, any use is recorded and fails, so that no verdict ever rests on a placeholder's behaviour.
"""

import importlib.abc
import importlib.machinery
from collections.abc import Sequence
from types import ModuleType
from typing import Any


class AbsentLibraries(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self.names: list[str] = []
        self.importing = True
        self.needed: str | None = None  # the library that was used after the import

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in self.names:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        placeholder = _Placeholder(self, module.__name__.partition(".")[0])
        vars(module)["__getattr__"] = placeholder.__getattr__


class AbsentBase:
    """Stands in for a base class from an absent library."""


class _Placeholder:
    def __init__(self, libraries: AbsentLibraries, library: str) -> None:
        self._libraries, self._library = libraries, library

    def _fail(self, *_: Any) -> Any:
        if not self._libraries.importing:
            self._libraries.needed = self._library
        raise ImportError(f"No module named {self._library!r}")

    def __call__(self, *_: Any, **__: Any) -> Any:
        return self if self._libraries.importing else self._fail()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Python and `inspect` look for these on any object
            raise AttributeError(name)
        return self()

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return (type("Absent", (AbsentBase,), {}),)

    def __repr__(self) -> str:
        return f"<from {self._library}>"

    __getitem__ = __or__ = __ror__ = __call__  # as in type annotations
    __bool__ = __iter__ = __eq__ = _fail  # the answer would decide what the file's code does
    __hash__ = object.__hash__
