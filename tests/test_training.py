"""Whole training runs from examples/."""

import sys
from pathlib import Path

import pytest

import goreplay

SHARED = Path(__file__).resolve().parents[2] / "shared"
pytest.importorskip("torch")


@pytest.mark.skipif(not (SHARED / "reference").is_dir(), reason="needs the originals")
@pytest.mark.parametrize("kind", ["plain", "low_footprint", "prioritized"])
def test_atari_losses_equal_the_originals_bit_for_bit(kind, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(SHARED), *sys.path])
    import reference

    from atari_dqn import train

    # The 2,500 steps wrap this ring.
    theirs, ours = (
        [loss.hex() for loss in train(module, kind, "Breakout", 500, capacity=1500, seed=1)]
        for module in (reference.load("replay_memory"), goreplay)
    )
    assert len(set(theirs)) == 500
    assert ours == theirs


def test_the_demo_reports_what_replay_cost(capsys):
    from cartpole_dqn import main

    assert 8 <= main(steps=1200) <= 500
    assert "MB for 1,200 steps" in capsys.readouterr().out
