"""Pickles that earlier releases wrote still open, whole."""

import copyreg
import gzip
import pickle

import numpy as np
import pytest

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
