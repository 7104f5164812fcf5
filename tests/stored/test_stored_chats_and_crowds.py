"""Files of format 6 with lists of texts, or over 256 arrays. Running this file wrote them once."""

import gzip
import pickle
from pathlib import Path

import pytest

from goreplay import Ragged, ReplayBuffer
from goreplay._cli import main
from support.buffer_model import assert_same

FOLDER = Path(__file__).with_name("chats_and_crowds6")
OBSERVATIONS = {
    "chat": lambda t: {"said": ["né", "", "go"][: t % 4], "raw": [b"\0\xff"] * t},
    "crowd": lambda t: dict.fromkeys(range(256), t),
}
SPACES = {"chat": {"said": Ragged((), str), "raw": Ragged((), bytes)}}


def add(buffer, name, steps):
    for t in steps:
        buffer.add(OBSERVATIONS[name](t), t, t, OBSERVATIONS[name](t + 1), False)
    return buffer


def build(name):
    return add(
        ReplayBuffer(3, n_step=2, seed=1, observation_space=SPACES.get(name)), name, range(4)
    )


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_a_stored_buffer_goes_on_as_its_source_would(name):
    pickled = pickle.loads(gzip.decompress((FOLDER / f"{name}.pkl.gz").read_bytes()))
    for loaded in (pickled, ReplayBuffer.load(FOLDER / f"{name}.safetensors")):
        assert_same(*(vars(add(x, name, [4]).sample(9)) for x in (loaded, build(name))))


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_an_earlier_release_is_told_to_upgrade(name, tmp_path):
    build(name).save(tmp_path / "now")
    assert b'"version":"6"' in (tmp_path / "now").read_bytes()


def test_256_arrays_keep_the_first_format(tmp_path):
    (buffer := ReplayBuffer(1)).add(obs := dict.fromkeys(range(255), 0), 0, 0, obs, False)
    buffer.save(tmp_path / "now")
    assert b'"version":"1"' in (tmp_path / "now").read_bytes()


def test_inspect_names_a_list_of_texts(capsys):
    main(["inspect", str(FOLDER / "chat.safetensors")])
    (line,) = (x for x in capsys.readouterr().out.splitlines() if " obs.said" in f" {x}")
    assert {"(varies)", "str"} <= {*line.split()}


if __name__ == "__main__":
    FOLDER.mkdir()
    for name in OBSERVATIONS:
        build(name).save(FOLDER / f"{name}.safetensors")
        (FOLDER / f"{name}.pkl.gz").write_bytes(
            gzip.compress(pickle.dumps(build(name), 4), mtime=0)
        )
