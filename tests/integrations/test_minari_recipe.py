"""The manual's recipe for Minari, on real files."""

import numpy as np
import pytest

from support import manual

gym = pytest.importorskip("gymnasium")
pytest.importorskip("minari")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return lambda: manual.names_after("load_dataset(")["from_minari"].episodes()


def test_it_takes_dicts(load):
    states = manual.store_maze()
    assert np.array_equal([x.next_obs["goal"] for x in load()], -states[:, 1:])


def test_it_takes_blackjacks_tuples(load):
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
        {
            "observations": tuple(hands.T),
            "actions": np.ones(steps := len(hands) - 1, np.int64),
            "rewards": [0.0] * steps,
            "terminations": [False] * (steps - 1) + [True],
            "truncations": [False] * steps,
        }
        for hands in games
    ]
    manual.store_dataset(episodes, env=env)
    for hands, got in zip(games, load(), strict=True):
        assert np.array_equal(np.stack(got.obs, 1), hands[:-1])
        assert np.array_equal(np.stack(got.next_obs, 1), hands[1:])
