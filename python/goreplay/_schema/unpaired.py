"""Steps that come without `next_obs`.

Go's replay/unpaired.go pairs them as it stores them. This module has the same rule for Ray's
writer, which must cut a call into parcels before Go sees it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.types import Array
from .._native.replay import Steps
from .agents import following_rows
from .inputs import StepInputs


@dataclass
class _Picked:
    """Rows of a column. Only the slices that are asked for get copied."""

    column: Array
    rows: Array

    def __getitem__(self, index: slice) -> Array:
        picked: Array = self.column[self.rows[index]]
        return picked


def paired(inputs: StepInputs, steps: Steps, rows: int) -> tuple[list[Any], Array]:
    """The `inputs.columns` of ordinary steps, and a flag for each row that is kept."""
    leaves = iter(inputs.leaves(steps, rows))
    columns: dict[str, list[Any]] = {}
    for name, group in inputs.by_argument.items():
        given = [*zip(group, leaves, strict=False)]
        columns[name] = [] if name == "next_obs" else [x.checked(leaf, rows) for x, leaf in given]
    # Without agents, the step's own flags count as those of a single one.
    flags = columns["agents"] or [columns[name][0][:, None] for name in ("terminated", "truncated")]
    terminated, truncated = flags[0], flags[1].copy()
    following = following_rows(terminated | truncated)
    goes_on = following > np.arange(rows)
    kept = goes_on | terminated.all(1)
    before_a_gap = np.flatnonzero(goes_on & ~kept[following])
    truncated[before_a_gap] |= ~terminated[before_a_gap]
    if columns["agents"]:
        columns["agents"][1] = truncated
    else:
        columns["truncated"] = [truncated[:, 0]]
    columns["next_obs"] = [_Picked(column, following) for column in columns["obs"]]
    return [column for group in columns.values() for column in group], kept
