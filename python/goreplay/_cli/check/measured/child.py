"""Runs the user's program with its probes, in the process that `launching` started for it."""

import ast
import importlib.machinery
import os
import pickle
import random
import re
import runpy
import sys
import sysconfig
import threading
import time
import traceback
import types
from collections import defaultdict
from functools import cache, wraps
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ...._native import free_memory, system
from . import arrays, probes, weighing
from .guarding import Guard
from .instrumenting import instrumented
from .jobs import Job, Line
from .launching import Program

_LIBRARIES = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[3]]


def main() -> NoReturn:
    folder = Path(sys.argv[1])
    _Run(folder, *pickle.loads((folder / "job").read_bytes())).run()


class _Run:
    def __init__(self, folder: Path, job: Job, program: Program, copy: Path) -> None:
        self.folder, self.job, self.copy, self.project = folder, job, copy, program.project
        # A program often finds its own folder from these, and writes there.
        self.command = [self._in_copy(x) for x in program.command]
        sys.path[:] = [x if _has_libraries(Path(x)) else self._in_copy(x) for x in sys.path]
        self.guard = Guard(folder, program.project, program.since)
        self.files: dict[str, Path] = {}  # the user's own, by the name that their code has
        self.exit, self.stopping = os._exit, threading.Event()

    def _in_copy(self, word: str) -> str:
        inside = re.compile(rf"(^|=){re.escape(str(self.project))}(?=$|[/\\])")
        return inside.sub(lambda found: f"{found[1]}{self.copy}", word)

    def run(self) -> NoReturn:
        probes.process = os.getpid()
        self._hook_imports()
        _seed()
        os._exit = self._end
        threading.Thread(target=self._watch, name="goreplay", daemon=True).start()
        try:
            self._execute()
        except SystemExit as error:
            self._end(error.code)
        except BaseException as error:
            traceback.print_exc()
            self._end(self._described(error))
        for thread in threading.enumerate():  # as Python would before it exits
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()
        self._end(0)

    def _execute(self) -> None:
        if self.command[0] == "-m":
            sys.argv[:], sys.path[0] = self.command[1:], os.getcwd()
            runpy.run_module(self.command[1], run_name="__main__", alter_sys=True)
            return
        path = os.path.abspath(self.command[0])
        sys.argv[:], sys.path[0] = self.command, os.path.dirname(os.path.realpath(path))
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        module.__file__ = path
        code = importlib.machinery.SourceFileLoader("__main__", path).get_code("__main__")
        exec(code or "", vars(module))

    def _described(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        own = (x for x in frames if x.filename in self.files)
        # After an edit, the user's file has other line numbers.
        places = [
            f" at `{x.line}` in {self.files[x.filename].name}"
            + f", line {x.lineno}" * (not self.job.edited)
            for x in own
        ]
        return f"{type(error).__name__}{''.join(places[-1:])}: {error}"

    def _hook_imports(self) -> None:
        loader: Any = importlib.machinery.SourceFileLoader
        get_code, exec_module = loader.get_code, loader.exec_module

        def instrumenting(loading: Any, name: str) -> Any:
            path = Path(loading.path).resolve()
            if path.is_relative_to(self.copy):
                path = self.project / path.relative_to(self.copy)
            if any(map(_has_libraries, path.parents)):
                return get_code(loading, name)
            file = str(self.job.edited.get(path, loading.path))
            self.files[file], text = path, Path(file).read_bytes()
            try:
                tree = instrumented(ast.parse(text, file), path, self.job)
                return compile(tree, file, "exec", dont_inherit=True)
            except RecursionError:  # Python compiles text that nests deeper than a tree may
                return compile(text, file, "exec", dont_inherit=True)

        def executing(loading: Any, module: types.ModuleType) -> None:
            exec_module(loading, module)
            if module.__name__ == "torch":
                _prepare(module, self.guard)

        loader.get_code, loader.exec_module = instrumenting, executing
        if "torch" in sys.modules:
            _prepare(sys.modules["torch"], self.guard)

    def _end(self, status: object) -> NoReturn:
        if os.getpid() != probes.process:  # a forked worker
            self.exit(status if isinstance(status, int) else int(status is not None))
        probes.result.ended = True
        if status:
            is_number = isinstance(status, int)
            probes.result.error = f"exit status {status}" if is_number else str(status)
        self.stopping.set()
        while True:
            time.sleep(1)

    def _watch(self) -> NoReturn:
        job, parent, room = self.job, os.getppid(), free_memory.available()[0]
        while not self.stopping.wait(0.05):
            now = time.perf_counter()
            ran, trained = now - probes.started, now - (probes.training_since or now)
            if os.getppid() != parent:
                system.end_process_tree(os.getpid(), str(self.folder))
            is_done = ran > job.seconds or (trained > job.training and ran > job.least)
            # The trials need room too, and so does a verified run that gets as far.
            if is_done or free_memory.available()[0] < room * 0.6:
                break
        try:
            self._report()
        except BaseException:
            traceback.print_exc()
        sys.stderr.flush()
        system.end_process_tree(os.getpid(), str(self.folder))  # while its children can be traced
        self.exit(0)

    def _report(self) -> None:
        result = probes.result
        probes.freeze()
        result.seconds, error, ended = (
            time.perf_counter() - probes.started,
            result.error,
            result.ended,
        )
        time.sleep(0 if ended else 0.05)  # for the program to reach a probe
        if self.job.searching:
            result.ran = {probes.sites[x].line for x in list(probes.ran)}
            callers = defaultdict[Line, set[Line]](set)
            for site, file, line in list(probes.callers):
                if file in self.files:
                    callers[probes.sites[site].line].add((self.files[file], line))
            result.callers, result.memories = dict(callers), weighing.memories(ended)
        made = (x for origin in list(probes.origins.values()) for x in origin.made)
        if containers := [x.value for x in made if x.kind == "zeros"]:
            result.share_kept = arrays.share_kept(containers)
        # An error since then comes from being stopped.
        result.error, result.ended, result.digests = error, ended, dict(result.digests)
        (self.folder / "result").write_bytes(pickle.dumps(result))


@cache
def _has_libraries(folder: Path) -> bool:
    is_installed = folder.name.endswith("-packages") or any(folder.glob("*.dist-info"))
    return is_installed or folder in _LIBRARIES


def _seed() -> None:
    """Make a program that sets no seed repeat itself, so that two runs can be compared."""
    random.seed(0)
    np.random.seed(0)
    # This is where NumPy's generators, and so Gymnasium's, get a seed if they are given none.
    np.random.bit_generator.randbits = random.Random(0).getrandbits  # type: ignore[attr-defined]


def _prepare(torch: Any, guard: Guard) -> None:
    torch.default_generator.manual_seed(0)
    backward, save = torch.Tensor.backward, torch.save

    @wraps(backward)
    def showing(loss: Any, *arguments: Any, **options: Any) -> Any:
        probes.training()
        probes.show("losses", loss)
        return backward(loss, *arguments, **options)

    @wraps(save)
    def guarded(obj: Any, f: Any, *arguments: Any, **options: Any) -> Any:
        guard.before_writing(f, os.O_WRONLY | os.O_TRUNC)  # torch opens it outside Python
        return save(obj, f, *arguments, **options)

    torch.Tensor.backward, torch.save = showing, guarded
