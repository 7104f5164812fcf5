"""The figures that describe a StepTable."""

from typing import TYPE_CHECKING

from .._native.store import Masses

if TYPE_CHECKING:
    from .table import StepTable


def summary(table: "StepTable") -> str:
    closed, capacity = table.engine.closed, table.settings.capacity
    return "closed" if closed else f"{table.state().drawable} of {capacity} steps"


def stats(table: "StepTable") -> dict[str, float]:
    table.copies.before_count()
    prioritized = table.settings.prioritized
    if prioritized and table.find_layout():
        state, masses = table.calls.state_and_masses()
    else:
        state, masses = table.state(), Masses()
    names = ("added", "sampled", "episodes", "streams", "frames", "bytes")
    stats: dict[str, float] = {
        "capacity": table.settings.capacity,
        "size": state.drawable,
        **{name: getattr(state, name) for name in names},
        "unannounced_breaks": state.breaks,
        "starts_from_final_obs": state.final_starts,
        "bytes_per_step": state.bytes / state.size if state.size else 0.0,
    }
    if prioritized:
        stats["priority_total"] = masses.total
        stats["priority_min"], stats["priority_max"] = masses.smallest, masses.largest
    return stats
