"""Reads the code of a Jupyter notebook, and writes edited cells back into its JSON."""

import ast
import bisect
import json
import re
from dataclasses import dataclass

# The cell magics whose cell is Python. In any other, it is shell, HTML or the like.
_PYTHON_CELL = re.compile(r"%%(time|timeit|capture|prun)\b|%%(writefile|file)\b.*\.py\b")
# IPython's own lines: `%magic`, `!command`, `x = !command` and `name?`.
_MAGIC = re.compile(
    r"[ \t]*(?:[\w., \t]+=[ \t]*(?=[%!]))?(?P<magic>[%!?](?:\\\n|.)*|[\w.*]+\?\??[ \t]*$)", re.M
)
# Enough of Python's tokens to tell where a statement starts: `%` may also start a line within one.
_TOKEN = re.compile(
    r"""(?s:("{3}|'{3})(?:\\.|[^\\])*?(?:\1|\\?\Z))|(["'])(?:\\\n|\\.|[^\\\n])*?(?:\2|$)"""
    r"|\#.*|\\\n|[][(){}\n]",
    re.M,
)


@dataclass(eq=False)
class Cell:
    number: int  # from 1, and counting the cells of text too
    saved: str | list[str]  # as the JSON has it
    text: str  # ends with a newline
    start: int  # in the notebook's `text`


class Notebook:
    def __init__(self, data: bytes) -> None:
        self._json, self.cells, start = data.decode(), list[Cell](), 0
        self.unread = list[tuple[int, str]]()  # the number of a cell, and its syntax error
        try:
            for number, cell in enumerate(json.loads(data)["cells"], 1):
                if cell["cell_type"] == "code":
                    text = re.sub(r"\r\n?", "\n", "".join(cell["source"])) + "\n"
                    # IPython takes the first line's indentation off every line.
                    indent = re.split(r"[^ \t]", text.lstrip("\n"), maxsplit=1)[0]
                    text = re.sub(f"(?m)^{indent}", "", text)
                    self.cells.append(Cell(number, cell["source"], text, start))
                    start += len(text)
        except (KeyError, TypeError) as error:
            raise ValueError("it is not a notebook of format 4: save it with Jupyter") from error
        self.text = "".join(cell.text for cell in self.cells)

    def cell_at(self, offset: int) -> int:
        return bisect.bisect_right(self.cells, offset, key=lambda cell: cell.start) - 1

    def python(self) -> str:
        """`text` with all that is not Python blanked out, so that the rest keeps its place."""
        pieces = []
        for cell in self.cells:
            opening = cell.text.lstrip()
            foreign = opening.startswith("%%") and not _PYTHON_CELL.match(opening)
            text = _blank(cell.text) if foreign else _without_magics(cell.text)
            try:
                ast.parse(text)
            except (SyntaxError, ValueError) as error:
                self.unread.append((cell.number, str(error).replace("<unknown>, ", "")))
                text = _blank(text)
            pieces.append(text)
        return "".join(pieces)

    def saved(self, edited: dict[Cell, str]) -> bytes:
        """The file with these cells' new texts, laid out as their old ones were."""
        pieces, done, cells = [], 0, self.cells[::-1]
        for key in re.finditer(r'(?<!\\)"source"\s*:\s*', self._json):
            value, end = json.JSONDecoder().raw_decode(self._json, key.end())
            if cells and value == cells[-1].saved and (cell := cells.pop()) in edited:
                old, text = self._json[key.end() : end], edited[cell][:-1]
                lines = [text] if isinstance(value, str) else re.findall(r".*\n|.+", text)
                opening, closing = old[: old.index('"')], old[old.rindex('"') + 1 :]
                strings = (json.dumps(line, ensure_ascii=old.isascii()) for line in lines)
                new = opening + f",{opening[1:] or ' '}".join(strings) + closing
                pieces += [self._json[done : key.end()], new]
                done = end
        return "".join([*pieces, self._json[done:]]).encode()


def _without_magics(text: str) -> str:
    pieces, at, depth, line_start = [], 0, 0, True
    while at < len(text):
        if line_start and (magic := _MAGIC.match(text, at)):
            # A statement must stay, as the magic may be all that an `if` holds.
            pieces += [text[at : magic.start("magic")], "0", _blank(magic["magic"][1:])]
            at = magic.end()
        token = _TOKEN.search(text, at)
        assert token  # the text ends with a newline
        depth += (token[0] in "([{") - (token[0] in ")]}")
        line_start = token[0] == "\n" and depth <= 0
        pieces.append(text[at : token.end()])
        at = token.end()
    return "".join(pieces)


def _blank(text: str) -> str:
    return re.sub(".", " ", text)
