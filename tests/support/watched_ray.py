"""Runs a script that starts Ray, and checks that the cluster stays on loopback."""

import ipaddress
import runpy

import pytest
import ray

# isort: split
import psutil  # Ray's own copy

from goreplay.integrations.ray import ShardedReplayBuffer


def _assert_on_loopback():
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    sockets = []
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        try:
            assert not any(word.endswith("dashboard.py") for word in process.cmdline())
            sockets += process.net_connections()
        except psutil.NoSuchProcess:
            pass
    assert sockets
    for address in (end.ip for x in sockets for end in (x.laddr, x.raddr) if end):
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, address


def run(script):
    shutdown, ray.shutdown = ray.shutdown, lambda: None  # so that the cluster can be looked at
    try:
        names = runpy.run_path(script, run_name="__main__")
        _assert_on_loopback()
    finally:
        ray.shutdown = shutdown
        shutdown()
    # The script has closed its buffers, and using one must not start another cluster.
    for buffer in (x for x in names.values() if isinstance(x, ShardedReplayBuffer)):
        with pytest.raises(ValueError, match="the buffer is closed"):
            len(buffer)
    assert not ray.is_initialized()
