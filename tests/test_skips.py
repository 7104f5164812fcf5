"""A skip that nobody expected fails the run."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import audits, device_process, platforms


@pytest.mark.parametrize(
    ("skip", "environment", "status"),
    [
        ("pytest.importorskip('a_helper_that_moved')", "numpy", 1),
        ("sys.modules['torch'] = None; pytest.importorskip('torch')", "dev", 1),
        ("pytestmark = pytest.mark.skip('for now')", "dev", 1),
        ("pytestmark = pytest.mark.skip('needs a GPU')", "dev", 0),
        ("pytestmark = pytest.mark.skip('needs POSIX files')", "dev", sys.platform != "win32"),
        ("pytestmark = pytest.mark.skip('needs Windows')", "dev", sys.platform == "win32"),
        ("pytestmark = pytest.mark.skip('needs fork')", "dev", platforms.CAN_FORK),
    ],
)
def test_only_listed_reasons_pass(skip, environment, status, tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "support").mkdir()
    for module in platforms, audits, device_process:
        shutil.copy(module.__file__, tmp_path / "support")
    (tmp_path / "test_passing.py").write_text("def test(): pass")
    (tmp_path / "test_skipping.py").write_text(f"import sys, pytest\n{skip}\ndef test(): pass")
    command = [sys.executable, "-m", "pytest", "-n1", f"--expect-skips={environment}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed, 1 skipped" in done.stdout
    assert (done.returncode, "UNEXPECTED SKIP test_skipping" in done.stdout) == (status, status)
