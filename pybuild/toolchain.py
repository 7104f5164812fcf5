"""Finds the programs that the build needs, and names those that are missing."""

import os
import shlex
import shutil
import sysconfig
from pathlib import Path


class BuildError(Exception):
    """The extension cannot be built; the message says why."""


def find_toolchain() -> tuple[str, str]:
    """Return the path of `go` and the command of a C compiler."""
    go = shutil.which("go")
    candidates = [os.environ["CC"]] if os.environ.get("CC", "").strip() else ["cc", "gcc", "clang"]
    compiler = next((name for name in candidates if shutil.which(shlex.split(name)[0])), None)
    missing = []
    if go is None:
        missing.append("Go 1.26 or newer: `go` is not on PATH (see https://go.dev/dl)")
    if compiler is None:
        missing.append(f"a C compiler: found no {' or '.join(candidates)} (install gcc, or set CC)")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append("Python's C headers: found no Python.h (on Debian, install python3-dev)")
    if missing or go is None or compiler is None:
        raise BuildError("building goreplay needs " + "; and ".join(missing))
    return go, compiler
