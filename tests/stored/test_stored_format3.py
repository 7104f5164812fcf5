"""Files with varying leaves, flags by agent or conversions by key."""

import gzip
import json
import pickle
import shutil

import numpy as np
import pytest

from goreplay import ReplayBuffer
from goreplay._cli import main
from support import format3_specimens as specimens
from support.buffer_model import assert_same
from support.checkpoint_kit import forge

each = pytest.mark.parametrize("name", specimens.SPECIMENS)


def version(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["version"]


@each
@pytest.mark.parametrize("pickled", [False, True])
def test_a_stored_buffer_goes_on_as_its_source_would(name, pickled):
    source, add = specimens.build(name), specimens.SPECIMENS[name][1]
    if pickled:
        loaded = pickle.loads(pickle.loads(gzip.decompress(specimens.PICKLES.read_bytes()))[name])
    else:
        loaded = ReplayBuffer.load(specimens.FOLDER / f"{name}.safetensors")
    for n in range(12, 16):
        assert_same(vars(loaded.sample(20)), vars(source.sample(20)))
        add(loaded, n)
        add(source, n)
        for count in ("frames", "episodes", "unannounced_breaks"):
            assert loaded.stats()[count] == source.stats()[count]


@each
def test_an_earlier_release_is_told_to_upgrade(name, tmp_path):
    buffers = [specimens.build(name), ReplayBuffer(1, **specimens.SPECIMENS[name][0])]
    for buffer in buffers[: 1 if name == "agents" else 2]:
        buffer.save(tmp_path / "now")
        number = 6 if name == "by_key" and len(buffer) else 3  # its steps have a vector too
        assert version(tmp_path / "now") == str(number)
        assert b"\x8c\x06format\x94K" + bytes([number]) in pickle.dumps(buffer, 4)


def test_a_flat_window_and_independent_steps_stay_format_1(tmp_path):
    buffer, numbers = ReplayBuffer(4), np.arange(500.0)
    buffer.add(numbers[:400], 0, 0, numbers[100:], False, independent=True)
    buffer.save(tmp_path / "now")
    assert (version(tmp_path / "now"), buffer.stats()["frames"]) == ("1", 5)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"ragged"', '"other"'), (',"ragged"', ""), (',"varying":true', ""), ('"graph",', '"tree",')],
)
def test_a_forged_description_is_damage(old, new, tmp_path):
    path = tmp_path / "forged"
    shutil.copy(specimens.FOLDER / "varying.safetensors", path)
    forge(path, "description", lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match="damaged"):
        ReplayBuffer.load(path)


@pytest.mark.parametrize(
    ("name", "in_report", "in_page"),
    [
        (
            "varying_compressed",
            ["obs.say", "str", "(2, varies, 3)"],
            ["né 🙂", "3,000 entries: [9, 9"],
        ),
        (
            "agents",
            ["reward.b", "agents.present", "Return[1]", "3 (3 terminated)"],
            ["[True, False]"],
        ),
        ("by_key", ["obs_divisor={'pixels': 255.0}", "reward.cost"], ["[1, 11]"]),
    ],
)
def test_the_inspector_shows_them(name, in_report, in_page, tmp_path, capsys):
    page = tmp_path / "page.html"
    assert (
        main(["inspect", str(specimens.FOLDER / f"{name}.safetensors"), "--html", str(page)]) == 0
    )
    report = capsys.readouterr().out
    assert [words for words in in_report if words not in report] == []
    assert [words for words in in_page if words not in page.read_text(encoding="utf-8")] == []


def test_stored_text_stays_text_in_the_page(tmp_path):
    buffer, page = ReplayBuffer(1), tmp_path / "page.html"
    buffer.add("<script>\x1b\udc80", b"<img>", 0, "", True)
    buffer.save(tmp_path / "now")
    assert main(["inspect", str(tmp_path / "now"), "--html", str(page)]) == 0
    text = page.read_text(encoding="utf-8")
    assert "&lt;script&gt;\\x1b\\udc80" in text
    assert "<script" not in text
    assert "<img" not in text
