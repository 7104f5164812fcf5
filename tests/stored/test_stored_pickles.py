"""Pickles that earlier releases wrote still open, whole."""

import copyreg
import gzip
import pickle
import pickletools

import numpy as np
import pytest

from goreplay import Prioritized, RateLimit, Uniform
from goreplay._checkpoint import storing
from support import record_specimens, specimens


@pytest.mark.parametrize("version", range(1, storing.PICKLE_FORMAT + 1))
@pytest.mark.parametrize("name", specimens.SPECIMENS)
def test_a_stored_pickle_goes_on_as_its_source_would(name, version):
    if name == "mxnet_memory" and np.__version__.startswith("1."):
        pytest.skip("NumPy 1 cannot unpickle the RandomState that NumPy 2 wrote")
    expected = specimens.continuation(name, specimens.build(name, odd=True))
    stored = gzip.decompress((specimens.FOLDER / f"format{version}.pkl.gz").read_bytes())
    assert specimens.continuation(name, pickle.loads(pickle.loads(stored)[name])) == expected


@pytest.mark.parametrize("name", record_specimens.IN_PICKLES)
def test_a_stored_container_or_tree_goes_on_as_its_source_would(name):
    expected = record_specimens.continuation(name, record_specimens.build(name))
    stored = pickle.loads(gzip.decompress(record_specimens.PICKLES.read_bytes()))
    assert record_specimens.continuation(name, pickle.loads(stored[name])) == expected


def test_a_new_pickle_names_only_frozen_globals():
    """Moving one of these breaks users' pickles. docs/internals/formats.md lists them."""
    values = [specimens.build(name) for name in specimens.SPECIMENS]
    values += [specimens.build("nested buffer").sample(1), specimens.build("plain").sample(1)]
    values += [record_specimens.build(name) for name in record_specimens.IN_PICKLES]
    values += [Uniform(), Prioritized(), RateLimit(1)]
    operations = pickletools.genops(pickle.dumps(values, 2))
    names = {name.replace(" ", ".") for code, name, _ in operations if code.name == "GLOBAL"}
    assert {name.removeprefix("goreplay.") for name in names if name.startswith("goreplay")} == {
        "_stored.ItemTable",
        "_stored.restore_core",
        "batch.Batch",
        "buffer.ReplayBuffer",
        "_stored.Rows",
        "compat.mxnet_memory.ReplayMemory",
        "compat.prioritized_memory.PrioritizedReplayMemory",
        "compat.replay_memory.PrioritizedReplayBuffer",
        "compat.replay_memory.PrioritizedReplayBuffer_slow",
        "compat.replay_memory.ReplayMemory",
        "compat.replay_memory.Transition",
        "compat.td_memory.ReplayMemory",
        "compat.trees.MinSegmentTree",
        "compat.trees.SumSegmentTree",
        "compat.trees.SumTree",
        "compat.utils_memory.Prioritized_ReplayMemory",
        "containers.arrays.zeros",
        "containers.deques.deque",
        "containers.lists.List",
        "rate_limit.RateLimit",
        "samplers.Prioritized",
        "samplers.Uniform",
    }


@pytest.fixture(params=["nested buffer", "td_memory"])
def pickled(request):
    """A pickle's state, and what restores it."""
    specimen = specimens.build(request.param)
    if request.param == "td_memory":
        return specimen._rows.__getstate__(), specimen._rows.__setstate__
    restore, (state,) = copyreg.dispatch_table[type(specimen._core)](specimen._core)
    return state, restore


def test_a_newer_format_asks_for_an_upgrade(pickled):
    state, restore = pickled
    with pytest.raises(ValueError, match=r"format 1000.*newer goreplay.*upgrade"):
        restore(state | {"format": 1000})


def test_damaged_content_is_refused(pickled):
    state, restore = pickled
    (data,) = state["content"]
    flipped = data[:-200] + bytes([data[-200] ^ 1]) + data[-199:]
    for content, cause in [([flipped], "checksum"), ([data[:-1]], "truncated"), (None, "damaged")]:
        with pytest.raises(ValueError, match=f"cannot unpickle.*{cause}"):
            restore(state | {"content": content})
    restore(state | {"content": [data[:5], data[5:-200], data[-200:]]})
