"""Builds a commit, or the files of this checkout, into a folder to import goreplay from."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .harness import ROOT

_BUILDS = ROOT / ".cache" / "builds"
# A change in these leaves the package as it was, so it needs no new build.
_NOT_BUILT = ("benchmarks/", "docs/", "examples/", "tests/")


class BuildError(Exception):
    """There is nothing to measure, and the message says why."""


def _output(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    except FileNotFoundError:
        raise BuildError(f"`{command[0]}` is not on PATH") from None
    if done.returncode:
        raise BuildError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def find_commit(name: str) -> str:
    """The full hash of a commit, given anything that git accepts as its name."""
    _output("git", "rev-parse", "--git-dir")
    try:
        return _output("git", "rev-parse", "--verify", "--end-of-options", name + "^{commit}")[:-1]
    except BuildError:
        raise BuildError(f"{name!r} names no commit of this repository") from None


def of_commit(commit: str) -> Path:
    """The build of a commit, given by its full hash."""

    def export(source: Path) -> None:
        archive = source.with_suffix(".tar")
        _output("git", "archive", f"--output={archive}", commit)
        _output("tar", "-xf", archive, "-C", source)

    return _built(f"commit-{commit}", export)


def of_checkout() -> Path:
    """The build of the files as they are now, committed or not, without those that git ignores."""
    names = _output("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    files = {
        name: (ROOT / name).read_bytes()
        for name in sorted(names.split("\0"))
        if not name.startswith(_NOT_BUILT) and (ROOT / name).is_file()
    }

    def export(source: Path) -> None:
        for earlier in _BUILDS.glob("checkout-*"):
            shutil.rmtree(earlier)
        for name, content in files.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_bytes(content)

    return _built(f"checkout-{hashlib.sha256(repr(files).encode()).hexdigest()[:40]}", export)


def _built(name: str, export: Callable[[Path], None]) -> Path:
    """Reuse the build of this name, or make it from the files that `export` writes."""
    # Otherwise an upgrade of Go or Python would pass for a change in goreplay.
    tools = f"{_output('go', 'env', 'GOVERSION').split()[0]}-{sys.implementation.cache_tag}"
    folder = _BUILDS / f"{name}-{tools}"
    if not folder.is_dir():
        print(f"Building into {folder.relative_to(ROOT)}", file=sys.stderr)
        _BUILDS.mkdir(parents=True, exist_ok=True)
        # The folder gets its name last, so that an interrupted build is never reused.
        with tempfile.TemporaryDirectory(dir=_BUILDS) as scratch:
            source, target = Path(scratch, "source"), Path(scratch, "target")
            source.mkdir()
            export(source)
            _output(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, source)
            target.rename(folder)
    return folder
