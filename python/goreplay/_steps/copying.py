"""Copies the steps of one table to another, for `extend_from` and for `load` with changes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.types import Array
from .._schema.layout import Layout, RowField
from .._schema.messages import listed
from . import pacing
from .interface import BufferTable
from .settings import Settings

if TYPE_CHECKING:
    from .table import StepTable


def pieces(table: "StepTable") -> Iterator[tuple[Array, "StepTable"]]:
    yield np.empty(0, np.int64), table


def extend_from(table: "StepTable", source: BufferTable) -> Array:
    table.engine.check_open()
    copied = [(places, extend(table, piece)) for places, piece in source.pieces()]
    places, ids = map(np.concatenate, zip(*copied, (np.empty(0, np.int64),) * 2, strict=True))
    return ids[np.argsort(places)] if len(places) else ids


def extend(table: "StepTable", source: "StepTable", chosen: Array | None = None) -> Array:
    """Append the source's steps, or those that have some sorted ids, and return their new ids."""
    if table.engine.identity() == source.engine.identity():
        raise ValueError("a buffer cannot be extended from itself")
    table.engine.check_open()
    source.copies.before_read()
    if not (theirs := source.find_layout()) or (chosen is not None and not len(chosen)):
        return np.empty(0, np.int64)
    check_stacking(table.settings, source.settings)

    def write(layout: Layout) -> Array:
        check_alike(layout, theirs)
        count = table.calls.copy(source.engine, _numbers(layout, theirs), False, chosen)
        return np.arange(-count, 0, dtype=np.int64) + table.engine.added()

    def attempt() -> Array:
        shown = table.find_layout() or layout_for(table.settings, theirs)
        return table.exclusively(lambda: table.first_write(shown, write), source)

    limit = table.settings.rate_limit
    ids = pacing.in_turn(limit, True, attempt, table.engine.has_peers) if limit else attempt()
    if len(ids):
        table.after_adding(ids.item(-1))
    return ids


def succeed(table: "StepTable", source: "StepTable", wider: Layout | None = None) -> None:
    """Have a new table go on from where the source stands. Nobody else may use the new one yet.

    A `wider` layout has more extras than the source's. They are zeros in the steps so far.
    """
    if theirs := source.layout:
        layout = wider or theirs
        fields = _numbers(layout, theirs)

        def write() -> None:
            table.calls.copy(source.engine, fields, succeed=True)

        table.exclusively(lambda: table.fill(layout, write), source)
    table.engine.use_stream_block(source.engine.stream_block)
    table.engine.forks = source.engine.forks
    table.engine.reseed(source.engine.pending_seeds)


def check_stacking(ours: Settings, theirs: Settings) -> None:
    names = ["history_length", "padding"] if ours.history_length else ["history_length"]
    for name in names:
        if (here := getattr(ours, name)) != (there := getattr(theirs, name)):
            raise ValueError(
                f"cannot extend: this buffer has {name}={here!r}, and the other {name}={there!r}"
            )


def layout_for(settings: Settings, theirs: Layout) -> Layout:
    """The layout of a table that has had no step, and is to get these."""
    parts = theirs.parts | settings.spaces
    # The source may have seen, in its first step, how stacks slide. No space shows that.
    alike = parts["obs"].description() == theirs.obs.description()
    alike = alike and parts["obs"].names("") == theirs.obs.names("")
    cut = theirs.obs_fields if alike else None
    return Layout(parts, settings.history_length, settings.spaces, cut)


def _kind(field: RowField) -> Any:
    if not field.varying:
        return f"{field.dtype} of shape {tuple(field.shape)}"
    return field.varying.declaration()


def _by_name(layout: Layout) -> dict[str, RowField]:
    return {field.name: field for field in layout.row() if field.part != "link"}


def check_alike(ours: Layout, theirs: Layout) -> None:
    here, there = _by_name(ours), _by_name(theirs)
    for one, other, who in ((here, there, "other buffer"), (there, here, "buffer being extended")):
        if missing := [name for name in one if name not in other]:
            raise ValueError(f"cannot extend: the steps of the {who} have no {listed(missing)}")
    for name, field in here.items():
        if (mine := _kind(field)) != (yours := _kind(there[name])):
            raise ValueError(f"cannot extend: {name} is {mine} here, and {yours} in the other")
    # The engine keeps a dict of rewards, or of flags, as one vector.
    for part in ours.parts.keys() & {"reward", "agents"}:
        keys, others = (x.parts[part].paths(part) for x in (ours, theirs))
        if keys != others:
            raise ValueError(
                f"cannot extend: this buffer has {listed(keys)}, and the other {listed(others)}. "
                "They must be the same, and in the same order"
            )


def _numbers(ours: Layout, theirs: Layout) -> Array:
    """For each of our fields but the link, the number of theirs with the same values, or -1."""
    there = {name: field.number for name, field in _by_name(theirs).items()}
    found = {field.number: there.get(name, -1) for name, field in _by_name(ours).items()}
    return np.array([*found.values()], np.int64)
