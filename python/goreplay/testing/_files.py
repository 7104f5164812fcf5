"""Imports a user's file as their own program would, and compares each memory class in it."""

import contextlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from .._base.devices import import_torch
from . import _families, _play, _watchdog
from ._scenario import Family
from ._verdict import Verdict, judge

IMPORT_TIMEOUT = 120.0
_FOLDER = "_goreplay_folder"  # the package that stands in where a folder has no __init__.py


class CannotCheckError(Exception):
    pass


def verdicts(path: Path) -> Iterator[Verdict]:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise CannotCheckError(f"{path} {problem}: name the Python file with the replay memory")
    try:
        import_torch("the parity check")
    except ImportError as error:
        raise CannotCheckError(str(error)) from error
    with _imported(path) as module:
        classes = dict.fromkeys(
            value
            for value in vars(module).values()
            if isinstance(value, type) and value.__module__ == module.__name__
        )
        known = [c for c in classes if _families.candidates(c) and not inspect.isabstract(c)]
        if not known:
            sets = dict.fromkeys(", ".join(family.methods) for family in _families.FAMILIES)
            raise CannotCheckError(
                f"{path} defines no class that goreplay knows. It looks for one of these sets of "
                "methods:\n  " + "\n  ".join(sets)
            )
        for cls in known:
            yield _best(cls, _families.candidates(cls))


def _best(cls: type, families: list[Family]) -> Verdict:
    tried = []
    for family in families:
        tried.append(judge(family, cls, family.replacement()))
        if not tried[-1].difference:
            return tried[-1]
    return tried[0]


@contextlib.contextmanager
def _imported(path: Path) -> Iterator[ModuleType]:
    """Import the file. Its folder stays on the path in the block, as its methods may import too."""
    root = folder = path.absolute().parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    # Relative imports need a name inside the file's package. A made-up one shadows no real module.
    name = ".".join([*(folder.relative_to(root).parts or [_FOLDER]), "_goreplay_checked"])
    loader = importlib.machinery.SourceFileLoader(name, str(path.absolute()))
    spec = importlib.machinery.ModuleSpec(name, loader, origin=loader.path)
    spec.has_location = True
    module = importlib.util.module_from_spec(spec)
    before, saved = set(sys.modules), (sys.path, sys.argv, sys.dont_write_bytecode)
    sys.path, sys.argv = [str(folder), str(root), *sys.path], [str(path)]
    sys.modules[name], sys.dont_write_bytecode = module, True
    sys.modules[_FOLDER] = ModuleType(_FOLDER)
    sys.modules[_FOLDER].__path__ = [str(folder)]
    try:
        with _play.generators_kept():
            _execute(path, loader, module)
            yield module
    finally:
        sys.path, sys.argv, sys.dont_write_bytecode = saved
        for new in set(sys.modules) - before:
            # Forget only the file's neighbours: libraries such as torch break if imported twice.
            origin = vars(sys.modules[new]).get("__file__") if sys.modules[new] else None
            sibling = isinstance(origin, str) and Path(origin).parent == folder
            if sibling or new.partition(".")[0] == _FOLDER:
                del sys.modules[new]


def _execute(path: Path, loader: importlib.machinery.SourceFileLoader, module: ModuleType) -> None:
    try:
        finished = _watchdog.finishes(lambda allow: loader.exec_module(module), IMPORT_TIMEOUT)
    except (Exception, SystemExit) as error:
        raise CannotCheckError(f"cannot import {path}: {type(error).__name__}: {error}") from error
    if not finished:
        raise CannotCheckError(
            f"importing {path} did not finish in {IMPORT_TIMEOUT:g} s: if it runs a program, "
            'put that under `if __name__ == "__main__":`'
        )
