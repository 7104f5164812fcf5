"""Files with removed steps or counts of draws. `python test_stored_format6.py` wrote them once."""

import pickle
from pathlib import Path

import pytest

from goreplay import Prioritized, ReplayBuffer

FOLDER = Path(__file__).with_name("format6")
OPTIONS = {"removed": {}, "limited": {"max_draws": 2, "sampler": Prioritized()}}


def add(buffer, steps):
    for n in steps:
        buffer.add(n, 0, n, n + 1, n % 5 == 4, error=n)
    return buffer


def build(name):
    buffer = add(ReplayBuffer(12, n_step=3, seed=1, **OPTIONS[name]), range(15))
    buffer.remove([6, 14])
    buffer.sample(14)
    return buffer


@pytest.mark.parametrize("suffix", [".safetensors", ".pkl"])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_stored_buffer_goes_on_as_its_source_would(name, suffix):
    path = FOLDER / f"{name}{suffix}"
    loaded = pickle.loads(path.read_bytes()) if suffix == ".pkl" else ReplayBuffer.load(path)
    assert (len(loaded) < 10, len(loaded.ids())) == (name == "limited", 10)
    ours, theirs = (add(x, range(15, 17)).sample(6) for x in (loaded, build(name)))
    assert (ours.ids.tolist(), ours.reward.tolist()) == (
        theirs.ids.tolist(),
        theirs.reward.tolist(),
    )


def test_only_a_buffer_that_needs_it_has_the_format(tmp_path):
    def has_it(buffer):
        buffer.save(tmp_path / "now")
        return [
            b'"version":"6"' in x for x in ((tmp_path / "now").read_bytes(), pickle.dumps(buffer))
        ]

    assert has_it(build("removed")) == has_it(build("limited")) == [True, True]
    assert has_it(add(build("removed"), range(15, 27))) == [False, False]
    assert b"\x8c\x06format\x94K\x06" in pickle.dumps(ReplayBuffer(1, max_draws=1), 4)


if __name__ == "__main__":
    FOLDER.mkdir()
    for name in OPTIONS:
        build(name).save(FOLDER / f"{name}.safetensors")
        (FOLDER / f"{name}.pkl").write_bytes(pickle.dumps(build(name)))
