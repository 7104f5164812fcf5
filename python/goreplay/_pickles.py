"""Pickles a ReplayBuffer's table, and hands it over to another process.

Stored pickles name this module, `restore_core` and `new_item_table`, so those names must stay.
"""

import functools
from typing import Any

from ._base.devices import usable_device
from ._checkpoint import storing
from ._native import transfer
from ._native.copies import Ticket
from ._native.shared import SharedEngine
from ._records.items import ItemTable
from ._steps.settings import Settings
from ._steps.table import StepTable


def _reduce(table: StepTable) -> tuple[Any, ...]:
    from multiprocessing.context import get_spawning_popen

    # Vector environments send their workers an ordinary pickle, made while the worker is spawned.
    # A shared buffer in it must stay shared, and a private one must be watched.
    if get_spawning_popen() is None:
        return restore_core, (storing.pickled(table.engine, table.describe),)
    return _reduce_for_child(table, reseed=False)


def restore_core(state: dict[str, Any]) -> StepTable:
    register()
    with storing.unpickling(state):
        settings = Settings.of_description(state["settings"])
        settings.device = usable_device(settings.device)
        return StepTable.restored(settings, state, transfer.of_pieces(state["content"]), None)


def new_item_table() -> ItemTable:
    """The table under a container, which pickle then gives its state."""
    return ItemTable()


def _reduce_for_child(table: StepTable, reseed: bool = True) -> tuple[Any, ...]:
    """A handle if the buffer is shared, or else a copy. `reseed` gives that draws of its own."""
    from multiprocessing.context import get_spawning_popen

    engine = table.engine
    if isinstance(engine, SharedEngine):
        return _join, (table.settings.description(), engine.handle())

    def describe() -> tuple[dict[str, Any], list[transfer.Column]]:
        engine.forks += reseed
        description, columns = table.describe(for_child=True)
        if reseed:
            description |= {"keys": [*description["keys"], engine.forks], "children": 0}
        return description, columns

    ticket = table.copies.ticket(starting=get_spawning_popen() is not None)
    return _restore_copy, (storing.pickled(engine, describe), ticket)


def _restore_copy(state: dict[str, Any], ticket: Ticket) -> StepTable:
    table = restore_core(state)
    table.copies.redeem(ticket)
    return table


def _join(settings: dict[str, Any], handle: dict[str, Any]) -> StepTable:
    register()
    return StepTable(Settings.of_description(settings), SharedEngine.of_handle(handle))


@functools.cache
def register() -> None:
    """Teach pickle and multiprocessing about tables. At import time this would be too slow."""
    import copyreg
    from multiprocessing.reduction import ForkingPickler

    copyreg.pickle(StepTable, _reduce)
    ForkingPickler.register(StepTable, _reduce_for_child)
