"""Writes a change as a unified diff that both `patch -p1` and `git apply` accept."""

import difflib
import io
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .source import Edit, Source


class Matcher(difflib.SequenceMatcher[Any]):
    """Goes on from the nearest lines that agree. difflib's own search is cubic if lines repeat."""

    a: Sequence[Any]
    b: Sequence[Any]

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new, blocks, i, j = self.a, self.b, [], 0, 0
        while found := self._next_agreement(i, j):
            (i, j), size = found, 0
            while i + size < len(old) and j + size < len(new) and old[i + size] == new[j + size]:
                size += 1
            blocks.append(difflib.Match(i, j, size))
            i, j = i + size, j + size
        return [*blocks, difflib.Match(len(old), len(new), 0)]

    def _next_agreement(self, i: int, j: int) -> tuple[int, int] | None:
        in_old, in_new = dict[Any, int](), dict[Any, int]()
        for ahead in range(max(len(self.a) - i, len(self.b) - j)):
            old, new = self.a[i + ahead : i + ahead + 1], self.b[j + ahead : j + ahead + 1]
            for seen, lines, at in ((in_old, old, i), (in_new, new, j)):
                seen.update({x: at + ahead for x in lines if x not in seen})
            if pairs := [
                (in_old[x], in_new[x]) for x in (*old, *new) if x in in_old and x in in_new
            ]:
                return min(pairs, key=sum)
        return None


def of(edits: Mapping[Source, list[Edit]]) -> tuple[bytes, Path]:
    """The patch, and the folder to apply it in."""
    folder = folder_to_apply_in([source.path for source in edits])
    patches = (unified(x.path, folder, x.data, x.edited(edits[x])) for x in edits)
    return b"".join(patches), folder


def show(edits: Mapping[Source, list[Edit]]) -> None:
    text, folder = of(edits)
    if folder != Path.cwd():
        print(f"goreplay check: apply this patch in {folder}", file=sys.stderr)
    # As bytes, since the patch must have the file's own encoding and line endings.
    sys.stdout.flush()
    sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()


def folder_to_apply_in(paths: Sequence[Path]) -> Path:
    """The current folder if it holds the files, as neither tool accepts a path with `..` in it."""
    common = Path(os.path.commonpath([path.resolve().parent for path in paths]))
    if common.is_relative_to(Path.cwd()):
        return Path.cwd()
    return next((x for x in (common, *common.parents) if (x / ".git").exists()), common)


def unified(path: Path, folder: Path, before: bytes, after: bytes) -> bytes:
    if before == after:
        return b""
    # Both tools refuse to patch through a symbolic link, so name the file that it points to.
    name = os.fsencode(path.resolve().relative_to(folder).as_posix())
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    lines = [b"--- %s\n" % _quoted(b"a/" + name), b"+++ %s\n" % _quoted(b"b/" + name)]
    for hunk in Matcher(None, old, new).get_grouped_opcodes():
        (_, start, _, new_start, _), (_, _, end, _, new_end) = hunk[0], hunk[-1]
        ranges = start + 1, end - start, new_start + 1, new_end - new_start
        lines.append(b"@@ -%d,%d +%d,%d @@\n" % ranges)
        for kind, start, end, new_start, new_end in hunk:
            lines += [(b" " if kind == "equal" else b"-") + line for line in old[start:end]]
            lines += [b"+" + line for line in new[new_start:new_end] if kind != "equal"]
    no_newline = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + no_newline for line in lines)


def _quoted(name: bytes) -> bytes:
    """A file name as git writes it: a tab shows where a name with spaces ends."""
    special = bytes(range(32)) + b'"\\'
    if any(byte in special for byte in name):
        escaped = (b"\\%03o" % byte if byte in special else bytes([byte]) for byte in name)
        return b'"' + b"".join(escaped) + b'"'
    return name + b"\t" if b" " in name else name
