"""Pickles that earlier releases wrote still open, whole."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

from goreplay import _stored

torch = pytest.importorskip("torch")

import specimens  # noqa: E402


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | torch.Tensor):
        return str(value.dtype), repr(value.tolist())
    return repr(value)


def continuation(name, specimen):
    specimens.seed()
    _, add, sample = specimens.SPECIMENS[name]
    samples = [sample(specimen)]
    for n in range(12, 16):
        add(specimen, n)
        samples.append(sample(specimen))
    return plain(samples)


@pytest.mark.parametrize("version", range(1, _stored.PICKLE_FORMAT + 1))
@pytest.mark.parametrize("name", specimens.SPECIMENS)
def test_a_stored_pickle_goes_on_as_its_source_would(name, version):
    stored = gzip.decompress(Path(__file__).with_name(f"format{version}.pkl.gz").read_bytes())
    loaded = pickle.loads(pickle.loads(stored)[name])
    assert continuation(name, loaded) == continuation(name, specimens.build(name))


def test_a_newer_format_is_named():
    memory = specimens.build("plain")
    state = memory._rows.__getstate__() | {"format": _stored.PICKLE_FORMAT + 1}
    with pytest.raises(ValueError, match="newer goreplay"):
        memory._rows.__setstate__(state)
    assert len(memory) == 7


def test_a_memory_whose_priorities_are_missing_is_refused():
    rows = specimens.build("prioritized")._rows
    state = rows.__getstate__()
    state["content"]["priorities"] = []
    with pytest.raises(ValueError, match="7 steps came with 0 priorities"):
        rows.__setstate__(state)
