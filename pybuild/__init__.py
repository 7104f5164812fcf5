"""Builds the Go extension: runs gopy, patches what it wrote, and links the result."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from . import notices, patches
from .errors import BuildError
from .toolchain import require_headers, toolchain_variables

__all__ = ["MACROS", "STABLE_ABI", "BuildError", "build_go_extension", "set_up"]

ROOT = Path(__file__).resolve().parent.parent
# One wheel serves Python 3.11 and later. 3.10 gets its own, since its stable ABI has no buffers.
STABLE_ABI = sys.version_info >= (3, 11)
MACROS = {"Py_LIMITED_API": "0x030B0000"} if STABLE_ABI else {}


def set_up() -> None:
    """Put Go and a C compiler into this process's environment, fetching what is missing."""
    require_headers()
    os.environ.update(toolchain_variables())


def build_go_extension(target: Path) -> str:
    """Write the Go extension to `target`, and return its licence notices. `set_up` comes first."""
    # gopy's package has to lie inside the Go module to import the engine. Its name starts with "_"
    # so that Go's ./... skips it.
    with tempfile.TemporaryDirectory(prefix="_gopy", dir=ROOT / "goreplay") as folder:
        package = Path(folder)
        tools = package / "bin"
        env = {
            **os.environ,
            "PATH": os.pathsep.join([str(tools), *os.get_exec_path()]),
            "CGO_ENABLED": "1",
            "GOWORK": "off",
            "GOFLAGS": f"{os.environ.get('GOFLAGS', '')} -buildvcs=false".strip(),
        }

        def run(*command: object, cwd: Path = ROOT) -> str:
            words = [str(word) for word in command]
            done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)
            if done.returncode:
                raise BuildError(f"`{' '.join(words)}` failed:\n{done.stdout}{done.stderr}")
            return done.stdout

        run("go", "build", "-o", f"{tools}{os.sep}", "tool")
        options = ["-no-make", "-name=go", f"-vm={sys.executable}", f"-output={package}"]
        run(tools / "gopy", "gen", *options, "./goreplay")

        _rewrite(package / "go.go", patches.patch_wrappers)
        _rewrite(package / "build.py", patches.patch_function_list)
        run(tools / "goimports", "-w", package / "go.go")
        run(sys.executable, "build.py", cwd=package)
        _rewrite(package / "go.c", patches.patch_module)

        # Flags of our own in place of Python's: no -Ofast, which would change the floating-point
        # mode of the whole process, and no libpython, which the interpreter already provides.
        include = sysconfig.get_path("include")
        defines = " ".join(f"-D{name}={value}" for name, value in MACROS.items())
        env["CGO_CFLAGS"] = f"-O2 -std=gnu17 {defines} '-I{include}'"
        env["CGO_LDFLAGS"], link_flags = _link_flags(package)
        built = package / "_go.so"
        options = ["-buildmode=c-shared", "-trimpath", f"-ldflags=-s -extldflags '{link_flags}'"]
        run("go", "build", *options, "-o", built, ".", cwd=package)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # a running program may have the old file mapped
        shutil.copy(built, target)

        listing = run("go", "list", "-deps", "-f", notices.LISTING, ".", cwd=package)
        version, go_root = run("go", "env", "GOVERSION", "GOROOT").splitlines()
        return notices.collect(listing, version, Path(go_root))


def _rewrite(path: Path, patch: patches.Patch) -> None:
    path.write_text(patch(path.read_text(encoding="utf-8")), encoding="utf-8")


def _link_flags(package: Path) -> tuple[str, str]:
    """The flags that leave Python's symbols undefined, and the one that exports only PyInit.

    If Go's symbols were exported, the copy that a forked child loads could bind to its parent's.
    """
    if sys.platform == "darwin":
        return "-Wl,-undefined,dynamic_lookup", "-Wl,-exported_symbol,_PyInit__go"
    exports = package / "exports.map"
    exports.write_text("{ global: PyInit__go; local: *; };\n")
    # An ELF library may leave symbols undefined by default, and Zig refuses the flag for that.
    return "", f'"-Wl,--version-script={exports}"'
