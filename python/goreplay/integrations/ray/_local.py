"""Starts Ray on this machine alone: on loopback, and with no request to any other address."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this applies to Linux too. Without it Ray replaces 127.0.0.1 by the address
    # that routes to a public DNS server, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextlib.contextmanager
def loopback() -> Iterator[dict[str, Any]]:
    """Start nodes, and connect to them, inside this block. It yields the options for each node."""
    with (
        mock.patch.dict(os.environ, _ENVIRONMENT),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With the dashboard and usage statistics both off, this server still starts, and asks three
        # clouds' metadata addresses where it is. Ray has no option against that.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        # A node that finds a TPU asks a metadata address for its kind.
        yield {"include_dashboard": False, "resources": {"TPU": 0}}


def connect() -> None:
    """Use this process's cluster, or else the one that RAY_ADDRESS names, or else start one."""
    if ray.is_initialized():
        return
    if os.environ.get("RAY_ADDRESS", "local") not in ("", "local"):
        ray.init()
        return
    with loopback() as options:
        ray.init(address="local", **options)
