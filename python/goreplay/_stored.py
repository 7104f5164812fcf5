"""The only private module that pickles name, and the readers of the names in older pickles.

Whatever a pickle can find here must stay, under its name. The code behind it is free to move.
"""

import abc
import functools
import importlib
import sys
from typing import Any, TypeVar

from . import _schema
from ._base.devices import usable_device
from ._checkpoint import storing
from ._native import transfer
from ._native.copies import Ticket
from ._native.shared import SharedEngine
from ._schema.skeletons import Nested
from ._steps.settings import Settings
from ._steps.table import StepTable

_T = TypeVar("_T", bound=type)

# By module, its classes that a pickle may seek here before anything has imported it.
_HOMES = {
    "_records.items": ("ItemTable",),
    "_records.rows": ("Rows",),
    "integrations.cleanrl": ("_Samples",),
    "integrations.gymnasium": ("_FirstStep", "_RecordSingle", "_RecordVector"),
    "integrations.torchrl": ("Storage", "Trajectories", "_Checkpointer", "_Open"),
}
_RENAMED = {"new_item_table": "ItemTable"}


def stored(cls: _T) -> _T:
    """Have pickles name a private class as a member of this module."""
    cls.__module__, globals()[cls.__name__] = __name__, cls
    return cls


def __getattr__(name: str) -> Any:
    name = _RENAMED.get(name, name)
    for home, names in _HOMES.items():
        if name in names:
            module = importlib.import_module(f".{home}", __package__)
            return globals().get(name) or getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


stored(Nested)

# Older pickles name modules that are gone. This one answers in their place.
_GONE = ["_pickles", "compat._rows"]
_GONE += [f"integrations.{x}" for x in ("_storage", "_trajectories", "sb3._saved_models")]
sys.modules.update({f"goreplay.{x}": sys.modules[__name__] for x in _GONE})
Portable = abc.ABCMeta  # a saved SB3 model names it as the metaclass of a script's own buffer
vars(_schema)["Nested"] = Nested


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
        return StepTable(settings).restore(state, transfer.of_pieces(state["content"]))


def _reduce_for_child(table: StepTable, reseed: bool = True) -> tuple[Any, ...]:
    """A handle if the buffer is shared, or else a copy. `reseed` gives that draws of its own."""
    from multiprocessing.context import get_spawning_popen

    engine = table.engine
    if isinstance(engine, SharedEngine):
        return _join, (table.settings.description(), engine.handle())

    def describe() -> tuple[dict[str, Any], list[transfer.SavedColumn]]:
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
