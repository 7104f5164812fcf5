"""The test network itself: it leads nowhere, its faults are real, and it leaves nothing behind."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from cluster_kit import PATIENCE, QUIET, assert_closed_off, new_buffer, process_on, processes, until

from benchmarks.support import network as network_module
from benchmarks.support.network import Network

pytestmark = pytest.mark.filterwarnings(*QUIET)
APART = [sys.executable, network_module.__file__, sys.executable, "-c"]

ECHO = """
import socket
with socket.create_server(("", 5000)) as server:
    print(flush=True)
    while True:
        with server.accept()[0] as peer:
            peer.send(peer.recv(1))
"""
ROUND_TRIP = f"""
import socket, subprocess, sys, time
from benchmarks.support.network import Network
network = Network("a")
network.start("a", [sys.executable, "-c", {ECHO!r}], stdout=subprocess.PIPE).stdout.readline()
network.delay("a", 100)
with socket.create_connection((network.address("a"), 5000), 30) as peer:
    start = time.monotonic()
    peer.send(b"x")
    assert peer.recv(1) == b"x"
    print(time.monotonic() - start)
"""
LEFT_RUNNING = """
import os, sys
from benchmarks.support.network import Network
network = Network("a")
network.start("a", ["setsid", "sleep", "1000"])
network.delay("a", 1)
print(os.readlink("/proc/self/ns/net"), network.run("a", "readlink /proc/self/ns/net"), flush=True)
input()
"""


def test_no_host_has_a_route_out_and_ray_seeks_none(cluster):
    def look():
        return os.readlink("/proc/self/ns/net"), os.environ["RAY_USAGE_STATS_ENABLED"]

    found = []
    for host in cluster.network.hosts:
        with process_on(host) as start:
            found.append(start(look).result(PATIENCE))
    assert len(set(found)) == 3
    assert {usage for _, usage in found} == {"0"}
    with new_buffer():
        commands = [command for _, command in processes()]
    assert sum("gcs_server" in command for command in commands)
    assert not [command for command in commands if "dashboard.py" in command]  # it detects clouds
    assert_closed_off(cluster.network)


@pytest.mark.parametrize(
    ("how", "error"),
    [("silence", TimeoutError), ("mute", TimeoutError), ("reset", ConnectionRefusedError)],
)
def test_a_cut_stops_connections_until_it_is_healed(network, how, error):
    def echo(timeout):
        with socket.create_connection((network.address("a"), 5000), timeout) as peer:
            peer.send(b"x")
            return peer.recv(1)

    with network.start("a", [sys.executable, "-c", ECHO], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            network.cut("a", how)
            with pytest.raises(error):
                echo(0.5)
            network.heal()
            assert echo(PATIENCE) == b"x"
        finally:
            network.heal()
            server.kill()


def test_a_delay_holds_back_both_directions():
    assert float(subprocess.check_output([*APART, ROUND_TRIP])) > 0.19


@pytest.mark.parametrize("end", ["error", "kill"])
def test_a_failed_run_leaves_no_process_or_namespace(end):
    pipe = subprocess.PIPE
    with subprocess.Popen([*APART, LEFT_RUNNING], stdin=pipe, stdout=pipe, text=True) as run:
        made = set(run.stdout.readline().split())
        until(lambda: len(made & {namespace for namespace, _ in processes()}) == 2)
        if end == "kill":
            run.kill()
        else:
            run.stdin.close()
        assert run.wait(PATIENCE) != 0
        until(lambda: not made & {namespace for namespace, _ in processes()})
    # Without a process, only a mount could keep a namespace.
    assert not [x for x in made if x in Path("/proc/self/mountinfo").read_text()]


def test_a_network_is_not_made_beside_other_links(network):
    with pytest.raises(RuntimeError, match="namespaces of its own"):
        Network("c")
