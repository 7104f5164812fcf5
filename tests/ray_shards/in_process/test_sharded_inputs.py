"""A ShardedReplayBuffer takes all that a ReplayBuffer does."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support import format3_specimens as specimens
from support import sharded_kit as kit
from support.buffer_model import assert_same
from support.sharded_kit import ShardedReplayBuffer

pytestmark = kit.MARKS
STORED = specimens.FOLDER.with_name("sharded3")


def content(buffer):
    ids = buffer.ids()
    return [vars(replace(x, ids=None)) for x in (buffer.get(ids), buffer.get_sequences(ids, 3))]


def assert_alike(sharded, plain):
    for got, expected in zip(content(sharded), content(plain), strict=True):
        assert_same(got, expected)


@pytest.mark.parametrize("name", specimens.SPECIMENS)
def test_varying_leaves_agents_and_conversions_by_key(name, tmp_path):
    with specimens.build(name, ShardedReplayBuffer, 40, shards=2, write_batch=5) as sharded:
        sharded.save(tmp_path)
        assert_alike(sharded, specimens.build(name, capacity=40))
    number = 6 if name == "by_key" else 3  # its steps have a vector too
    assert json.loads((tmp_path / "manifest.json").read_text())["format"] == number


def test_a_stored_folder_of_format_3_opens(tmp_path):
    with ShardedReplayBuffer.load(shutil.copytree(STORED, tmp_path / "stored")) as loaded:
        assert_alike(loaded, specimens.build("varying", capacity=40))


def test_rows_of_several_shards_are_joined_in_the_order_asked():
    space = {"say": str, "points": specimens.SPACE["points"]}
    obs = [{"a": {"say": "x" * n, "points": np.full((n, 3), n)}, "b": n} for n in range(5)]
    reward, ended = [{"a": n, "b": 0} for n in range(5)], [{"a": True, "b": False}] * 5
    step, options = (obs, range(5), reward, obs, ended), {"observation_space": {"a": space}}
    plain = ReplayBuffer(9, **options)
    with ShardedReplayBuffer(9, shards=3, **options) as sharded:
        for buffer in (plain, sharded):
            buffer.add_vector(*step, stream=0)
        batch = sharded.sample(20)
    expected = plain.get(batch.action)
    assert_same(*(vars(replace(x, ids=None)) for x in (batch, expected)))


def test_a_list_of_tuples_is_steps():
    hands, number = [(12, 5, 0), (15, 5, 0), (19, 5, 0)], np.int64(0)
    with ShardedReplayBuffer(9, shards=1, observation_space=(number,) * 3) as sharded:
        sharded.extend(hands, [0] * 3, [0] * 3, hands, np.ones((3, 1), bool))
        assert_same(sharded.get(sharded.ids()).obs, tuple(np.array(hands).T))


@pytest.mark.parametrize("write_batch", [1, 64])
def test_end_episode_ends_the_rows(write_batch):
    with ShardedReplayBuffer(9, shards=2, n_step=2, write_batch=write_batch) as sharded:
        for reward in (1, 100):
            sharded.add_vector([0, 0], [0, 0], [reward] * 2, [0, 0], [False] * 2)
            sharded.end_episode()
        assert sorted(sharded.get(sharded.ids()).reward) == [1, 1, 100, 100]


def test_shards_may_cut_a_window_differently():
    numbers = np.random.default_rng(0).random((2, 100), np.float32)
    obs, next_obs = numbers[:, :80], np.stack([numbers[0, 20:], numbers[0, :80]])
    with ShardedReplayBuffer(9, shards=2) as sharded:
        sharded.add_vector(obs, [0, 1], [0, 0], next_obs, [False] * 2, stream=0)
        batch = sharded.sample(40)
    assert_same((batch.obs, batch.next_obs), (obs[batch.action], next_obs[batch.action]))


def test_independent_steps_and_flat_windows():
    numbers = np.random.default_rng(0).random(10_400)
    windows = np.lib.stride_tricks.sliding_window_view(numbers, 400)[::100]
    with ShardedReplayBuffer(100, shards=1, n_step=3) as sharded:
        steps = (windows[:-1], [0] * 100, [1] * 100, windows[1:], [False] * 100)
        sharded.extend(*steps, independent=True)
        assert sharded.get(sharded.ids()).reward.tolist() == [1] * 100
        assert sharded.stats()["frames"] == 104


if __name__ == "__main__":  # how the folder was written; a new format gets a new folder
    STORED.mkdir()
    with kit.puppets():
        specimens.build("varying", ShardedReplayBuffer, 40, shards=2).save(STORED)
