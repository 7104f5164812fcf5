"""Sends a shared buffer's files to other processes, and takes back those that nobody came for.

multiprocessing keeps a copy of each file that it sends to a running process, until that one asks
for it. A task that is still queued when its Pool is terminated never asks, and the copy would keep
the buffer's memory for good.
"""

import os
import threading
import time
import weakref
from typing import Any

_POOL_THREAD = "(_handle_tasks)"  # ends the name of the thread that sends a Pool's tasks


class Handovers:
    """The files that one engine has sent."""

    def __init__(self) -> None:
        self._to_children: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        # The Pool's thread that sent each file, and the key of multiprocessing's copy.
        self._waiting: list[tuple[threading.Thread, int]] = []
        self._process = os.getpid()

    def send(self, descriptors: list[int]) -> list[Any]:
        """Something to pickle once for each file, whose `detach` gives the receiver its own."""
        from multiprocessing.context import get_spawning_popen
        from multiprocessing.reduction import DupFd

        # A new child can inherit a descriptor only once, however many pickles name it.
        if (child := get_spawning_popen()) is not None:
            if child not in self._to_children:
                self._to_children[child] = [*map(DupFd, descriptors)]
            return self._to_children[child]
        sent: list[Any] = [*map(DupFd, descriptors)]
        if (thread := threading.current_thread()).name.endswith(_POOL_THREAD):
            self._waiting = [*self._unclaimed(), *((thread, file._id[1]) for file in sent)]
            self._process = os.getpid()
        return sent

    def _unclaimed(self) -> list[tuple[threading.Thread, int]]:
        inherited = self._process != os.getpid()
        return [] if inherited else [entry for entry in self._waiting if entry[1] in _copies()]

    def withdraw(self) -> None:
        """The buffer has been closed or dropped. Take back each file once its thread has ended.

        A Pool's sending thread lasts as long as its tasks can be received. A file that went through
        a Queue or a Pipe may be received at any later time, and so stays.
        """
        unclaimed, self._waiting = self._unclaimed(), []
        _take_back([entry for entry in unclaimed if not entry[0].is_alive()])
        if later := [entry for entry in unclaimed if entry[1] in _copies()]:
            threading.Thread(target=_take_back_later, args=[later], daemon=True).start()


def _copies() -> dict[int, Any]:
    """For each file that waits to be claimed, a pair of functions: to send it, and to close it."""
    from multiprocessing import resource_sharer

    # The standard library has no public way to take a file back.
    copies: dict[int, Any] = vars(resource_sharer)["_resource_sharer"]._cache
    return copies


def _take_back(entries: list[tuple[threading.Thread, int]]) -> None:
    for _, key in entries:
        if functions := _copies().pop(key, None):
            functions[1]()


def _take_back_later(entries: list[tuple[threading.Thread, int]]) -> None:
    for thread, _ in entries:
        thread.join()
    time.sleep(1)  # a Pool that is being terminated may be receiving a task itself, to drop it
    _take_back(entries)
