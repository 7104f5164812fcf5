"""Finds Go and a C compiler, and stands in for each that the machine lacks."""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from .errors import BuildError
from .fetching import fetched_go

ZIG = "ziglang==0.17.1"
GLIBC = "2.17"  # the oldest for which NumPy 1.26 has a wheel
_OLDEST_GO = (1, 26)  # as in go.mod


def missing_requirements() -> list[str]:
    """What pip must install before the build, beyond what every build needs."""
    return [ZIG] if sys.platform == "linux" and _own_compiler() is None else []


def require_headers() -> None:
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        version = sysconfig.get_python_version()
        raise BuildError(
            "building goreplay needs Python's C headers, and found no Python.h. On Debian or "
            f"Ubuntu, install python3-dev (or python{version}-dev), and on Fedora python3-devel"
        )


def toolchain_variables() -> dict[str, str]:
    """The environment variables under which `go` is new enough, and `CC` is a C compiler."""
    compiler = _own_compiler()
    if compiler and not shutil.which(shlex.split(compiler)[0]):
        raise BuildError(f"CC is `{compiler}`, which was not found: correct it, or unset it")
    variables = {"CC": compiler} if compiler else zig_variables()
    if not _own_go_will_do():
        go = fetched_go()
        # GOROOT may have been set for the old Go.
        variables["GOROOT"] = str(go.parents[1])
        variables["PATH"] = os.pathsep.join([str(go.parent), *os.get_exec_path()])
    return variables


def zig_variables() -> dict[str, str]:
    """The variables that make Zig the C compiler, for any processor of this kind and any glibc."""
    package = importlib.util.find_spec("ziglang")
    if sys.platform != "linux" or package is None or package.origin is None:
        raise BuildError(
            "building goreplay needs a C compiler, and found no cc, gcc or clang. Install one, "
            f"set CC, or on Linux run `pip install {ZIG}`"
        )
    zig, target = Path(package.origin).with_name("zig"), f"{platform.machine()}-linux-gnu.{GLIBC}"
    compiler = shlex.join([str(zig), "cc", "-target", target])
    # Debian's pyconfig.h includes another from there, where Zig would not look.
    beside_headers = f"-idirafter {shlex.quote(str(Path(sysconfig.get_path('include')).parent))}"
    # These replace the flags of this Python and this shell, which were meant for another compiler.
    # They may also name local folders, or tune the code for this processor.
    return {
        "CC": compiler,
        "CFLAGS": "-O2",
        "CPPFLAGS": beside_headers,
        "CGO_CPPFLAGS": beside_headers,
        "LDSHARED": f"{compiler} -shared -s",
        "LDFLAGS": "",
    }


def _own_compiler() -> str | None:
    chosen = os.environ.get("CC", "").strip()
    return chosen or next(filter(shutil.which, ["cc", "gcc", "clang"]), None)


def _own_go_will_do() -> bool:
    # Left to itself, an older Go would try to download another, or fail on go.mod.
    env = {**os.environ, "GOTOOLCHAIN": "local"}
    try:
        said = subprocess.run(["go", "version"], env=env, capture_output=True, text=True).stdout
    except OSError:
        return False
    version = re.search(r"go(\d+)\.(\d+)", said)
    return version is not None and tuple(map(int, version.groups())) >= _OLDEST_GO
