"""Whole training runs from examples/."""

import pytest

import goreplay
from support.example_kit import assert_falls, watch_errors
from support.parity_originals import needs_originals, reference

pytest.importorskip("torch")
pytest.importorskip("gymnasium")
pytest.importorskip("tqdm")

pytestmark = pytest.mark.usefixtures("one_thread")


@needs_originals
@pytest.mark.parametrize("kind", ["plain", "low_footprint", "prioritized"])
def test_atari_losses_equal_the_originals_bit_for_bit(kind):
    pytest.importorskip("ale_py")
    pytest.importorskip("cv2")
    from atari_dqn import train

    # The 2,500 steps wrap this ring.
    theirs, ours = (
        [loss.hex() for loss in train(module, kind, "Breakout", 500, capacity=1500, seed=1)]
        for module in (reference().load("replay_memory"), goreplay)
    )
    assert len(set(theirs)) == 500
    assert ours == theirs


def test_the_demo_learns_and_reports_what_replay_cost(capsys, monkeypatch):
    import cartpole_dqn

    monkeypatch.setattr(cartpole_dqn, "LEARN_START", 200)
    errors = watch_errors(monkeypatch, cartpole_dqn)
    cartpole_dqn.main(steps=500)
    assert_falls(errors, updates=150)
    assert "MB for 500 steps" in capsys.readouterr().out
