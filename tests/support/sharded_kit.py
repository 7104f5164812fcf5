"""Clusters on loopback, steps that say who they are, and shards that fail on cue."""

import contextlib
import copy
import gc
import pickle
import signal
import threading
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

ray = pytest.importorskip("ray")

from ray.cluster_utils import Cluster  # noqa: E402
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayError, RayTaskError  # noqa: E402

from goreplay.integrations.ray import ShardedReplayBuffer, _connection, _kv_store, _local, _table  # noqa: E402
from goreplay.integrations.ray._shard import Shard  # noqa: E402

__all__ = ["ShardedReplayBuffer", "ray"]

# Ray leaves files and processes to the collector.
MARKS = [pytest.mark.filterwarnings("ignore::ResourceWarning")]
_NODE = {"object_store_memory": 80 << 20}


@contextlib.contextmanager
def running(workers):
    """A head and further nodes. Only those have CPUs, so only they get shards."""
    on_sigterm, cluster = signal.getsignal(signal.SIGTERM), Cluster()
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        patch.setattr("ray._private.auto_init_hook.enable_auto_connect", False)
        try:
            with _local.loopback() as options:
                patience = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
                cluster.add_node(num_cpus=0, _system_config=patience, **_NODE, **options)
                for _ in range(workers):
                    cluster.add_node(num_cpus=1, **_NODE, **options)
                ray.init(cluster.address, log_to_driver=False)
            until(lambda: ray.available_resources().get("CPU", 0) == workers)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
            signal.signal(signal.SIGTERM, on_sigterm)
            gc.collect()


def fill(buffer, names, **options):
    """Steps of one episode. Each has its name as its action, and the same still screen."""
    names = np.asarray(names)
    still = np.zeros((len(names), 2), np.float32)
    buffer.extend(still, names, names, still, np.zeros(len(names), bool), **options)


def stored(buffer):
    ids = buffer.ids()
    return buffer.get(ids).action.tolist() if len(ids) else []


def assert_same(got, expected, path=""):
    assert type(got) is type(expected), path
    if isinstance(got, dict):
        assert list(got) == list(expected), path
        for key in got:
            assert_same(got[key], expected[key], f"{path}/{key}")
    elif isinstance(got, tuple):
        assert_same(dict(enumerate(got)), dict(enumerate(expected)), path)
    elif got is not None:
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
        assert got.tobytes() == expected.tobytes(), path


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Puppet:
    """A real Shard in this process, behind an actor's interface.

    `fault(method)` may give "call" or "reply" to lose that, as a network would, or an exception
    for the call to end in. With GetTimeoutError it is never answered.
    """

    def __init__(self, plan, index):
        self._arguments, self.fault = (plan, index), lambda method: None
        self._lock = threading.Lock()
        self.restart()

    def restart(self):
        self.shard, self.calls = Shard(*self._arguments), []

    @property
    def run(self):
        return self

    def options(self, num_returns):
        return self

    def remote(self, message, pieces=1):
        """A tuple of one value stands for Ray's reference to it."""
        reply = self._run(message, pieces)
        values = reply if isinstance(reply, list) else [reply] * pieces
        return (reply,) if pieces == 1 else [(x,) for x in values]

    def _run(self, message, pieces):
        method = pickle.loads(message)[-1][0]
        self.calls.append(method)
        lost, fault = ActorUnavailableError("lost", None), self.fault(method)
        if isinstance(fault, Exception):
            return fault if isinstance(fault, RayError) else RayTaskError(method, "", fault)
        if fault == "call":
            return lost
        try:
            with self._lock:  # an actor runs one call at a time
                reply = self.shard.run(message, pieces)
        except Exception as error:
            return RayTaskError(method, "", error)
        return lost if fault == "reply" else reply


def _is_late(value):
    return isinstance(value, GetTimeoutError)


def _get(pending, timeout=None):
    for (value,) in pending:
        if isinstance(value, Exception):
            raise value
    return [value for (value,) in pending]


class _Store(dict):
    """Ray's key-value store."""

    def _internal_kv_get(self, key, namespace):
        return self.get(key)

    def _internal_kv_put(self, key, value, namespace, overwrite=True):
        if overwrite:
            self[key] = value
        mine = bytearray(value)  # unlike equal bytes, it can be no other caller's object
        return self.setdefault(key, mine) is not mine

    def _internal_kv_del(self, prefix, namespace, del_by_prefix):
        for key in [x for x in self if x.startswith(prefix)]:
            del self[key]


@contextlib.contextmanager
def puppets():
    """Buffers made in this block need no cluster, and start no processes."""
    stand_in = SimpleNamespace(
        get=_get,
        wait=lambda pending, timeout: ([x for x in pending if not _is_late(x[0])], []),
        kill=lambda actor: None,
        is_initialized=lambda: True,
        get_runtime_context=lambda: SimpleNamespace(get_node_id=lambda: "node"),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            _table, "start_shards", lambda plan, _: [Puppet(plan, x) for x in range(plan.shards)]
        )
        for module in (_connection, _local, _table):
            patch.setattr(module, "ray", stand_in)
        patch.setattr(_kv_store, "internal_kv", _Store())
        yield


def shards_of(buffer):
    return buffer._core.connection.actors


def in_another_process(buffer):
    """A handle with a table of its own, as unpickling gives it in any other process."""
    connection, handle = buffer._core.connection, copy.copy(buffer)
    theirs = _connection.Connection(connection.plan, connection.actors, [*connection.seen])
    handle._core = _table.ShardedTable(theirs, creator=False)
    return handle
