"""Starts each run in a fresh copy of the project, and leaves no process behind."""

import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...._native import system
from ..source import CannotCheckError
from .jobs import Job, Result

_MOST_BYTES, _MOST_FILES = 10**9, 20_000
_WEIGHING = 120  # seconds that a run may take to report
_NOT_COPIED = {".git", "node_modules", "site-packages"}
_START = "from goreplay._cli.check.measured import child; child.main()"


class Program:
    def __init__(self, command: list[str]) -> None:
        self.command, self.folder = command, Path.cwd().resolve()
        above = (self.folder, *self.folder.parents)
        homes = (x for x in above if (x / ".git").exists() and x != Path.home())
        self.project, self.since = next(homes, self.folder), time.time()

    def run(self, job: Job, edited: Mapping[Path, bytes]) -> Result:
        with tempfile.TemporaryDirectory(prefix="goreplay-", ignore_cleanup_errors=True) as name:
            folder = Path(name).resolve()
            copy = _copy(self.project, folder / "copy")
            files = {x: folder / f"edited{at}" / x.name for at, x in enumerate(edited)}
            for path, file in files.items():
                file.parent.mkdir()
                file.write_bytes(edited[path])
            message = replace(job, edited=files), self, copy
            (folder / "job").write_bytes(pickle.dumps(message))
            status = _wait(job, folder, copy / self.folder.relative_to(self.project))
            if (folder / "result").exists():
                result: Result = pickle.loads((folder / "result").read_bytes())
                if result.error.startswith("exit status"):
                    result.error += f". {_last_output(folder)}"
                return result
            if status is None:
                raise CannotCheckError(f"the program did not stop. {_last_output(folder)}")
            return Result(error=f"exit status {status}. {_last_output(folder)}", ended=True)


def _wait(job: Job, folder: Path, directory: Path) -> int | None:
    variables = {
        "GOREPLAY_VERIFY": str(int(job.verify)),
        system.PROCESS_TREE: str(folder),
        "PWD": str(directory),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),
        "TORCHDYNAMO_DISABLE": "1",  # it would spend the whole run compiling the probes
        "WANDB_MODE": "disabled",  # these runs are no experiments
    }
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", _START, str(folder)],
            cwd=directory,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return process.wait(job.seconds + _WEIGHING)
    except subprocess.TimeoutExpired:
        return None
    finally:
        system.end_process_tree(process.pid, str(folder))
        process.wait()


def _last_output(folder: Path) -> str:
    with (folder / "output").open("rb") as output:
        output.seek(max(0, output.seek(0, os.SEEK_END) - 2000))
        lines = output.read().decode(errors="replace").splitlines()[-8:]
    return "\n    ".join(["Its output ends with:", *lines]) if lines else "It printed nothing"


def _copy(root: Path, top: Path) -> Path:
    """Copy the project, so that its logs and checkpoints land elsewhere. Return the copy's root."""
    # Links to all that lies around it keep a path such as ../data working.
    copy = top.joinpath(*root.parts[1:])
    copy.mkdir(parents=True)
    for real, mirror in zip(root.parents, copy.parents, strict=False):
        with contextlib.suppress(OSError):
            for entry in real.iterdir():
                _link(entry, mirror / entry.name)
    folders, files = [root], list[tuple[int, Path]]()
    for folder in folders:
        with contextlib.suppress(OSError):
            for entry in sorted(folder.iterdir()):
                target = copy / entry.relative_to(root)
                if entry.is_symlink():
                    real = entry.resolve()
                    _link(
                        copy / real.relative_to(root) if real.is_relative_to(root) else real, target
                    )
                elif entry.is_file():
                    files.append((entry.stat().st_size, entry))
                elif entry.is_dir() and len(files) < _MOST_FILES and _is_copied(entry, top):
                    target.mkdir()
                    folders.append(entry)
                else:
                    _link(entry, target)
    room = _MOST_BYTES
    for size, file in sorted(files):
        room -= size
        with contextlib.suppress(OSError):  # one that cannot be read
            (shutil.copy2 if room > 0 else _link)(file, copy / file.relative_to(root))
    return copy


def _is_copied(folder: Path, top: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (is_environment or folder.name in _NOT_COPIED or folder == top.parent)


def _link(real: Path, link: Path) -> None:
    with contextlib.suppress(OSError):  # it is there already, or Windows allows no links
        link.symlink_to(real, real.is_dir())
