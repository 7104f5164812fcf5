"""Pickles of a zeros in each layout. `python test_stored_zeros.py` wrote them once."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

import goreplay
from support.container_kit import exact
from support.zeros_kit import is_dense

FILE = Path(__file__).with_name("zeros2.pkl.gz")
# Dense in several chunks, packed along two axes, packed along one, and turned dense along two.
SHAPES = [(3000, 9), (3, 40, 4, 12, 12), (5, 4, 12, 12), (2, 40, 4, 12, 12)]


def write(arrays, typed):
    for array in arrays:
        row = tuple(array.shape[1:])
        array[1] = typed(np.arange(np.prod(row), dtype=np.float32).reshape(row) % 251)
        array[-1] = -0.0
    return arrays


def kit(library):
    if library == "numpy":
        return np, np.asarray
    torch = pytest.importorskip("torch")
    return torch, torch.from_numpy


def build(library):
    module, typed = kit(library)
    first = goreplay.zeros(SHAPES[0], module.float32)
    others = [goreplay.zeros(shape, module.float32, share=first) for shape in SHAPES[1:]]
    arrays = write([first, *others], typed)
    arrays[-1]._turn_dense()
    return arrays


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_stored_arrays_have_their_numbers_and_still_share(library):
    module, typed = kit(library)
    loaded = pickle.loads(pickle.loads(gzip.decompress(FILE.read_bytes()))[library])
    assert list(map(is_dense, loaded)) == [True, False, False, True]
    assert {x.stats()["frames"] for x in loaded} == {build(library)[0].stats()["frames"]}
    real = write([module.zeros(shape, dtype=module.float32) for shape in SHAPES], typed)
    for arrays in loaded, real:
        arrays[2][0] = arrays[1][1, 7]
        arrays[1][:, 3] = arrays[2][1]
    assert [exact(x[:]) for x in loaded] == list(map(exact, real))


if __name__ == "__main__":
    with FILE.open("xb") as file:
        pickles = {library: pickle.dumps(build(library), 4) for library in ("numpy", "torch")}
        file.write(gzip.compress(pickle.dumps(pickles, 4)))
