"""Pickling of a ReplayBuffer's core, and its hand-over to another process."""

import functools
from typing import Any

from . import _content, _stored
from ._core import Core
from ._layout import Settings
from ._outputs import usable_device
from ._sharing import SharedEngine


def reduce_core(core: Core) -> tuple[Any, ...]:
    from multiprocessing.context import get_spawning_popen

    # Vector environments wrap what their workers need in a pickle of their own.
    if core.engine.shared and get_spawning_popen() is not None:
        return _reduce_for_child(core)
    with core.engine.lock:
        description, columns = core.describe()
        content = columns and _content.to_pieces(core.engine, columns)
    return restore_core, ({"format": _stored.PICKLE_FORMAT, **description, "content": content},)


def restore_core(state: dict[str, Any]) -> Core:
    """Stored pickles name this function: it must stay where it is."""
    register()
    with _stored.unpickling(state):
        device = usable_device(state["settings"]["device"])
        return Core.restored(state, _content.of_pieces(state["content"]), device, None)


def _reduce_for_child(core: Core) -> tuple[Any, ...]:
    """A handle if the buffer is shared. If not, a copy that draws differently from any other."""
    if isinstance(core.engine, SharedEngine):
        return _join, (core.settings.description(), core.engine.handle())
    with core.engine.lock:
        core.engine.children += 1
        restore, (state,) = reduce_core(core)
    state["keys"].append(state["children"])
    state["children"] = 0
    return restore, (state,)


def _join(settings: dict[str, Any], handle: dict[str, Any]) -> Core:
    register()
    return Core(Settings.of_description(settings), SharedEngine.of_handle(handle))


@functools.cache
def register() -> None:
    """Teach pickle and multiprocessing about cores. Importing the latter is slow, so it waits."""
    import copyreg
    from multiprocessing.reduction import ForkingPickler

    copyreg.pickle(Core, reduce_core)
    ForkingPickler.register(Core, _reduce_for_child)
