"""Every test in this folder runs against a local, a shared and a sharded buffer."""

import contextlib

import pytest

from goreplay import ReplayBuffer
from support.platforms import SHARING

KINDS = ["local", pytest.param("shared", marks=SHARING), "sharded"]


class Maker:
    """Makes and loads one kind of buffer. A sharded one has stream s on shard s % 3."""

    def __init__(self, kind, stack):
        self.kind, self._stack = kind, stack
        self._class, self._options = ReplayBuffer, {"shared": kind == "shared"}
        if kind == "sharded":
            from support import sharded_kit as kit  # late, since it skips without Ray

            self._class, self._options = kit.ShardedReplayBuffer, {"shards": 3, "write_batch": 7}
            if not hasattr(stack, "puppets"):
                stack.puppets = stack.enter_context(kit.puppets())

    def __call__(self, capacity, **options):
        return self._stack.enter_context(self._class(capacity, **self._options, **options))

    def load(self, path, **options):
        return self._stack.enter_context(self._class.load(path, **options))


@pytest.fixture
def buffers():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=KINDS)
def make(request, buffers):
    return Maker(request.param, buffers)


@pytest.fixture(params=KINDS)
def make_other(request, buffers):
    return Maker(request.param, buffers)
