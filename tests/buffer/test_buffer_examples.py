"""The examples learn."""

import importlib
import re

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("gymnasium")

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.mark.parametrize(
    ("name", "lowest", "highest"), [("vector_dqn", 1, 500), ("pendulum_sac", -3300, 0)]
)
def test_an_example_updates_and_evaluates(name, lowest, highest, capsys, monkeypatch):
    pytest.importorskip("tqdm")
    example = importlib.import_module(name)
    monkeypatch.setattr(example, "WARM_UP", 5)
    example.main(["--steps", "30", "--episodes", "1"])
    assert lowest <= float(capsys.readouterr().out.removeprefix("evaluation return:")) <= highest
    untrained, trained = (next(example.train(steps, 0).parameters()) for steps in (5, 10))
    assert trained.isfinite().all()
    assert not torch.equal(untrained, trained)


def test_the_prioritized_example_sets_priorities(capsys):
    pytest.importorskip("stable_baselines3")
    example = importlib.import_module("prioritized_sac")
    model = example.main(["--steps", str(example.WARM_UP + 3), "--episodes", "1"])
    assert model.replay_buffer.stats()["priority_max"] > 1
    assert capsys.readouterr().out.startswith("evaluation return: -")


def test_hindsight_solves_bit_flipping_where_plain_dqn_does_not(capsys):
    pytest.importorskip("tqdm")
    importlib.import_module("bit_flip_dqn").main(["--bits", "14", "--rounds", "100"])
    with_hindsight, without = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert with_hindsight > 90
    assert without < 10


def test_the_world_model_learns_what_only_memory_can_tell(capsys):
    pytest.importorskip("tqdm")
    importlib.import_module("world_model").main(["--updates", "150"])
    assert float(re.findall(r"([\d.]+)%", capsys.readouterr().out)[0]) > 97
