"""Files with palettes and groups of frames. `python test_stored_format5.py` wrote them once."""

import gzip
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import goreplay
from goreplay import ReplayBuffer
from goreplay._cli import main

FOLDER = Path(__file__).with_name("format5")
STEPS = 12


def screen(t, values=30):
    pixels = np.arange(400) * 7 % values
    pixels[t] = 1
    return pixels.reshape(20, 20)


def observation(t):
    """Each float is exact, so that every platform computes the same."""
    two_games = np.stack([screen(at, 30 + game) for game in range(2) for at in range(t, t + 2)])
    return {
        "centred": (screen(t).astype(np.float32) - 128) / 128,
        "half": screen(t).astype(np.float16) / 64,
        "own": screen(t, [30, 99][t % 2]) + 1000.5 * (t + 1),
        "grouped": np.moveaxis(two_games.reshape(2, 2, 20, 20), 1, -1).astype("u1", "C"),
    }


def add(buffer, steps):
    for t in steps:
        buffer.add(observation(t), t, 0, observation(t + 1), False)
    return buffer


def build(compress):
    return add(ReplayBuffer(6, compress=compress, seed=1), range(STEPS))


def assert_observed(found, times):
    for key, values in found.items():
        assert values.tobytes() == np.stack([observation(t)[key] for t in times]).tobytes()


@pytest.mark.parametrize("name", ["plain", "compressed"])
def test_a_stored_buffer_goes_on_as_its_source_would(name, capsys):
    path = FOLDER / f"{name}.safetensors"
    loaded, built = ReplayBuffer.load(path), build(name == "compressed")
    assert_observed(loaded.get(loaded.ids()).obs, range(STEPS - 6, STEPS))
    ours, theirs = (add(x, range(STEPS, STEPS + 3)).sample(20) for x in (loaded, built))
    assert ours.action.tolist() == theirs.action.tolist()
    assert_observed(ours.next_obs, ours.action + 1)
    assert loaded.stats()["episodes"] == 1
    assert main(["inspect", str(path)]) == 0
    assert "obs.grouped" in capsys.readouterr().out


def test_a_stored_deque_has_its_items_and_finds_their_frames():
    memory = pickle.loads(gzip.decompress((FOLDER / "deque.pkl.gz").read_bytes()))
    frames = memory.stats()["frames"]
    memory.extend(map(observation, range(STEPS)))
    assert memory.stats()["frames"] == frames
    for t, item in enumerate(memory):
        assert_observed(item, [t % STEPS])


def test_float16_that_shared_a_group_with_bytes_still_opens():
    """The release before palettes wrote this file, of format 1."""
    loaded = ReplayBuffer.load(FOLDER / "before.safetensors")
    batch = add_halves(loaded, range(4, 6)).get(loaded.ids())
    assert batch.obs["half"].tobytes() == np.stack([halves(t)["half"] for t in range(6)]).tobytes()
    assert (loaded.stats()["episodes"], loaded.stats()["frames"]) == (1, 3 * 7)


def halves(t):
    both = {key: np.tile(observation(t)[key], (2, 2)) for key in ("half", "centred")}
    return both | {"bytes": np.full(40 * 40 * 2, t + 1, np.uint8)}


def add_halves(buffer, steps):
    for t in steps:
        buffer.add(halves(t), t, 0, halves(t + 1), False)
    return buffer


@pytest.mark.parametrize(
    ("value", "needed"),
    [
        (observation(0)["centred"], True),
        (observation(0)["grouped"], True),
        (screen(0) / 255, False),
        (np.moveaxis(observation(0)["grouped"], -1, 1).copy(), False),
    ],
)
def test_an_earlier_release_is_told_to_upgrade_only_if_it_must(value, needed):
    buffer = ReplayBuffer(2)
    buffer.add(value, 0, 0, value, False)
    for stored, oldest in ((buffer, b"1"), (goreplay.deque([value]), b"2")):
        versions = re.findall(rb'"version":"(\d+)"', pickle.dumps(stored))
        assert versions == [b"5" if needed else oldest]


if __name__ == "__main__":
    if sys.argv[1:] == ["before"]:
        add_halves(ReplayBuffer(9), range(4)).save(FOLDER / "before.safetensors")
    else:
        FOLDER.mkdir()
        build(False).save(FOLDER / "plain.safetensors")
        build(True).save(FOLDER / "compressed.safetensors")
        items = pickle.dumps(goreplay.deque(map(observation, range(STEPS))))
        (FOLDER / "deque.pkl.gz").write_bytes(gzip.compress(items))
