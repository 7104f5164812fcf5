"""The user's files that ran, as syntax trees."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..batches import File
from ..code import Code
from ..source import Source
from .instrumenting import span
from .jobs import Line, Site


class Files(dict[Path, File]):
    """Reads each file when it is first asked for."""

    def __init__(self) -> None:
        self._nodes: dict[Path, dict[object, ast.expr]] = {}

    def __missing__(self, path: Path) -> File:
        source = Source(path)
        return self.setdefault(path, File(source, Code(source.tree)))

    def node(self, site: Site) -> Any:
        if site.path not in self._nodes:
            nodes = reversed(self[site.path].code.nodes)
            self._nodes[site.path] = {span(x): x for x in nodes if isinstance(x, ast.expr)}
        return self._nodes[site.path][site.span]

    def calls(self, lines: Iterable[Line]) -> Iterator[tuple[Path, ast.Call]]:
        """Every call that covers one of these lines, with its file."""
        for path, line in lines:
            for call in self[path].code.calls:
                if call.lineno <= line <= (call.end_lineno or 0):
                    yield path, call
