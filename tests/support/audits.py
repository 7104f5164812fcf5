"""A pytest plugin: the engine checks each buffer of a test when the buffer or the test ends."""

import os
import weakref

import pytest

from goreplay._native import fork, loader
from goreplay._native.handle import Engine

# These tests interrupt every bytecode and stop processes that hold locks. They call `audit`.
_UNWATCHED = ("safety", "sharing")


def audit(but=()):
    """Have the engine check every buffer that this process has open."""
    for engine in list(fork._engines):
        if not engine.closed and engine not in but:
            engine.check()


def pytest_configure(config):
    config.addinivalue_line("markers", "unaudited: it damages a buffer on purpose")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.path.parent.name in _UNWATCHED or item.get_closest_marker("unaudited"):
        return (yield)
    finalizer, close, process, flaws = Engine._finalizer, Engine.close, os.getpid(), []

    def note(root):
        try:
            if os.getpid() == process:
                loader.bindings().CheckLong(root)
        except ValueError as error:
            flaws.append(error)

    def check_and_free(engine, root, free, *arguments):
        if engine() is None:  # one that lives on is discarding a load that has failed
            note(root)
        free(*arguments)

    def checking_finalizer(engine, root):
        return check_and_free, weakref.ref(engine), root, *finalizer(engine, root)

    def checking_close(engine):
        with engine.lock:
            if engine.has_buffer:
                note(engine.root)
            close(engine)

    earlier = weakref.WeakSet(fork._engines)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "_finalizer", checking_finalizer)
        patch.setattr(Engine, "close", checking_close)
        result = yield
    audit(but=earlier)
    assert not flaws
    return result
