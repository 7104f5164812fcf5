"""Files of buffers whose vectors are chained. `python test_stored_vectors.py` wrote them once."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer
from support.buffer_model import assert_same

FOLDER = Path(__file__).with_name("vectors6")


def observation(number):
    wide = (np.arange(70, dtype=np.float32) + 70 * number) / 64 + 1 / 1024
    return {"joints": wide[:9], "lidar": wide, "touch": np.int8(number % 5)}


def add(buffer, steps):
    """Two streams take turns, and each has an episode of five steps."""
    for n in steps:
        at = 100 * (n % 2) + n // 2 + n // 10
        buffer.add(observation(at), n, n, observation(at + 1), n // 2 % 5 == 4, stream=n % 2)
    return buffer


def build():
    return add(ReplayBuffer(19, sampler=Prioritized(), n_step=3, seed=1), range(27))


@pytest.mark.parametrize("name", ["vectors.safetensors", "vectors.pkl"])
def test_a_stored_buffer_goes_on_as_its_source_would(name):
    path = FOLDER / name
    loaded = pickle.loads(path.read_bytes()) if name.endswith("pkl") else ReplayBuffer.load(path)
    source = build()
    for steps in (range(0), range(27, 33)):
        assert_same(*(vars(add(x, steps).sample(60)) for x in (loaded, source)))


def test_an_earlier_release_is_told_to_upgrade(tmp_path):
    build().save(tmp_path / "now")
    assert b'"version":"6"' in (tmp_path / "now").read_bytes()
    assert b"\x8c\x06format\x94K\x06" in pickle.dumps(build(), 4)


if __name__ == "__main__":
    FOLDER.mkdir()
    build().save(FOLDER / "vectors.safetensors")
    (FOLDER / "vectors.pkl").write_bytes(pickle.dumps(build()))
