"""Hosts on one Linux machine, each a network namespace, with links that can be cut or delayed.

`python benchmarks/support/network.py COMMAND...` runs a command in namespaces of its own, where it
may make a `Network`. The kernel removes them, with every process in them, however the command ends.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

HEAD = "head"  # the host of the process that makes the network. It also holds the bridge.
SUBNET = "192.0.2.0/24"  # reserved for examples, so it is no real network's
SCRATCH = Path("/run")  # each run has its own, in memory

_PACKAGES = {
    "ip": "iproute2",
    "nft": "nftables",
    "unshare": "util-linux",
    "vde_switch": "vde-switch",
    "wirefilter": "vde-wirefilter",
}
# When the first process of a PID namespace ends, the kernel kills all the others.
_UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]
_MARK = "GOREPLAY_OWN_NETWORK"


def _under_shell(setup: str, command: Sequence[str]) -> list[str]:
    """The shell stays as the first process, which has to collect orphans and ignores signals."""
    return ["sh", "-c", f'{setup} && "$@"; exit $?', "sh", *command]


def run_apart(command: Sequence[str]) -> NoReturn:
    """Become this command, on a host that has no link to any other."""
    if missing := [package for name, package in _PACKAGES.items() if not shutil.which(name)]:
        sys.exit(f"The test network needs Linux and Debian's packages {' '.join(missing)}.")
    if os.geteuid():
        sys.exit("Only root can make the test network.")
    setup = f"hostname {HEAD} && mount -t tmpfs scratch {SCRATCH}"
    arguments = ["setpriv", "--pdeathsig", "KILL", *_UNSHARE, "--net"]
    arguments += _under_shell(setup, command)
    with subprocess.Popen(arguments, env={**os.environ, _MARK: "1"}) as process:
        sys.exit(process.wait())


def is_apart() -> bool:
    return _MARK in os.environ


class Network:
    """This process's host and some others, on one bridge."""

    def __init__(self, *others: str) -> None:
        if not is_apart() or [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError(f"a Network needs namespaces of its own: run this with {__file__}")
        self.hosts = [HEAD, *others]
        self._wires: list[subprocess.Popen[bytes]] = []
        # Without these names, looking up a host would ask the machine's name server.
        lines = ["127.0.0.1 localhost"]
        lines += [f"{form}{self.address(x)} {x}" for form in ("", "::ffff:") for x in self.hosts]
        (SCRATCH / "hosts").write_text("\n".join(lines) + "\n")
        self.run(HEAD, f"mount --bind {SCRATCH / 'hosts'} /etc/hosts")
        self.run(HEAD, "ip link add eth0 type bridge")
        for host in others:
            self.run(HEAD, f"ip netns add {host}")
            self.run(HEAD, f"ip link add to-{host} type veth peer name eth0 netns {host}")
            self.run(HEAD, f"ip link set to-{host} master eth0 up")
        for host in self.hosts:
            self.run(host, f"ip address add {self.address(host)}/24 dev eth0")
            self.run(host, "ip link set eth0 up")
            self.run(host, "ip link set lo up")

    def address(self, host: str) -> str:
        return SUBNET.replace("0/24", str(1 + self.hosts.index(host)))

    def _on(self, host: str) -> list[str]:
        return [] if host == HEAD else ["nsenter", f"--net=/run/netns/{host}"]

    def run(self, host: str, command: str, text: str = "") -> str:
        """Run a command of plain words on a host, with `text` as its input. Return its output."""
        return subprocess.check_output([*self._on(host), *command.split()], input=text, text=True)

    def show(self, host: str, what: str) -> Any:
        """What `ip` says on a host, such as for "route show"."""
        return json.loads(self.run(host, f"ip -json -details {what}"))

    def start(self, host: str, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start a program on a host. To kill it is to kill all that it has started."""
        named = _under_shell(f"hostname {host}", command)
        return subprocess.Popen([*self._on(host), *_UNSHARE, *named], **options)

    def cut(self, host: str, how: Literal["silence", "mute", "reset"] = "silence") -> None:
        """Cut a host off, in place of any earlier cut.

        "silence" loses all packets to and from it. "mute" loses only those from it, so it gets
        calls and its replies are lost. "reset" breaks each connection that is used.
        """
        verdict = "tcp flags & rst == 0 reject with tcp reset" if how == "reset" else "drop"
        # Packets are dropped as they arrive, since a sender would be told of its own drops.
        for other in self.hosts:
            if other != host:
                self._filter(other, f"ip saddr {self.address(host)} {verdict}")
        self._filter(host, "" if how == "mute" else f"iifname eth0 {verdict}")

    def heal(self) -> None:
        for host in self.hosts:
            self._filter(host, "")

    def _filter(self, host: str, rule: str) -> None:
        chain = f"chain arriving {{ type filter hook input priority 0\n{rule}\n}}"
        self.run(host, "nft -f -", f"flush ruleset\ntable ip faults {{\n{chain}\n}}\n")

    def delay(self, host: str, milliseconds: int) -> None:
        """From now on, delay each direction of a host's link.

        Not every kernel has netem, so the packets pass through wirefilter between two tap devices.
        """
        near, far, bridge, hub = f"near-{host}", f"far-{host}", f"bridge-{host}", SCRATCH / host
        self.run(HEAD, f"ip link add {bridge} up type bridge")
        for tap, master in (near, bridge), (far, "eth0"):
            self.run(HEAD, f"ip tuntap add {tap} mode tap")
            self.run(HEAD, f"ip link set {tap} master {master} txqueuelen 10000 up")
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        switch = ["vde_switch", "--daemon", "--hub", "--tap", near, "--sock", str(hub)]
        subprocess.run(switch, stdin=subprocess.DEVNULL, check=True, **quiet)
        wire = ["wirefilter", "-v", f"{hub}:tap://{far}", "-d", str(milliseconds)]
        self._wires.append(subprocess.Popen(wire, stdin=subprocess.PIPE, **quiet))  # ends at EOF
        self.run(HEAD, f"ip link set to-{host} master {bridge}")


if __name__ == "__main__":
    run_apart(sys.argv[1:])
