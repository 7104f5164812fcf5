"""Keeps a run from changing the user's files, where a link or an absolute path leads to them."""

import os
import sys
from pathlib import Path
from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR
# The audit events that destroy a file, and which of their arguments name one.
_DESTROYING = {"os.remove": [0], "os.rename": [0, 1], "os.truncate": [0], "shutil.rmtree": [0]}


class Guard:
    def __init__(self, temporary: Path, project: Path, since: float) -> None:
        self.temporary, self.project, self.since = temporary, project, since
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITES:
            self.before_writing(arguments[0], arguments[2])
        for at in _DESTROYING.get(event, ()):
            # These act on a link itself, and not on what it leads to.
            if isinstance(arguments[at], str | os.PathLike):
                path = Path(arguments[at])
                self._require_own(path.parent.resolve() / path.name)

    def before_writing(self, name: Any, flags: int) -> None:
        if not isinstance(name, str | os.PathLike):
            return
        path = Path(name)
        is_our_link = path.is_symlink() and path.parent.resolve().is_relative_to(self.temporary)
        if is_our_link and flags & os.O_TRUNC and not path.is_dir():
            path.unlink()  # so that the program makes a new file in the copy
        elif not flags & os.O_APPEND or path.resolve().is_relative_to(self.project):
            self._require_own(path.resolve())

    def _require_own(self, path: Path) -> None:
        # Libraries keep their caches and locks in hidden folders and empty files.
        is_hidden = any(x.startswith(".") for x in path.parts) and not path.is_relative_to(
            self.project
        )
        if path.is_relative_to(self.temporary) or is_hidden or not path.exists():
            return
        if (
            (path.is_file() or path.is_dir())
            and (x := path.stat()).st_size
            and x.st_ctime < self.since
        ):
            raise PermissionError(
                f"goreplay check does not let a run change {path}. "
                "Give the program a relative path in the project, or a new one"
            )
