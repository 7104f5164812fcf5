"""Stored arrays with a structured dtype. `python test_stored_structured.py` wrote them once."""

import pickle
from pathlib import Path

import numpy as np

import goreplay
from support.zeros_kit import dense, is_dense

FOLDER = Path(__file__).with_name("structured1")
DTYPE = np.dtype([("t", "<i4"), ("obs", [("pixels", "u1", (24, 24)), ("speed", "<f4", 2)])])


def write(array):
    array[1] = 7, (np.arange(576).reshape(24, 24) % 251, (0.5, -1.0))
    array[-1]["t"] = -3
    return array


def test_stored_arrays_have_their_dtype_and_numbers():
    real = write(np.zeros(5, DTYPE))
    pickled = pickle.loads((FOLDER / "zeros.pkl").read_bytes())
    for arrays in pickled, goreplay.zeros.load_all(FOLDER / "zeros.safetensors"):
        assert list(map(is_dense, arrays)) == [False, True]
        assert [(x.dtype, x[:].tobytes()) for x in arrays] == [(DTYPE, real.tobytes())] * 2


if __name__ == "__main__":
    FOLDER.mkdir()
    first = write(goreplay.zeros(5, DTYPE, compress=True))
    second = write(dense(5, DTYPE, share=first))
    first.save(FOLDER / "zeros.safetensors", second)
    (FOLDER / "zeros.pkl").write_bytes(pickle.dumps([first, second], 4))
