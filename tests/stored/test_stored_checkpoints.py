"""Checkpoints that earlier releases wrote still open, whole."""

import json
import re

import pytest

from support import record_specimens, specimens
from support.platforms import CAN_SHARE


@pytest.mark.parametrize("version", range(1, specimens.CHECKPOINT_FORMAT + 1))
@pytest.mark.parametrize("name", specimens.SPECIMENS)
def test_a_stored_checkpoint_goes_on_as_its_source_would(name, version):
    source = specimens.build(name)
    options = {"shared": False} if name == "vector buffer" and not CAN_SHARE else {}
    loaded = type(source).load(specimens.checkpoint_of(name, version), **options)
    assert specimens.continuation(name, loaded) == specimens.continuation(name, source)


@pytest.mark.parametrize("name", specimens.SPECIMENS)
def test_what_is_written_now_has_the_keys_of_the_newest_stored_format(name, tmp_path):
    """Other keys need a new format number, or earlier releases could misread the files."""
    specimens.build(name).save(now := tmp_path / "now")
    stored = specimens.checkpoint_of(name, specimens.CHECKPOINT_FORMAT)
    version, keys = version_and_keys(stored)
    # Earlier releases read 0 for these counts, which only served their warnings.
    retired = {"restarts", "recent_start", "recent_breaks", "final_streak"}
    assert version_and_keys(now) == (version, keys - retired)


@pytest.mark.parametrize("name", record_specimens.IN_CHECKPOINTS)
def test_a_stored_checkpoint_with_records_goes_on_as_its_source_would(name):
    source = record_specimens.build(name)
    loaded = type(source).load(record_specimens.checkpoint_of(name))
    expected = record_specimens.continuation(name, source)
    assert record_specimens.continuation(name, loaded) == expected


@pytest.mark.parametrize("name", record_specimens.IN_CHECKPOINTS)
def test_what_is_written_now_with_records_has_the_keys_of_format_2(name, tmp_path):
    record_specimens.build(name).save(now := tmp_path / "now")
    version, keys = version_and_keys(record_specimens.checkpoint_of(name))
    assert version == "2"
    assert version_and_keys(now) == (version, keys)


def version_and_keys(path):
    metadata = header(path)["__metadata__"]
    return metadata["version"], set(re.findall(r'"(\w+)":', "".join(metadata.values())))


def header(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


@pytest.mark.parametrize(
    "path",
    [specimens.checkpoint_of(name, specimens.CHECKPOINT_FORMAT) for name in specimens.SPECIMENS]
    + [record_specimens.checkpoint_of(name) for name in record_specimens.IN_CHECKPOINTS],
    ids=lambda path: path.stem,
)
def test_the_safetensors_library_opens_each(path):
    library = pytest.importorskip("safetensors.numpy")
    assert {"__metadata__", *library.load_file(path)} == header(path).keys()
