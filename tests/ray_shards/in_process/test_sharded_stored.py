"""A ShardedReplayBuffer opens the checkpoint folders of earlier releases."""

import shutil
from pathlib import Path

import numpy as np

from goreplay import Prioritized, RateLimit
from support import sharded_kit as kit
from support.sharded_kit import ShardedReplayBuffer, assert_same

pytestmark = kit.MARKS
STORED = Path(__file__).parents[2] / "stored" / "sharded1"


def add(buffer, n):
    def obs(at):
        return {"pixels": np.full((8, 8), at, np.uint8), "pose": np.float32([at, stream])}

    stream, at = n % 3, n // 3
    extras = {"hidden": np.float16([n])}
    buffer.add(obs(at), n, n / 2, obs(at + 1), n == 10, stream=stream, error=n + 1, extras=extras)


def build():
    buffer = ShardedReplayBuffer(
        24,
        shards=2,
        sampler=Prioritized(1),
        n_step=2,
        gamma=0.5,
        history_length=2,
        obs_divisor=255,
        rate_limit=RateLimit(100, timeout=5, slack=10_000),
        seed=1,
    )
    for n in range(24):
        add(buffer, n)
    buffer.flush()
    return buffer


def content(buffer):
    """Ids are left out: each life of a shard has its own."""
    stats = buffer.stats()
    figures = {name: stats[name] for name in ("size", "added", "episodes", "priority_total")}
    return {**vars(buffer.get(buffer.ids())), "ids": None, **figures}


def test_a_stored_checkpoint_goes_on_as_its_source_would(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    with ShardedReplayBuffer.load(folder) as loaded, build() as fresh:
        for n in range(24, 30):
            assert_same(content(loaded), content(fresh))
            add(loaded, n)
            add(fresh, n)
        assert content(loaded)["episodes"] == 4


def test_shards_that_have_ordered_their_agents_otherwise_than_the_manifest(tmp_path):
    """The first release wrote this folder, from steps whose actions named "b" first."""
    folder = shutil.copytree(STORED.with_name("sharded3_agents"), tmp_path / "stored")
    for shards in (3, 2):
        with ShardedReplayBuffer.load(folder, shards=shards) as loaded:
            both = {"a": 0, "b": 0}
            loaded.add(both, both, {"a": 1, "b": 2}, both, {"a": False, "b": True}, stream=2)
            batch = loaded.get(loaded.ids())
        assert {agent: x.tolist() for agent, x in batch.reward.items()} == {
            "a": [1] * 3,
            "b": [2] * 3,
        }
        assert batch.terminated["b"].all()


if __name__ == "__main__":  # how the folder was written; a new format gets a new folder
    STORED.mkdir()
    with kit.puppets(), build() as source:
        source.save(STORED)
