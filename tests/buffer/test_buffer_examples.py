"""The examples learn."""

import importlib
import re

import pytest

from support.example_kit import assert_falls, watch_errors

torch = pytest.importorskip("torch")
pytest.importorskip("gymnasium")
pytest.importorskip("tqdm")

pytestmark = pytest.mark.usefixtures("one_thread")


def test_the_vector_example_lowers_its_errors(monkeypatch):
    example = importlib.import_module("vector_dqn")
    monkeypatch.setattr(example, "WARM_UP", 20)
    errors = watch_errors(monkeypatch, example)
    example.main(["--steps", "100", "--episodes", "1"])
    assert_falls(errors, updates=80)


def test_sac_lowers_its_critics_loss_and_moves_its_actor(monkeypatch):
    example = importlib.import_module("pendulum_sac")
    losses, descend = [], example.descend

    def watched(optimizer, loss):
        before = (weights := optimizer.param_groups[0]["params"][0]).clone()
        descend(optimizer, loss)
        assert not torch.equal(weights, before)
        losses.append(loss.item())

    monkeypatch.setattr(example, "WARM_UP", 20)
    monkeypatch.setattr(example, "descend", watched)
    example.main(["--steps", "60", "--episodes", "1"])
    assert_falls(losses[::2], updates=40)  # the critics and the actor take turns


@pytest.mark.parametrize("name", ["cartpole_dqn", "vector_dqn"])
def test_an_evaluation_tells_a_good_policy_from_its_opposite(name):
    def towards_the_fall(obs):
        return (obs @ torch.tensor([0.1, 0.5, 10, 2])) * torch.tensor([-1, 1])

    evaluate = importlib.import_module(name).evaluate
    assert evaluate(towards_the_fall, 2) == 500
    assert evaluate(lambda obs: -towards_the_fall(obs), 2) < 12


def test_the_prioritized_example_sets_priorities():
    pytest.importorskip("stable_baselines3")
    example = importlib.import_module("prioritized_sac")
    model = example.main(["--steps", str(example.WARM_UP + 3), "--episodes", "1"])
    assert model.replay_buffer.stats()["priority_max"] > 1


def test_hindsight_solves_bit_flipping_where_plain_dqn_does_not(capsys):
    importlib.import_module("bit_flip_dqn").main(["--bits", "14", "--rounds", "100"])
    with_hindsight, without = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert with_hindsight > 90
    assert without < 10


def test_the_world_model_learns_what_only_memory_can_tell(capsys):
    importlib.import_module("world_model").main(["--updates", "150"])
    assert float(re.findall(r"([\d.]+)%", capsys.readouterr().out)[0]) > 97
