"""A program that runs one Ray node until its input ends. Its argument is the options, as JSON."""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

from goreplay.integrations.ray import _local

if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    # This turns off usage reports and cloud detection. The given address replaces loopback.
    with _local.loopback() as options:
        resources = options["resources"] | given["resources"]
        parameters = RayParams(**options | given | {"resources": resources})
        node = Node(parameters, head="gcs_address" not in given)
    # Workers end when their raylet is gone, and a dead child is not gone until it is collected.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("started", flush=True)
    sys.stdin.read()
