"""The facts about a checkpoint that the report and the page both show."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.sizes import size_text
from ..._base.types import Array
from ..._steps import mistakes
from . import episodes
from .contents import BUFFER, Contents
from .text import number, printable

_MOST_COMPONENTS = 6


@dataclass
class Summary:
    """What to show. Every string has been through `printable`, so it is safe for a terminal."""

    title: str
    schema: list[tuple[str, str, str]]  # name, dtype and shape
    priorities: Array | None
    facts: list[tuple[str, str]] = field(default_factory=list)
    returns: dict[str, Array] = field(default_factory=dict)  # of whole episodes, by their label

    def note(self, label: str, text: str) -> None:
        self.facts.append((label, printable(text)))

    def note_settings(self, settings: dict[str, Any]) -> None:
        shown = [
            f"{name!s:.40}={value!s:.120}"
            for name, value in settings.items()
            if value is not None and value is not False
        ]
        if shown:
            self.note("Settings", ", ".join(shown))


def summarize(path: Path, contents: Contents) -> Summary:
    schema = [(printable(x.name), printable(x.type_name), x.shape_text) for x in contents.fields]
    summary = Summary(printable(str(path)), schema, contents.priorities())
    summary.note("File", f"{size_text(contents.file_bytes)}, every checksum verified")
    summary.note("Class", contents.saver)
    summary.note_settings(contents.settings)
    size = contents.size
    summary.note("Steps", f"{size:,} of {contents.capacity:,}, and {contents.added:,} ever added")
    for label, count in [("Removed", contents.state.removed), ("Spent", contents.state.spent)]:
        if count:
            summary.note(label, f"{count:,} steps")
    if size:
        _note_bytes(summary, contents)
        with np.errstate(all="ignore"):  # rewards can be any float
            _note_episodes(summary, contents)
        note_priorities(summary)
    return summary


def _note_bytes(summary: Summary, contents: Contents) -> None:
    unshared = sum(x.dtype.itemsize * int(np.prod(x.shape)) for x in contents.fields)
    state, size = contents.state, contents.size
    varies = any(x.varying for x in contents.fields)
    summary.note(
        "Bytes a step",
        f"{contents.file_bytes / size:,.0f} in the file, {state.bytes / size:,.0f} loaded"
        + ("" if varies else f", {unshared:,} as plain arrays"),
    )
    if state.frames:
        summary.note("Frames", f"{state.frames:,}")


def _note_episodes(summary: Summary, contents: Contents) -> None:
    found, rewards = episodes.find(contents), episodes.rewards(contents)
    endings = ", ".join(f"{count:,} {name}" for name, count in found.endings.items() if count)
    caveat = "" if contents.saver == BUFFER else ", if steps came in order"
    summary.note(
        "Episodes", f"{len(found.whole):,} ({endings}), {found.whole.sum():,} whole{caveat}"
    )
    components = rewards.shape[1]
    if found.whole.any():
        summary.note("Length", _spread(found.lengths()))
        for at in range(min(components, _MOST_COMPONENTS)):
            label = "Return" if components == 1 else f"Return[{at}]"
            summary.returns[label] = found.sums(rewards[:, at])
            summary.note(label, _spread(summary.returns[label]))
        if components > _MOST_COMPONENTS:
            summary.note("", f"and {components - _MOST_COMPONENTS:,} more components")
    if odd := np.count_nonzero(~np.isfinite(rewards).all(axis=1)):
        summary.note("Warning", f"steps with a reward that is NaN or infinite: {odd:,}")
    state = contents.state
    if state.mistakes & mistakes.BREAKS:
        what = "steps did not continue from the step before, and no end was announced"
        summary.note("Warning", f"{state.breaks:,} {what}")
    if state.mistakes & mistakes.IN_PLACE:
        what = "steps did not continue from the step before, and seem to have `next_obs` as `obs`"
        summary.note("Warning", f"{state.breaks:,} {what}")
    if state.mistakes & mistakes.UNMOVED:
        summary.note("Warning", f"{state.breaks:,} steps seem to have the `obs` of the step before")
    if state.mistakes & mistakes.FINAL_STARTS:
        what = "episodes started from the final observation of the one before"
        summary.note("Warning", f"{state.final_starts:,} {what}")


@np.errstate(all="ignore")
def note_priorities(summary: Summary, are_drawn: bool = True) -> None:
    priorities = summary.priorities
    if priorities is None:
        summary.note("Priority", "none: steps are drawn uniformly")
        return
    summary.note("Priority", _spread(priorities))
    if not are_drawn:
        return
    if priorities.any():
        shares = np.sort(priorities / priorities.max())
        shares /= shares.sum()
        top = max(len(shares) // 100, 1)
        summary.note(
            "Draws",
            f"{shares[-top:].sum():.1%} go to the top {top:,} of the steps; "
            f"effective size {1 / np.square(shares).sum():,.0f}",
        )
    if zeros := np.count_nonzero(priorities == 0):
        summary.note("Warning", f"steps with priority 0, which are never drawn: {zeros:,}")


def _spread(values: Array) -> str:
    finite = values[np.isfinite(values)]
    parts = []
    if len(finite):
        least, median, most = np.quantile(finite, [0, 0.5, 1])
        figures = {"min": least, "median": median, "mean": finite.mean(), "max": most}
        parts = [f"{name} {number(value)}" for name, value in figures.items()]
    if len(finite) < len(values):
        parts.append(f"{len(values) - len(finite):,} not finite")
    return ", ".join(parts)
