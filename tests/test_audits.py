"""The plugin that checks every buffer fails a test that has damaged one."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = """
import ctypes

import pytest

import goreplay

kept = []


def buffer_with(flags):
    buffer = goreplay.ReplayBuffer(4)
    buffer.add(1.5, 0, 12345.0, 2.5, False)
    (engine,) = [x for x in goreplay._native.fork._engines if x.root and x not in kept]
    # Small rows lie in the region's first 256 KB, and a link follows its step's reward.
    reward = ctypes.string_at(engine.root, 256 << 10).index(bytes(ctypes.c_float(12345.0)))
    ctypes.c_uint8.from_address(engine.root + reward + 4 + 8).value |= flags
    return buffer, engine


@pytest.mark.parametrize("flags", [0, 128])
@pytest.mark.parametrize("end", ["dropped", "closed", "kept"])
def test(end, flags):
    buffer, engine = buffer_with(flags)
    if end == "closed":
        buffer.close()
    if end == "kept":
        kept.extend([engine, buffer])
"""


def test_damage_fails_a_test_however_its_buffer_ends(tmp_path):
    (tmp_path / "test_damage.py").write_text(TESTS)
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    env = {**os.environ, "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "support.audits", "-rA"]
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    for end in ("dropped", "closed", "kept"):
        assert f"PASSED test_damage.py::test[{end}-0]" in output
        assert f"FAILED test_damage.py::test[{end}-128]" in output
    assert "step 0 has the unknown flags" in output
