"""Each sample in docs/integrations.md runs by itself."""

import re
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("gymnasium")

from support.adapter_kit import one_thread  # noqa: F401

PAGE = Path(__file__).parents[2] / "docs/integrations.md"
SAMPLES = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"))
NEEDS = {"sb3": "stable_baselines3", "cleanrl": "torch", "torchrl": "support.torchrl_kit"}


def adapter_of(sample):
    return re.search(r"goreplay\.integrations\.(\w+)", sample)[1]


def test_each_adapter_has_a_sample():
    assert set(map(adapter_of, SAMPLES)) == NEEDS.keys()


@pytest.mark.parametrize("sample", SAMPLES, ids=adapter_of)
def test_a_sample_runs(sample):
    pytest.importorskip(NEEDS[adapter_of(sample)])
    exec(compile(sample, PAGE.name, "exec"), {})
