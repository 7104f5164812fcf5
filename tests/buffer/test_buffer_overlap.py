"""`overlap=True` gives the same values from fewer frames. tests/devices has the same for a GPU."""

import copy
import pickle

import numpy as np
import pytest

from support.platforms import SHARING
from support.stack_kit import FORMS, SIDE, filled, read_in_every_way, spelt_out

FRAME = SIDE * SIDE
OPTIONS = [{}, {"compress": True, "episode": 9, "wild": {61, 120}}, {"obs_divisor": 255}]
CASES = [(form, x) for form in FORMS for x in OPTIONS[: 2 if form in ("floats", "depth") else 3]]
CASES += [(form, {"device": "cpu"}) for form in ("channels last", "floats", "dict")]


@pytest.mark.parametrize(("form", "options"), CASES, ids=str)
def test_every_read_gives_the_same_values(form, options):
    if "device" in options:
        pytest.importorskip("torch")
    got, expected = (read_in_every_way(filled(form, **options), 24, overlap=x) for x in (1, 0))
    assert spelt_out(got) == spelt_out(expected)


@pytest.mark.parametrize("on_disk", [False, pytest.param(True, marks=SHARING)])
def test_large_batches_give_the_same_values(on_disk, tmp_path):
    options = {"directory": tmp_path} if on_disk else {}
    got, expected = (read_in_every_way(filled(**options), 250, overlap=x) for x in (True, False))
    assert spelt_out(got) == spelt_out(expected)


def frames_under(*arrays):
    """How many frames lie from the first byte of any of these arrays to the last."""
    starts = [x.ctypes.data for x in arrays]
    lasts = [x.ctypes.data + np.dot(np.subtract(x.shape, 1), x.strides) for x in arrays]
    return (max(lasts) + arrays[0].itemsize - min(starts)) / (FRAME * arrays[0].itemsize)


@pytest.mark.parametrize("options", [{}, {"compress": True}], ids=str)
@pytest.mark.parametrize("form", ["channels first", "channels last", "history"])
def test_common_frames_are_there_once(form, options):
    def frames(batch):
        return frames_under(*(x for x in (batch.obs, batch.next_obs) if x is not None))

    buffer = filled(form, **options)  # episodes start at the ids 80 and 120
    assert frames(buffer.sample(32, overlap=True)) == 32 * 5
    assert frames(next(buffer.prefetch(64, overlap=True))) == 64 * 5
    assert frames(buffer.get([80, 100, 117], n_step=3, overlap=True)) == 3 * 7
    assert frames(buffer.get([80, 100, 118], n_step=3, overlap=True)) == 3 * 8
    assert frames(buffer.get([80, -1], missing="mask", overlap=True)) == 2 * 5
    assert frames(buffer.sample_sequences(3, 10, full=True, overlap=True)) == 3 * 14
    assert frames(buffer.get_sequences([80, 90], 10, fields=["obs"], overlap=True)) == 2 * 13
    assert frames(buffer.get_sequences([80, 115], 10, overlap=True)) == 2 * 10 * 5


def test_a_step_of_colour_frames_slides_by_three_planes():
    batch = filled("colour").sample(8, overlap=True)
    assert frames_under(batch.obs, batch.next_obs) == 8 * 15


@pytest.mark.parametrize("ids", [[60, 62], [60, 61]], ids=["sliding", "not sliding"])
@pytest.mark.parametrize("options", [{}, {"device": "cpu"}], ids=str)
def test_a_write_raises_whether_or_not_this_batch_overlaps(options, ids):
    if "device" in options:
        pytest.importorskip("torch")
    batch = filled(wild={61}, **options).get(ids, overlap=True)
    for stacks in (batch.obs, batch.next_obs, batch[:1].obs, batch.obs[:, 1]):
        with pytest.raises((ValueError, RuntimeError), match=r"read-only|Inplace update"):
            stacks *= 2
        with pytest.raises((ValueError, RuntimeError), match=r"read-only|Inplace update"):
            stacks[0] = 0
    batch.reward *= 2


def test_a_network_learns_from_tensors_of_bytes_and_of_floats():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Conv2d(4, 1, 8, 8)
    pixels = filled(device="cpu").sample(4, overlap=True)
    assert pixels.next_obs.data_ptr() == pixels.obs.data_ptr() + FRAME
    floats = filled(device="cpu", obs_divisor=255).sample(4, overlap=True)
    after = floats.next_obs.clone()
    for obs in (pixels.obs / 255, pixels.obs.float().div_(255), floats.obs.mul_(2)):
        layer(obs.view(-1, 4, SIDE, SIDE)).sum().backward()
    assert torch.equal(floats.next_obs, after)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("way", ["pickle", "deepcopy", "to", "cat"])
@pytest.mark.parametrize("length", [1, 2])
def test_a_write_to_a_copy_changes_nothing_else(length, way, device):
    if device or way == "to":
        pytest.importorskip("torch")
    batch = filled(device=device).get_sequences([90], length, overlap=True)
    twin = {
        "pickle": lambda: pickle.loads(pickle.dumps(batch)),
        "deepcopy": lambda: copy.deepcopy(batch),
        "to": lambda: batch.to("cpu"),
        "cat": lambda: batch.cat([batch]),
    }[way]()
    expected = spelt_out([batch.obs[:, 1:], batch.next_obs])
    assert spelt_out(vars(twin)) == spelt_out(vars(batch))
    if (way, device) == ("to", "cpu"):
        assert twin.obs is batch.obs
        return
    twin.obs[:, 0] = 7
    assert spelt_out([twin.obs[:, 1:], twin.next_obs]) == expected


def test_batches_drawn_ahead_outlive_their_steps():
    buffer, zeros = filled(), np.zeros((150, 4, SIDE, SIDE), np.uint8)
    everything, batches = buffer.get(buffer.ids()), buffer.prefetch(200, ahead=3, overlap=True)
    next(batches)
    buffer.extend(zeros, np.arange(150), np.zeros(150), zeros + 1, np.ones(150, bool))
    for _, batch in zip(range(3), batches, strict=False):
        assert np.array_equal(batch.obs, everything.obs[batch.ids - 50])
        assert np.array_equal(batch.next_obs, everything.next_obs[batch.ids - 50])


def test_text_is_no_flag():
    with pytest.raises(TypeError, match="overlap must be True or False"):
        filled(steps=1).sample(1, overlap="no")


@pytest.mark.parametrize("options", [{"obs_dtype": np.float32}, {"obs_divisor": 255}])
def test_floats_never_overlap_since_programs_scale_them_in_place(options):
    batch = filled(**options).sample(4, overlap=True)
    assert not np.shares_memory(batch.obs, batch.next_obs)
