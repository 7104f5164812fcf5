"""The TorchRL buffer opens the pickles and dumps of earlier releases."""

import gzip
import pickle
from pathlib import Path

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import assert_same

# isort: split
import pytest
import torch
from tensordict import TensorDict

from goreplay import Prioritized
from goreplay.integrations.torchrl import ReplayBuffer

STORED = Path(__file__).with_name("torchrl1.pkl.gz")


def batch(n):
    """Three steps from each of two environments. Their episodes go on into the next batch."""
    time = 3 * n + torch.arange(3.0) + torch.tensor([[0], [100]])
    ended = (time % 7 == 6)[..., None]
    after = {
        "observation": (time + 1)[..., None].repeat(1, 1, 9),
        "reward": time[..., None] / 4,
        "lives": time.long(),
        "terminated": ended,
        "done": ended,
    }
    entries = {
        "observation": time[..., None].repeat(1, 1, 9),
        "action": time.long() % 3,
        "td_error": time % 5 + 1,
        "collector": {"traj_ids": (time // 7).long()},
        "next": after,
    }
    return TensorDict(entries, batch_size=(2, 3))


def build():
    buffer = ReplayBuffer(20, batch_size=8, sampler=Prioritized(1), n_step=3, gamma=0.5, seed=1)
    for n in range(4):
        buffer.extend(batch(n))
    return buffer


def test_a_stored_pickle_goes_on_as_its_source_would():
    loaded, fresh = pickle.loads(gzip.decompress(STORED.read_bytes())), build()
    for n in range(4, 8):
        assert_same(loaded.sample(), fresh.sample())
        assert_same(loaded[:], fresh[:])
        loaded.extend(batch(n))
        fresh.extend(batch(n))
    assert loaded.stats()["episodes"] == fresh.stats()["episodes"] == 8


@pytest.mark.parametrize(("name", "beta"), [("torchrl1", 0.7), ("torchrl2", 0.4)])
def test_a_stored_dump_opens_with_the_attributes_that_it_has(name, beta):
    loaded = ReplayBuffer(20, sampler=Prioritized(1), n_step=3, gamma=0.5, beta=0.7)
    loaded.loads(STORED.with_name(name))
    assert loaded.beta == beta
    assert_same(loaded[:], build()[:])


if __name__ == "__main__":  # how the files were written; a new format gets new files
    with STORED.open("xb") as file:
        file.write(gzip.compress(pickle.dumps(build(), 4), mtime=0))
    build().dumps(STORED.with_name("torchrl2"))
