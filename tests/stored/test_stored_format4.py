"""Files of buffers with `check_wiring=False`. `python test_stored_format4.py` wrote them once."""

import pickle
from pathlib import Path

import pytest

from goreplay import ReplayBuffer

FOLDER = Path(__file__).with_name("format4")


def add(buffer, steps):
    for n in steps:
        buffer.add(n, 0, n, n, False)  # as an environment that reuses its array gives them
    return buffer


def build():
    return add(ReplayBuffer(9, n_step=2, check_wiring=False, seed=1), range(12))


@pytest.mark.parametrize("name", ["unchecked.safetensors", "unchecked.pkl"])
def test_a_stored_buffer_goes_on_as_its_source_would(name):
    path = FOLDER / name
    loaded = pickle.loads(path.read_bytes()) if name.endswith("pkl") else ReplayBuffer.load(path)
    ours, theirs = (add(x, range(12, 40)).sample(20) for x in (loaded, build()))
    assert ours.obs.tolist() == theirs.obs.tolist()


def test_an_earlier_release_is_told_to_upgrade(tmp_path):
    build().save(tmp_path / "now")
    assert b'"version":"4"' in (tmp_path / "now").read_bytes()
    assert b"\x8c\x06format\x94K\x04" in pickle.dumps(build(), 4)


if __name__ == "__main__":
    FOLDER.mkdir()
    build().save(FOLDER / "unchecked.safetensors")
    (FOLDER / "unchecked.pkl").write_bytes(pickle.dumps(build()))
