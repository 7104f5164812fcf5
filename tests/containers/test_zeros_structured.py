"""A zeros with a structured dtype does what the real array does."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import goreplay
from goreplay.testing import verified
from support.zeros_kit import dense, is_dense, packed

STEP = np.dtype([("t", "i4"), ("state", "u1", (24, 24)), ("reward", "f4"), ("alive", "?")])
DTYPES = {
    "step": STEP,
    "aligned": np.dtype([("t", "u1"), ("state", "f8", (3, 30)), ("alive", "?")], align=True),
    "five bytes": np.dtype([("t", "u1"), ("reward", ">f4")]),
    "nested": np.dtype([("t", "i2"), ("pair", [("x", "f2", 70), ("y", "c8")], 2), ("no", "u1", 0)]),
    "out of order": np.dtype(
        {"names": ["t", "a:b"], "formats": ["q", "90u1"], "offsets": [96, 1], "titles": ["T", None]}
    ),
    "record": np.dtype((np.record, STEP)),
}


def content(value):
    """All but the bytes between fields, which NumPy leaves undefined."""
    if value.dtype.names is None:
        return value.dtype, value.shape, value.tobytes()
    return type(value), value.dtype, [content(value[name]) for name in value.dtype.names]


def randomize(array, rng):
    for name in array.dtype.names or ():
        randomize(array[name], rng)
    if array.dtype.names is None:
        array[...] = rng.integers(0, 100, array.shape)
    return array


def some_key(shape, rng):
    def part(length):
        start, stop = sorted(rng.integers(-length, length + 1, 2).tolist())
        return [
            int(rng.integers(-length, length)),
            np.int64(rng.integers(length)),
            slice(start, stop, int(rng.choice([1, 2, -1]))),
            slice(None),
            rng.integers(-length, length, (2, 3)),
        ][rng.integers(5)]

    parts = tuple(map(part, shape))
    return [parts[0], parts, parts, (*parts, None), ..., rng.random(shape) < 0.3][rng.integers(6)]


@pytest.mark.parametrize("shape", [(9,), (3, 5)])
@pytest.mark.parametrize("make", [packed, dense])
@pytest.mark.parametrize("name", DTYPES)
def test_reads_writes_and_views_are_those_of_the_real_array(name, make, shape, monkeypatch):
    monkeypatch.setattr("goreplay.containers._layouts.is_wasteful", lambda *_: False)
    dtype, rng = DTYPES[name], np.random.default_rng(0)
    ours, real = make(shape, dtype, compress=len(shape) == 1), np.zeros(shape, dtype)
    held = []
    for step in range(250):
        key, field = some_key(shape, rng), dtype.names[rng.integers(2)]
        values = randomize(np.zeros(real[key].shape, dtype), rng)
        one, action = randomize(np.zeros(1, dtype), rng), rng.integers(8)
        for array in ours, real:
            if action == 0:
                array[key] = values
            elif action == 1:
                array[key] = one[0].item()
            elif action == 2:
                array[key][field] = values[field]
            elif action == 3:
                array[field][key] = values[field]
            elif action == 4:
                array[[field]] = one[[field]]
            elif action == 5:
                array[:2] = [one[0].item()]
        if action == 6:
            held.append((ours[key], real[key]))
        elif held and action == 7:
            for view in held.pop(rng.integers(len(held))):
                view["t"] = step % 100
        assert content(ours[key]) == content(real[key])
        assert all(content(x) == content(y) for x, y in held)
    assert content(pickle.loads(pickle.dumps(ours))[:]) == content(real)
    assert (ours.dtype, ours.shape, is_dense(ours)) == (dtype, shape, make is dense)


@pytest.mark.parametrize("name", DTYPES)
def test_verifying_and_checkpoints(name, tmp_path):
    real = randomize(np.zeros(12, DTYPES[name]), np.random.default_rng(1))
    with verified():
        first = packed(12, real.dtype)
        second = dense(12, real.dtype, share=first)
        first[:] = second[:] = real
        first[3]["t"] = second[3]["t"] = real[3]["t"] = 101
        assert content(first[np.arange(12)]) == content(real)
        first._packed.real["t"][5] += 1
        with pytest.raises(AssertionError, match=r"\[5\] differs"):
            first[[5]]
    first.save(tmp_path / "a", second)
    for loaded in goreplay.zeros.load_all(tmp_path / "a"):
        assert content(loaded[:]) == content(real)
        assert repr(loaded.dtype) == repr(real.dtype)


def test_inspect_reads_its_checkpoint(tmp_path):
    steps = goreplay.zeros(5, STEP)
    steps[0] = (7, 1, 0.5, True)
    steps.save(path := tmp_path / "a")
    command = [sys.executable, "-m", "goreplay", "inspect", path, "--html", tmp_path / "a.html"]
    assert "('state', 'u1', (24, 24))" in subprocess.check_output(command, text=True)
    assert "array 0, field 2" in (tmp_path / "a.html").read_text()


def test_fields_share_their_frames():
    stack = "u1", (4, 32, 32)
    steps = goreplay.zeros(100, [("state", *stack), ("action", "i8"), ("next_state", *stack)])
    frames = np.random.default_rng(0).integers(1, 256, (104, 32, 32), np.uint8)
    for t in range(100):
        steps[t] = frames[t : t + 4], t, frames[t + 1 : t + 5]
    assert steps.stats()["frames"] == 104
    assert np.array_equal(steps[np.array([[7], [99]])]["next_state"][:, 0, -1], frames[[11, 103]])


def test_a_field_takes_a_tensor_and_a_bad_element_changes_nothing():
    torch = pytest.importorskip("torch")
    steps = goreplay.zeros(5, STEP, compress=True)
    steps[1] = (1, torch.full((24, 24), 9, dtype=torch.uint8), 0.5, True)
    with pytest.raises(ValueError, match="broadcast"):
        steps[1] = (2, np.ones(5), 0.0, False)
    assert (steps[1]["t"], steps[1]["state"].min()) == (1, 9)


@pytest.mark.filterwarnings("ignore:.*you are shuffling")
@pytest.mark.parametrize("make", [packed, dense])
def test_a_shuffle_loses_no_element(make):
    real = randomize(np.zeros(20, STEP), np.random.default_rng(2))
    ours = make(20, STEP)
    ours[:] = real
    for array in ours, real:
        np.random.RandomState(0).shuffle(array)
    assert content(ours[:]) == content(real)


@pytest.mark.parametrize(
    ("dtype", "error"),
    [
        ([("t", "i4"), ("info", object)], TypeError),
        ([("inner", [("name", "U4")])], TypeError),
        ([], ValueError),
        ([(f"f{at}", "u1") for at in range(257)], ValueError),
    ],
)
def test_fields_that_cannot_be_stored_are_refused(dtype, error):
    with pytest.raises(error, match="structured dtype"):
        goreplay.zeros(4, dtype)
