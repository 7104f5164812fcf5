"""The example of actors in processes learns."""

import pytest

from support.manual import ROOT
from support.platforms import FORK, SHARING
from support.safety_kit import run_python

pytestmark = [SHARING, FORK]


def test_the_example_learns():
    path = ROOT / "examples/shared_actors.py"
    done = run_python(f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')")
    assert (done.returncode, done.stderr) == (0, "")
    values = map(float, done.stdout.split()[1:])
    assert list(values) == pytest.approx([n / 6 for n in range(1, 6)], abs=0.15)
