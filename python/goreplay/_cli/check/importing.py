"""Runs part of a user's file as their program would import it, and leaves no trace afterwards."""

import ast
import contextlib
import importlib.machinery
import importlib.util
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from ..._base.warnings import warnings_ignored
from ...testing import _play, _watchdog
from .absent import AbsentLibraries
from .source import CannotCheckError, deep_trees

TIMEOUT = 120.0
# NumPy 1.24 removed these names for Python's own types, and many older files use them.
_OLD_NUMPY = {"bool": bool, "float": float, "int": int, "object": object}


@contextlib.contextmanager
def imported(path: Path, tree: ast.Module) -> Iterator[tuple[ModuleType, AbsentLibraries]]:
    """The project's folders stay on the path in the block, as the file's methods may import too."""
    importer = _Importer(path, tree)
    saved = sys.path, sys.argv, sys.dont_write_bytecode
    old_names = {name: value for name, value in _OLD_NUMPY.items() if name not in vars(np)}
    sys.argv, sys.dont_write_bytecode = [str(path)], True
    sys.meta_path.append(importer.absent)
    vars(np).update(old_names)
    try:
        with _play.generators_kept():
            yield importer.run(), importer.absent
    finally:
        importer.forget()
        sys.path, sys.argv, sys.dont_write_bytecode = saved
        sys.meta_path.remove(importer.absent)
        for name in old_names:
            del vars(np)[name]


class _Importer:
    def __init__(self, path: Path, tree: ast.Module) -> None:
        self.path, self.tree, self.absent = path, tree, AbsentLibraries()
        self.modules_before, self.path_before = set(sys.modules), sys.path
        self.folder = self.top = path.absolute().parent
        # The top package holds all that a relative import can reach, with or without __init__.py.
        levels = [node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        for _ in range(max(levels, default=0) - 1):
            self.top = self.top.parent
        while _is_package(self.top) and _is_package(self.top.parent) and self.top.parent.name:
            self.top = self.top.parent
        self.folders = [self.folder, *([self.top.parent] if _is_package(self.top) else [])]
        self.package = ""

    def run(self) -> ModuleType:
        """Import, and try again for as long as a missing module can be found or stood in for."""
        while True:
            sys.path = [*map(str, self.folders), *self.path_before]
            try:
                module = self._attempt()
            except (Exception, SystemExit) as error:
                if isinstance(error, ModuleNotFoundError) and self._supply(error.name or ""):
                    self.forget()
                    continue
                absent = f" (not installed: {', '.join(self.absent.names)})" * bool(
                    self.absent.names
                )
                message = f"cannot import {self.path}: {type(error).__name__}: {error}{absent}"
                raise CannotCheckError(message) from error
            if module is None:
                raise CannotCheckError(
                    f"importing {self.path} did not finish in {TIMEOUT:g} s: if it or a file that "
                    'it imports runs a program, put that under `if __name__ == "__main__":`'
                )
            self.absent.importing = False
            return module

    def _attempt(self) -> ModuleType | None:
        package = ".".join([self._top_package(), *self.folder.relative_to(self.top).parts])
        # Not the file's own name: its neighbours must be able to import all of it.
        module = ModuleType(f"{package}.{_identifier(self.path.name)}")
        module.__file__, module.__package__ = str(self.path.absolute()), package
        sys.modules[module.__name__] = module
        # The report goes to stdout, and old code warns a lot on new libraries.
        with warnings_ignored(), contextlib.redirect_stdout(sys.stderr):
            with deep_trees():
                program = compile(self.tree, module.__file__, "exec", dont_inherit=True)
            finished = _watchdog.finishes(lambda allow: exec(program, vars(module)), TIMEOUT)
        return module if finished else None

    def _top_package(self) -> str:
        """The top folder's name, so that an error names it, unless another module has that name."""
        name = _identifier(self.top.name)
        while True:
            spec = None if name in sys.modules else importlib.util.find_spec(name)
            if spec and str(self.top) in (spec.submodule_search_locations or ()):
                return name
            if spec is None and name not in sys.modules:
                break
            name += "_"
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(self.top)]
        self.package, sys.modules[name] = name, importlib.util.module_from_spec(spec)
        return name

    def _supply(self, name: str) -> bool:
        """Make a missing module importable: from a folder of the project, or as a placeholder."""
        relative = name.replace(".", "/")
        for folder in self._project_folders(name.partition(".")[0]):
            if (folder / relative).is_dir() or (folder / f"{relative}.py").is_file():
                if folder in self.folders:
                    return False
                # From the root, `dqn` is the folder, not the file dqn/dqn.py that would hide it.
                hiding = f"{name.partition('.')[0]}.py"
                self.folders = [folder, *(x for x in self.folders if not (x / hiding).is_file())]
                return True
        if not name or "." in name or name in self.absent.names:
            return False
        self.absent.names.append(name)
        return True

    def _project_folders(self, package: str) -> Iterator[Path]:
        """The folders above the file that its program may be started from, the nearest first."""
        above = [self.folder, *self.folder.parents]
        roots = [x for x in above if x == Path.cwd() or (x / ".git").exists()][:1]
        for child, folder in itertools.pairwise(above):
            if child.name == package or (roots and folder.is_relative_to(roots[0])):
                yield folder
        yield Path.cwd()

    def forget(self) -> None:
        """Unload the project's own modules. Libraries stay, as some break if imported twice."""
        new = set(sys.modules) - self.modules_before
        ours = {self.package, *self.absent.names}
        for name in (name for name in new if "." not in name):
            spec = getattr(sys.modules[name], "__spec__", None)
            places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
            if any(Path(place).parent in (self.folder, *self.folders) for place in places):
                ours.add(name)
        for name in new:
            if name.partition(".")[0] in ours or name.endswith(f".{_identifier(self.path.name)}"):
                del sys.modules[name]


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name) or "_"
