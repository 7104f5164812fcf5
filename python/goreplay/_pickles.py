"""Pickling of a ReplayBuffer's core, and its hand-over to another process."""

import functools
from typing import Any

from ._checkpoint import storing
from ._native import transfer
from ._native.shared import SharedEngine
from ._schema.layout import Settings
from ._steps.outputs import usable_device
from ._steps.table import StepTable


def reduce_core(core: StepTable) -> tuple[Any, ...]:
    from multiprocessing.context import get_spawning_popen

    # Vector environments wrap what their workers need in a pickle of their own.
    if core.engine.shared and get_spawning_popen() is not None:
        return _reduce_for_child(core)
    with core.engine.lock:
        description, columns = core.describe()
        content = columns and transfer.to_pieces(core.engine, columns)
    return restore_core, ({"format": storing.PICKLE_FORMAT, **description, "content": content},)


def restore_core(state: dict[str, Any]) -> StepTable:
    """Stored pickles name this function: it must stay where it is."""
    register()
    with storing.unpickling(state):
        device = usable_device(state["settings"]["device"])
        return StepTable.restored(state, transfer.of_pieces(state["content"]), device, None)


def _reduce_for_child(core: StepTable) -> tuple[Any, ...]:
    """A handle if the buffer is shared. If not, a copy that draws differently from any other."""
    if isinstance(core.engine, SharedEngine):
        return _join, (core.settings.description(), core.engine.handle())
    with core.engine.lock:
        core.engine.forks += 1
        restore, (state,) = reduce_core(core)
    state["keys"].append(state["children"])
    state["children"] = 0
    return restore, (state,)


def _join(settings: dict[str, Any], handle: dict[str, Any]) -> StepTable:
    register()
    return StepTable(Settings.of_description(settings), SharedEngine.of_handle(handle))


@functools.cache
def register() -> None:
    """Teach pickle and multiprocessing about cores. Importing the latter is slow, so it waits."""
    import copyreg
    from multiprocessing.reduction import ForkingPickler

    copyreg.pickle(StepTable, reduce_core)
    ForkingPickler.register(StepTable, _reduce_for_child)
