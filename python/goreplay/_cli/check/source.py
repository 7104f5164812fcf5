"""A user's file: its syntax tree, and edits to its text that leave every other byte as it is."""

import ast
import bisect
import io
import itertools
import tokenize
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..._base.warnings import warnings_ignored

Located = ast.expr | ast.stmt | ast.keyword


class CannotCheckError(Exception):
    """Its message is printed, and the exit status is 2."""


class Edit(NamedTuple):
    """Replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


class Source:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise CannotCheckError(f"{path} {problem}: name the Python file with the replay memory")
        self.path = path
        try:
            self.data = path.read_bytes()
            self.encoding, _ = tokenize.detect_encoding(io.BytesIO(self.data).readline)
            self.text = self.data.decode(self.encoding)
            with warnings_ignored():  # such as those for "\d" in a string
                self.tree = ast.parse(self.text, str(path))
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            raise CannotCheckError(
                f"cannot read {path}: {type(error).__name__}: {error}"
            ) from error
        # Unlike str.splitlines, this ends lines only where Python does: not at a form feed.
        self.lines = io.StringIO(self.text, newline="").readlines()
        self._line_starts = [0, *itertools.accumulate(map(len, self.lines))]

    def start(self, node: Located) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Located) -> int:
        return self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        # The syntax tree counts columns in UTF-8 bytes, whatever the file's encoding is.
        return self.line_start(line) + len(self.lines[line - 1].encode()[:column].decode())

    def line_start(self, line: int) -> int:
        return self._line_starts[line - 1]

    def newline(self, line: int) -> str:
        """How that line ends, so that a line added next to it can end in the same way."""
        for text in (self.lines[line - 1], self.lines[0]):
            if ending := text[len(text.rstrip("\r\n")) :]:
                return ending
        return "\n"

    def segment(self, node: Located) -> str:
        return self.text[self.start(node) : self.end(node)]

    def replace(self, node: Located, text: str) -> Edit:
        return Edit(self.start(node), self.end(node), text)

    def wrap(self, node: Located, before: str, after: str) -> list[Edit]:
        start, end = self.start(node), self.end(node)
        return [Edit(start, start, before), Edit(end, end, after)]

    def token_before(self, offset: int) -> tuple[int, int]:
        """The start and end of the last token that ends by `offset`, comments aside."""
        return self._tokens[bisect.bisect_right(self._tokens, offset, key=lambda x: x[1]) - 1]

    @cached_property
    def _tokens(self) -> list[tuple[int, int]]:
        lines = (line.rstrip("\r\n") + "\n" for line in self.lines)
        return [
            (self.line_start(x.start[0]) + x.start[1], self.line_start(x.end[0]) + x.end[1])
            for x in tokenize.generate_tokens(lambda: next(lines, ""))
            if x.string.strip() and x.type != tokenize.COMMENT
        ]

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file after these edits. Insertions at one place keep the order they are given in."""
        if self.text.encode(self.encoding) != self.data:
            raise CannotCheckError(
                f"cannot edit {self.path}: writing it as {self.encoding} would change other lines"
            )
        pieces, done = [], 0
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            pieces += [self.text[done : edit.start], edit.text]
            done = edit.end
        return "".join([*pieces, self.text[done:]]).encode(self.encoding)
