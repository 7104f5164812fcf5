"""Pickling of a ReplayBuffer's core, and its hand-over to a spawned process."""

import functools
from typing import Any

import numpy as np

from . import _content
from ._bridge import call
from ._core import Core
from ._layout import Layout, Settings


def reduce_core(core: Core) -> tuple[Any, ...]:
    engine = core.engine
    with engine.lock:
        engine.check_open()
        state: dict[str, Any] = {"format": _content.FORMAT, "layout": None}
        if (layout := core.layout) is not None:
            content = _content.export_content(engine, layout.fields, core.settings.prioritized)
            count = content["state"]["replay"]["streams"]
            sizes = [8, 8, 1, *(field["size"] for field in layout.obs_fields)]
            streams = [np.empty(count * size, np.uint8) for size in sizes]
            call(engine.go.ExportStreams, streams, engine.root)
            state["layout"], state["content"] = layout.description(), content
            state["streams"] = [_content.to_pieces(column) for column in streams]
        state["settings"] = core.settings.description()
        state["keys"], state["children"] = engine.keys.copy(), engine.children
    return restore_core, (state,)


def restore_core(state: dict[str, Any]) -> Core:
    """Stored pickles name this function: it must stay where it is."""
    register()
    with _content.reading(state):
        core = Core(Settings.of_description(state["settings"]))
        engine = core.engine
        with engine.lock:
            if state["layout"] is not None:
                layout = Layout.of_description(core.settings, state["layout"])
                core.layout = core.open(layout)
                _content.import_content(
                    engine, layout.fields, core.settings.prioritized, state["content"]
                )
                streams = [_content.from_pieces(pieces, np.uint8) for pieces in state["streams"]]
                call(engine.go.ImportStreams, streams, engine.root)
                core.warned = state["content"]["state"]["replay"]["patterns"]
            engine.children = state["children"]
            engine.take_in(state["keys"])
    return core


def _reduce_for_child(core: Core) -> tuple[Any, ...]:
    """As `reduce_core`, but the copy draws differently from this buffer and from other copies."""
    with core.engine.lock:
        core.engine.children += 1
        restore, (state,) = reduce_core(core)
    state["keys"].append(state["children"])
    state["children"] = 0
    return restore, (state,)


@functools.cache
def register() -> None:
    """Teach pickle and multiprocessing about cores. Importing the latter is slow, so it waits."""
    import copyreg
    from multiprocessing.reduction import ForkingPickler

    copyreg.pickle(Core, reduce_core)
    ForkingPickler.register(Core, _reduce_for_child)
