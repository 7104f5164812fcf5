"""Writes a change as a unified diff that both `patch -p1` and `git apply` accept."""

import difflib
import io
import os
from collections.abc import Sequence
from pathlib import Path


def folder_to_apply_in(paths: Sequence[Path]) -> Path:
    """The current folder if it holds the files, as neither tool accepts a path with `..` in it."""
    common = Path(os.path.commonpath([path.resolve().parent for path in paths]))
    if common.is_relative_to(Path.cwd()):
        return Path.cwd()
    return next((x for x in (common, *common.parents) if (x / ".git").exists()), common)


def unified(path: Path, folder: Path, before: bytes, after: bytes) -> bytes:
    # Both tools refuse to patch through a symbolic link, so name the file that it points to.
    name = os.fsencode(path.resolve().relative_to(folder).as_posix())
    lines = difflib.diff_bytes(
        difflib.unified_diff,
        io.BytesIO(before).readlines(),
        io.BytesIO(after).readlines(),
        _quoted(b"a/" + name),
        _quoted(b"b/" + name),
    )
    no_newline = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + no_newline for line in lines)


def _quoted(name: bytes) -> bytes:
    """A file name as git writes it: a tab shows where a name with spaces ends."""
    special = bytes(range(32)) + b'"\\'
    if any(byte in special for byte in name):
        escaped = (b"\\%03o" % byte if byte in special else bytes([byte]) for byte in name)
        return b'"' + b"".join(escaped) + b'"'
    return name + b"\t" if b" " in name else name
