"""The README's chart: a training step's time and a stored step's size, in each set-up."""

from pathlib import Path
from statistics import median, quantiles
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from .harness import Result
from .libraries import library_of

# The background is transparent, so these colours must show on both light and dark pages.
_INK, _OURS, _THEIRS = "#78818c", "#1a9bc7", "#a3abb5"
_STYLE = {
    "font.size": 10,
    "text.color": _INK,
    "ytick.labelcolor": _INK,
    "axes.edgecolor": _INK,
    "svg.hashsalt": "goreplay",
}
_PANELS = {"step 32": "µs at B=32", "step 256": "µs at B=256", "bytes": "bytes a step"}


def _panel(axes: Any, results: dict[str, Result], cell: str) -> None:
    longest = 0.0
    for row, (setup, result) in enumerate(results.items()):
        ours = library_of(setup) == "goreplay"
        value = end = result.facts[cell] if cell == "bytes" else median(result.default[cell])
        axes.barh(row, value, 0.68, color=_OURS if ours else _THEIRS)
        if cell != "bytes":
            low, _, end = quantiles(result.default[cell], method="inclusive")
            axes.hlines(row, low, end, _INK, linewidth=1.2)
        style = {"color": _OURS, "weight": "bold"} if ours else {}
        axes.annotate(
            f"{value:,.0f}", (end, row), (4, 0), textcoords="offset points", va="center", **style
        )
        longest = max(longest, end)
    axes.set(xlim=(0, 1.35 * longest), ylim=(len(results) - 0.4, -0.6), xticks=[], yticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(length=0)


def draw(training: dict[str, dict[str, Result]], path: Path) -> None:
    """`training` has the results by kind of data and by set-up."""
    shown = {
        data: {setup: x for setup, x in results.items() if "step 32" in x.default}
        for data, results in training.items()
    }
    heights = [len(results) for results in shown.values()]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 1.3 + 0.27 * sum(heights)), layout="constrained")
        grid = figure.subplots(len(shown), len(_PANELS), height_ratios=heights, squeeze=False)
        for row, (data, results) in zip(grid, shown.items(), strict=True):
            for axes, (cell, title) in zip(row, _PANELS.items(), strict=True):
                _panel(axes, results, cell)
                axes.set_title(f"{data}: {title}", loc="left", size=10, weight="bold")
            row[0].set_yticks(range(len(results)), list(results))
        note = "Times are for 4 adds, a prioritized sample and an update. Shorter is better."
        figure.supxlabel(f"{note} Lines span the quartiles.", size=9)
        figure.savefig(path, transparent=True, metadata={"Date": None})
