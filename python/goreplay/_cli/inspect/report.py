"""A summary, for a terminal."""

from collections.abc import Sequence

from .summary import Summary


def render(summary: Summary) -> str:
    blocks = [summary.title, _table(summary.facts)]
    if summary.schema:
        blocks.append(_table([("Field", "Type", "Shape"), *summary.schema]))
    return "\n\n".join(blocks)


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
