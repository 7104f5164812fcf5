"""The examples and the guide run."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("gymnasium")

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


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


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("page", ["guide.md", "inputs.md", "sequences.md", "hindsight.md"])
def test_a_guide_runs_from_top_to_bottom(page):
    run(page)


@pytest.mark.filterwarnings("ignore:.* is (set to )?None")
def test_the_page_on_offline_data_runs_on_a_real_minari_file(tmp_path, monkeypatch):
    minari, gym = pytest.importorskip("minari"), pytest.importorskip("gymnasium")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    states = np.random.default_rng(0).random((3, 6, 2))
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations={"observation": x, "goal": -x},
            actions=x[1:].astype(np.float32),
            rewards=[1.0] * 5,
            terminations=[False] * 5,
            truncations=[False] * 4 + [True],
        )
        for x in states
    ]
    box = gym.spaces.Box(-1, 1, (2,), np.float64)
    minari.create_dataset_from_buffers(
        "D4RL/pointmaze/umaze-v2",
        episodes,
        observation_space=gym.spaces.Dict({"observation": box, "goal": box}),
        action_space=gym.spaces.Box(-1, 1, (2,)),
    )
    loaded = [*run("offline.md")["from_minari"].episodes()]
    assert np.array_equal([x.next_obs["goal"] for x in loaded], -states[:, 1:])


@pytest.mark.filterwarnings("ignore:.* is (set to )?None")
def test_the_minari_recipe_takes_blackjacks_tuples(tmp_path, monkeypatch):
    minari, gym = pytest.importorskip("minari"), pytest.importorskip("gymnasium")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, games = gym.make("Blackjack-v1"), []
    for seed in range(30):
        hands, over = [env.reset(seed=seed)[0]], False
        while not over:
            hand, _, over, *_ = env.step(1)
            hands.append(hand)
        games.append(np.array(hands))
    # A first game with as many steps as a hand has numbers could be read either way round.
    games.sort(key=lambda hands: len(hands) != 4)
    assert {2, 3, 4} <= {*map(len, games)}
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=tuple(hands.T),
            actions=np.ones(steps := len(hands) - 1, np.int64),
            rewards=[0.0] * steps,
            terminations=[False] * (steps - 1) + [True],
            truncations=[False] * steps,
        )
        for hands in games
    ]
    minari.create_dataset_from_buffers("D4RL/pointmaze/umaze-v2", episodes, env)
    for hands, got in zip(games, run("offline.md")["from_minari"].episodes(), strict=True):
        assert np.array_equal(np.stack(got.obs, 1), hands[:-1])
        assert np.array_equal(np.stack(got.next_obs, 1), hands[1:])


def run(page):
    text, names = (DOCS / page).read_text(encoding="utf-8"), {}
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    assert len(blocks) == text.count("```python") > 0
    for block in blocks:
        lines_before = "\n" * text.count("\n", 0, block.start(1))  # for tracebacks
        exec(compile(lines_before + block[1], str(DOCS / page), "exec"), names)
    return names
