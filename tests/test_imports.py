"""Importing goreplay, and using it with NumPy, does not even look for a framework."""

import subprocess
import sys

# A finder sees an attempt whether or not the library is installed.
PROGRAM = """
import sys

class Spy:
    def find_spec(name, path, target=None):
        print(name.partition(".")[0])

sys.meta_path.insert(0, Spy)
import goreplay, goreplay._cli, goreplay.integrations

buffer = goreplay.ReplayBuffer(2)
buffer.add(0, 0, 0, 1, False)
buffer.sample(1)
"""


def test_no_framework_is_imported():
    sought = set(subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split())
    assert {"goreplay", "numpy"} <= sought
    assert not sought & {"torch", "gymnasium", "stable_baselines3", "torchrl", "tensordict", "ray"}
