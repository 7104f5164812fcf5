"""Prints results as Markdown tables, ready for the docs."""

from collections.abc import Sequence


def table(title: str, *headings: str) -> None:
    """Print the head of a Markdown table. Its rows follow one by one, as they are measured."""
    print(f"\n### {title}\n")
    row(headings)
    row(["---"] * len(headings))


def row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
