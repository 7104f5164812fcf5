"""The drop-in classes copy values of any numeric type, compress, and warn of a misplaced seed."""

import pickle

import numpy as np
import pytest

from goreplay import ReplayBuffer, ReplayMemory
from goreplay._cli import main
from goreplay._native.handle import Engine
from support.checkpoint_kit import forge
from support.container_kit import exact

torch = pytest.importorskip("torch")

from support.adapters import ADAPTERS, stack  # noqa: E402

REWARDS = [torch.tensor([0]), torch.tensor([0.9]), 1, np.float32(2), None, torch.ones(2, 50)]


def varied(n):
    state = np.full((2, 40), n, np.float64 if n % 5 == 0 else np.float32)
    return state, n, None if n % 4 == 3 else state + 1, REWARDS[n % len(REWARDS)]


def stored(memory):
    return exact([tuple(step) for step in sorted(memory.memory, key=lambda step: step.action)])


@pytest.mark.parametrize("compress", [False, True])
def test_values_that_vary_are_copied_saved_and_pickled(compress, tmp_path):
    memory = ReplayMemory(7, compress=compress)
    for n in range(30):
        memory.push(*(step := varied(n)))
        step[0][:] = -1
        memory.save(tmp_path / "run")
        memory = (
            ReplayMemory.load(tmp_path / "run") if n % 2 else pickle.loads(pickle.dumps(memory))
        )
        assert stored(memory) == exact([varied(at) for at in range(max(n - 6, 0), n + 1)])
        assert not memory._rows._kept


def test_a_step_can_have_both_a_copied_and_a_kept_value():
    memory = ReplayMemory(2)
    memory.push(0, 0, 0, 0)
    memory.push(0.5, 1, "kept", torch.ones(1))
    assert stored(memory) == exact([(0, 0, 0, 0), (0.5, 1, "kept", torch.ones(1))])


def test_a_varying_reward_costs_little():
    memory = ReplayMemory(5000)
    for n in range(5000):
        memory.push(torch.zeros(1, 4), torch.tensor([[n]]), None, REWARDS[n > 0])
    assert memory._rows.state().bytes / 5000 < 110
    assert memory.sample_batch(5000).reward.sum() == pytest.approx(0.9 * 4999)


def test_low_footprint_gives_each_stack_the_reward_of_its_own_step():
    memory = ReplayMemory(20, low_footprint=True)
    for n in range(30):
        memory.push(stack(n), n, stack(n + 1), n / 2 if n % 2 else n)
    for step in memory.sample(10):
        assert exact(step.reward) == exact(step.action / 2 if step.action % 2 else step.action)


def test_only_a_checkpoint_with_such_values_needs_format_2(tmp_path):
    memory, versions = ReplayMemory(2), []
    for reward in REWARDS[:2]:
        memory.push(0, 0, None, reward)
        memory.save(tmp_path / "run")
        forge(tmp_path / "run", "version", lambda version: versions.append(version) or version)
    ReplayBuffer(1).save(tmp_path / "run")
    forge(tmp_path / "run", "version", lambda version: versions.append(version) or version)
    assert versions == ["1", "2", "1"]


@pytest.mark.parametrize(
    ("key", "old", "new"),
    [
        ("description", '"variants":', '"others":'),
        ("description", '"float32"', '"float64"'),
        ("description", '["none"]', '["object"]'),
        ("description", '"frames":0,"frame_size":0', '"frames":9,"frame_size":9'),
        ("content", '"records":1', '"records":2'),
        ("content", '"length":2', '"length":1'),
        ("content", '"lists"', '"others"'),
    ],
)
def test_forged_variants_are_damage(key, old, new, tmp_path):
    memory = ReplayMemory(2)
    for reward in REWARDS[:2]:
        memory.push(0, 0, None, reward)
    memory.save(tmp_path / "run")
    forge(tmp_path / "run", key, lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match="damaged"):
        ReplayMemory.load(tmp_path / "run")


def test_the_inspector_counts_rewards_of_every_type(tmp_path, capsys):
    memory = ReplayMemory(9)
    for reward, after in [(torch.tensor([1]), 0), (torch.tensor([0.5]), 0.5), (2, None)]:
        memory.push(0, 0, after, reward)
    memory.save(tmp_path / "run")
    assert main(["inspect", str(tmp_path / "run"), "--html", str(tmp_path / "page")]) == 0
    report = capsys.readouterr().out
    assert "1 (1 ended)" in report
    assert "min 3.5, median 3.5" in report


@pytest.mark.parametrize("name", ADAPTERS)
def test_every_class_compresses_and_draws_the_same(name, tmp_path):
    adapter = ADAPTERS[name]
    plain = adapter.make(100, 100)
    small = adapter.make(100, 100, cls=lambda *args: adapter.cls(*args, compress=True))
    small.save(tmp_path / "run")
    small = adapter.cls.load(tmp_path / "run")
    assert adapter.draws(small) == adapter.draws(plain)
    assert small._rows.state().bytes < plain._rows.state().bytes / 5


def test_a_seed_in_the_place_of_low_footprint_raises():
    with pytest.raises(ValueError, match=r"123456.*goreplay check"):
        ReplayMemory(1000, 123456)
    assert [ReplayMemory(9, flag).low_footprint for flag in (0, 1, True, None)] == [
        0,
        1,
        True,
        None,
    ]


@pytest.mark.parametrize("abandoned", ["text", 2.5])
def test_an_interrupted_first_push_leaves_no_value_for_the_next(abandoned, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    memory, state = ReplayMemory(4), np.zeros(2)
    monkeypatch.setattr(Engine, "publish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        memory.push(state, "text", abandoned, abandoned)
    monkeypatch.undo()
    memory.push(state, None, None, None)
    memory.push(state, 1, 2.5, 2.5)
    assert [tuple(step)[1:] for step in memory.memory] == [(None, None, None), (1, 2.5, 2.5)]
