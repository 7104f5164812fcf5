"""Loads the Go extension: on first use, and once more in each forked child.

A fork copies none of the Go runtime's threads, so a child that enters the inherited runtime can
hang. The child leaves it alone for good, and loads a private copy of the extension instead.
"""

import importlib.machinery
import importlib.util
import mmap
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from . import _bridge, system
from .locks import new_lock

_MODULE = "goreplay._native._go"
_PREFIX = "goreplay_"
# Go reserves most of this as it starts, and ends the process if it cannot.
_ADDRESS_SPACE = 1800 << 20
# It starts up to about 20 threads on a busy machine, and ends the process if one is refused.
_THREADS = 24
# Each thread takes 72 MB of addresses. With less room than this, the buffer has more need of them.
_AMPLE_ADDRESS_SPACE = 16 << 30

lock = new_lock()
_bindings: SimpleNamespace | None = None
_loaded_by = 0  # a process id
# The extension's bytes as first loaded: pip may replace the file during a long run.
_image: mmap.mmap | None = None
_inherited = False  # whether this module has seen an ancestor load the extension
_postponed: list[Callable[[Any], object]] = []


def bindings() -> Any:
    """gopy's function for each function of the Go facade, under its Go name."""
    global _bindings, _loaded_by
    if _bindings is not None:
        return _bindings
    with lock:
        if _bindings is None:
            _check_limits()
            loaded = _bridge.keeping_process_state(_load)
            if system.has_address_space(_AMPLE_ADDRESS_SPACE):
                loaded.TakeResources()
            _loaded_by, _bindings = os.getpid(), loaded
            while _postponed:
                _postponed.pop()(_bindings)
        return _bindings


def when_loaded(action: Callable[[Any], object]) -> None:
    """Call `action(bindings)` now, or when this process loads its runtime. Never blocks."""
    # A child can run finalizers before its fork hooks have cleared `_bindings`. Comparing process
    # ids keeps those out of the parent's runtime.
    if _bindings is not None and _loaded_by == os.getpid():
        action(_bindings)
    else:
        _postponed.append(action)


def abandon() -> None:
    """Forget the parent's runtime, in a child."""
    global _bindings, _inherited, lock
    _bindings, _inherited, lock = None, _image is not None, new_lock()


def _check_limits() -> None:
    if not system.has_address_space(_ADDRESS_SPACE):
        raise MemoryError(
            f"goreplay's Go runtime needs {_ADDRESS_SPACE >> 20} MB of address space (not of "
            "memory), and this process may not have it: raise `ulimit -v`"
        )
    if not _bridge.has_room_for_threads(_THREADS):
        raise RuntimeError(
            f"goreplay's Go runtime needs room for {_THREADS} more threads, and the system refuses "
            "them: raise `ulimit -u` or the container's limit on processes, or start fewer"
        )


def _load() -> SimpleNamespace:
    global _image
    spec = importlib.util.find_spec(_MODULE)
    path = spec and spec.origin
    if _image is None:
        if not path:
            raise ImportError("goreplay's Go extension is not built: run `pip install .`")
        with open(path, "rb") as file:
            _image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # A child that imports goreplay anew gets a fresh copy of this module, so the bridge counts too.
    number, by_another_process = _bridge.count_load()
    if _inherited or by_another_process:
        return system.load_copy(_image, number, _import)
    return _import(str(path))


def _import(path: str) -> SimpleNamespace:
    loader = importlib.machinery.ExtensionFileLoader(_MODULE, path)
    spec = importlib.machinery.ModuleSpec(_MODULE, loader, origin=path)
    module = importlib.util.module_from_spec(spec)
    module.GoPyInit()  # waits for the runtime, which starts on a thread of its own
    names = [name for name in vars(module) if name.startswith(_PREFIX)]
    return SimpleNamespace(**{name.removeprefix(_PREFIX): getattr(module, name) for name in names})
