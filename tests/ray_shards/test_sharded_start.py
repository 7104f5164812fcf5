"""The first use, in a process of its own: without Ray, and without a cluster."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "ray.md"

# Looks at the cluster just before the page shuts it down.
WATCHED = """
import ipaddress, sys
import ray
import psutil  # Ray's own copy

def check(shutdown=ray.shutdown):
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
    shutdown()
    print("checked")

ray.shutdown = check
exec(sys.argv[1])
try:
    len(buffer)
except ValueError as error:
    print(error, ray.is_initialized())
"""


def run(*program):
    env = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    return subprocess.run([sys.executable, "-c", *program], env=env, capture_output=True, text=True)


def test_a_missing_ray_says_what_to_install():
    result = run("import sys; sys.modules['ray'] = None; import goreplay.integrations.ray")
    assert "run `pip install ray`" in result.stderr


def test_the_manual_runs_on_a_cluster_that_stays_on_loopback():
    pytest.importorskip("ray")
    (sample,) = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"))
    result = run(WATCHED, sample)
    assert result.returncode == 0, result.stderr
    assert "checked\nthe buffer is closed False" in result.stdout
