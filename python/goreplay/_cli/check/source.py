"""A user's file: its syntax tree, and edits to its text that leave every other byte as it is."""

import ast
import bisect
import contextlib
import io
import itertools
import sys
import tokenize
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..._base.warnings import warnings_ignored
from .notebook import Notebook

Located = ast.expr | ast.stmt | ast.keyword | ast.arg
_MOST_CODE, _MOST_NOTEBOOK = 2_000_000, 100_000_000  # bytes. A notebook is mostly its outputs.


class CannotCheckError(Exception):
    """Its message is printed, and the exit status is 2."""


class Edit(NamedTuple):
    """Replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


@contextlib.contextmanager
def deep_trees() -> Iterator[None]:
    """Python compiles text that nests three times as deep as it will convert a syntax tree."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 2500)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class Source:
    """For a notebook, `text` is its code cells, one after another."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise CannotCheckError(f"{path} {problem}: name the Python file with the replay memory")
        self.path, self.notebook = path, None
        try:
            is_notebook = path.suffix.lower() == ".ipynb"
            self._limit(path.stat().st_size, _MOST_NOTEBOOK if is_notebook else _MOST_CODE)
            self.data = path.read_bytes()
            with warnings_ignored(), deep_trees():  # warnings such as those for "\d" in a string
                if is_notebook:
                    self.notebook = Notebook(self.data)
                    self.encoding, self.text = "utf-8", self.notebook.text
                    self._limit(len(self.text), _MOST_CODE)
                    python = self.notebook.python()
                else:
                    self.encoding, _ = tokenize.detect_encoding(io.BytesIO(self.data).readline)
                    self.text = python = self.data.decode(self.encoding)
                self.tree = ast.parse(python, str(path))
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise CannotCheckError(
                f"cannot read {path}: {type(error).__name__}: {error}"
            ) from error
        # Unlike str.splitlines, this ends lines only where Python does: not at a form feed.
        self.lines = io.StringIO(python, newline="").readlines()
        self._line_starts = [0, *itertools.accumulate(map(len, self.lines))]

    def _limit(self, size: int, most: int) -> None:
        if size > most:
            what = "code" if most == _MOST_CODE else "a notebook with its outputs"
            raise CannotCheckError(
                f"{self.path} is over the limit of {most // 10**6} MB for {what}: "
                "move the replay memory to a file of its own, and check that"
            )

    def cell(self, offset: int) -> int:
        """The index of the code cell at this offset. A Python file is one cell."""
        return self.notebook.cell_at(offset) if self.notebook else 0

    def statements(self, cell: int) -> list[ast.stmt]:
        body = self.tree.body
        first, last = (
            bisect.bisect_left(body, x, key=lambda x: self.cell(self.start(x)))
            for x in (cell, cell + 1)
        )
        return body[first:last]

    def place(self, line: int) -> str:
        """Where a line of `text` is, as the user's editor counts."""
        if not self.notebook:
            return f"line {line}"
        cell = self.notebook.cells[self.cell(self.line_start(line))]
        above = bisect.bisect_left(self._line_starts, cell.start)
        return f"cell {cell.number}, line {line - above}"

    def start(self, node: Located) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Located) -> int:
        return self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        # The syntax tree counts columns in UTF-8 bytes, whatever the file's encoding is.
        text = self.lines[line - 1]
        column = column if text.isascii() else len(text.encode()[:column].decode())
        return self.line_start(line) + column

    def line_start(self, line: int) -> int:
        return self._line_starts[line - 1]

    def line_at(self, offset: int) -> int:
        return bisect.bisect(self._line_starts, offset)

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
        if self.notebook:
            cells = self.notebook.cells
            ordered = sorted(edits, key=lambda edit: edit.start)
            groups = itertools.groupby(ordered, lambda edit: cells[self.cell(edit.start)])
            return self.notebook.saved(
                {x: self.edited_text(its, x.start, x.start + len(x.text)) for x, its in groups}
            )
        if self.text.encode(self.encoding) != self.data:
            raise CannotCheckError(
                f"cannot edit {self.path}: writing it as {self.encoding} would change other lines"
            )
        return self.edited_text(edits).encode(self.encoding)

    def edited_text(self, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
        pieces, done = [], start
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            pieces += [self.text[done : edit.start], edit.text]
            done = edit.end
        return "".join([*pieces, self.text[done:end]])
