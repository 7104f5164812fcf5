"""Carries every buffer safely through `os.fork`, which copies memory but not threads."""

import functools
import threading
import time
import weakref
from typing import TYPE_CHECKING

from . import _bridge, loader, system
from .locks import Lock, new_lock

if TYPE_CHECKING:
    from .handle import Engine

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()
_registry_lock = new_lock()
_held_for_fork = threading.local()
# In C, because a Ctrl-C that came during the fork would end a Python hook before its first line.
_release_locks = functools.partial(_bridge.release_locks, _held_for_fork)


def watch(engine: "Engine") -> None:
    with _registry_lock:
        _engines.add(engine)


def _private_engines() -> "list[Engine]":
    return [engine for engine in list(_engines) if not engine.shared]


def _before_fork() -> None:
    """Wait for every call in progress, so that the child gets no half-written buffer."""
    # A thread that holds one buffer's lock may be waiting for a lock that we have already taken,
    # since a finalizer can use another buffer. To let it finish, drop all ours and start again.
    patience = 0.1
    while not _hold_locks(patience):
        _release_locks()
        time.sleep(patience / 10)  # gives the waiting threads time to wake and take their locks
        patience *= 2
    for engine in _private_engines():
        engine.before_fork()


def _hold_locks(patience: float) -> bool:
    held = _held_for_fork.locks = []

    def hold(lock: Lock) -> bool:
        held.append(lock)  # before acquiring it, so that Ctrl-C cannot leave it held and unlisted
        return lock.acquire(timeout=patience)

    return (
        hold(_registry_lock)
        and all(hold(engine.lock) for engine in _private_engines())
        and hold(loader.lock)  # other code takes this one last too, which avoids a deadlock
    )


def _after_fork_in_child() -> None:
    global _registry_lock
    _registry_lock = new_lock()
    loader.abandon()
    for engine in _engines:
        engine.after_fork()


system.at_fork(
    before=_before_fork, after_in_parent=_release_locks, after_in_child=_after_fork_in_child
)
# The child has new locks by then, but the old ones still hold its signal handlers back.
system.at_fork(after_in_child=_release_locks)
