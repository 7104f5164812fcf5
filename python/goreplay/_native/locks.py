"""The one kind of lock that the package uses, under which no signal handler runs."""

import threading

from . import _bridge, system
from ._bridge import Lock

__all__ = ["Lock", "new_lock"]


def new_lock() -> Lock:
    """A re-entrant lock for threads. The handler of a signal that comes under it runs after it."""
    return Lock(threading.RLock())


system.at_fork(after_in_child=_bridge.after_fork)
