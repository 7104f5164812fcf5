"""A Ray cluster with a node on each host of a test network."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import ray

from goreplay.integrations.ray import _local

from .network import HEAD, SCRATCH, Network

_PORT = 6379
# Ray declares a silent host dead after about 40 s, and one whose node has ended after 12 s.
_HEALTH_CHECKS = {
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 2500,
    "health_check_failure_threshold": 12,
    # A caller that only waits for a reply learns of a broken connection from its next ping.
    "grpc_client_keepalive_time_ms": 10_000,
}


def on(host: str) -> dict[str, Any]:
    """Ray's options for an actor that must run on this host."""
    return {"num_cpus": 0, "resources": {host: 1}}


class Cluster:
    """Connects this process to the head. That has no CPUs, so shards go to the other hosts."""

    def __init__(self, network: Network, store_bytes: int = 100 << 20) -> None:
        self.network, self._store_bytes = network, store_bytes
        self._address = f"{network.address(HEAD)}:{_PORT}"
        self._nodes: dict[str, subprocess.Popen[bytes]] = {}
        os.environ.setdefault("RAY_TMPDIR", str(SCRATCH))
        self.start(HEAD)
        self.start(*network.hosts[1:])
        with _local.loopback():
            ray.init(
                self._address,
                _node_ip_address=network.address(HEAD),
                log_to_driver=False,
                logging_level=logging.ERROR,
            )

    def start(self, *hosts: str) -> None:
        program = [sys.executable, str(Path(__file__).with_name("ray_node.py"))]
        # Workers import what this process can.
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        for host in hosts:
            command, pipe = [*program, json.dumps(self._options(host))], subprocess.PIPE
            self._nodes[host] = self.network.start(host, command, env=env, stdin=pipe, stdout=pipe)
        for host in hosts:
            output = self._nodes[host].stdout
            if not output or b"started\n" not in output:
                raise RuntimeError(f"Ray did not start on the host {host}")

    def _options(self, host: str) -> dict[str, Any]:
        head = {"gcs_server_port": _PORT, "_system_config": _HEALTH_CHECKS, "no_monitor": True}
        head["memory"] = 1  # too little for a shard, which could otherwise restart there
        return {
            "node_ip_address": self.network.address(host),
            "temp_dir": os.path.join(os.environ["RAY_TMPDIR"], f"ray-{host}"),
            "resources": {host: 100},
            "num_cpus": int(host != HEAD),
            "num_gpus": 0,
            "object_store_memory": self._store_bytes,
            "include_log_monitor": False,
            **(head if host == HEAD else {"gcs_address": self._address}),
        }

    def kill(self, host: str) -> None:
        """Kill every process on a host at once."""
        with self._nodes.pop(host) as node:
            node.kill()

    def alive(self) -> set[str]:
        """The hosts that Ray has not declared dead."""
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        addresses = {node["NodeManagerAddress"] for node in nodes if node["Alive"]}
        return {host for host in self.network.hosts if self.network.address(host) in addresses}

    def running(self) -> set[str]:
        """The hosts that have not been killed."""
        return set(self._nodes)

    def close(self) -> None:
        ray.shutdown()
        for host in self.running():
            self.kill(host)
