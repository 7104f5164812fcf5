"""Checkpoints that earlier releases wrote still open, whole."""

import json
import re

import pytest

from support import specimens


@pytest.mark.parametrize("version", range(1, specimens.CHECKPOINT_FORMAT + 1))
@pytest.mark.parametrize("name", specimens.SPECIMENS)
def test_a_stored_checkpoint_goes_on_as_its_source_would(name, version):
    source = specimens.build(name)
    loaded = type(source).load(specimens.checkpoint_of(name, version))
    assert specimens.continuation(name, loaded) == specimens.continuation(name, source)


@pytest.mark.parametrize("name", specimens.SPECIMENS)
def test_what_is_written_now_has_the_keys_of_the_newest_stored_format(name, tmp_path):
    """Other keys need a new format number, or earlier releases could misread the files."""
    specimens.build(name).save(now := tmp_path / "now")
    stored = specimens.checkpoint_of(name, specimens.CHECKPOINT_FORMAT)
    assert version_and_keys(now) == version_and_keys(stored)


def version_and_keys(path):
    metadata = header(path)["__metadata__"]
    return metadata["version"], set(re.findall(r'"(\w+)":', "".join(metadata.values())))


def header(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


@pytest.mark.parametrize("name", specimens.SPECIMENS)
def test_the_safetensors_library_opens_each(name):
    library = pytest.importorskip("safetensors.numpy")
    path = specimens.checkpoint_of(name, specimens.CHECKPOINT_FORMAT)
    assert {"__metadata__", *library.load_file(path)} == header(path).keys()
