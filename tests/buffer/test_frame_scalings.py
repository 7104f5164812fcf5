"""A pixel takes a byte however it is scaled, and a frame is stored once whatever axes lead."""

import pickle

import numpy as np
import pytest

import goreplay
from goreplay import ReplayBuffer
from goreplay._schema.fields import observation_field
from goreplay.compat import td_memory
from support.buffer_model import assert_same
from support.platforms import SHARING, case

STEPS, SIDE = 24, 84
ODD = np.array([0x8000_0000, 0x7FC0_0001, 0x7F80_0001, 0xFF80_0000, 1, 0], np.uint32)
SCALINGS = {
    "centred": lambda k: (k.astype(np.float32) - 128) / 128,
    "float64": lambda k: k / 127.5 - 1,
    "float16": lambda k: (k / 255).astype(np.float16),
    "standardised": lambda k: (k.astype(np.float32) - 33.3) / 7.7,
}


def film(*shape):
    return np.random.default_rng(0).integers(256, size=(STEPS + 4, *shape), dtype=np.uint8)


def stacks(frames, axis=0):
    return [np.stack(frames[t : t + 4], axis) for t in range(STEPS + 1)]


class InBuffer:
    def __init__(self, **options):
        self.kept = ReplayBuffer(STEPS, **options)

    def add(self, state, next_state):
        self.kept.add(state, 0, 0, next_state, False)

    def states(self):
        batch = self.kept.get(self.kept.ids())
        return batch.obs, batch.next_obs


class InDeque:
    def __init__(self, **options):
        self.kept = goreplay.deque(**options)

    def add(self, state, next_state):
        self.kept.append((state, next_state))

    def states(self):
        return tuple(map(np.stack, zip(*self.kept, strict=True)))


def fill(subject, seen):
    """Return the bytes that a step takes, once all have been seen to come back."""
    sizes = []
    for t in range(STEPS):
        subject.add(seen[t], seen[t + 1])
        sizes.append(subject.kept.stats()["bytes"])
    for copy in (subject, pickle.loads(pickle.dumps(subject))):
        assert_same(copy.states(), (np.stack(seen[:-1]), np.stack(seen[1:])))
        frames = copy.kept.stats()["frames"]
        copy.add(seen[-2], seen[-1])
        assert copy.kept.stats()["frames"] <= frames
    return (sizes[-1] - sizes[0]) / (STEPS - 1)


@pytest.mark.parametrize("kind", [InBuffer, InDeque])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_any_scaling_takes_a_byte_a_pixel(scaling, compress, kind):
    assert fill(kind(compress=compress), stacks(SCALINGS[scaling](film(SIDE, SIDE)))) < 7600


def test_zeros_and_nans_of_each_kind_keep_their_bits():
    assert fill(InBuffer(), stacks(ODD[film(SIDE, SIDE) % len(ODD)].view(np.float32))) < 7600


@pytest.mark.parametrize("option", [case(x, needing=SHARING) for x in ("shared", "directory")])
def test_so_it_does_in_shared_memory_and_on_disk(option, tmp_path):
    subject = InBuffer(**{option: option == "shared" or tmp_path})
    seen = stacks(SCALINGS["centred"](film(SIDE, SIDE)))
    with subject.kept as buffer:
        for t in range(STEPS):
            subject.add(seen[t], seen[t + 1])
        assert buffer.stats()["bytes"] < (STEPS + 4) * 7600
        assert_same(subject.states(), (np.stack(seen[:-1]), np.stack(seen[1:])))


def test_so_it_does_in_a_drop_in_class():
    memory, seen = td_memory.ReplayMemory(STEPS), stacks(SCALINGS["float64"](film(SIDE, SIDE)))
    for t in range(STEPS):
        memory.add_memory(seen[t], t, 0.5, False, seen[t + 1], 1.0)
    assert len(pickle.dumps(memory)) < (STEPS + 4) * 7600


def test_so_it_does_in_bfloat16():
    torch = pytest.importorskip("torch")
    frames = torch.from_numpy(film(SIDE, SIDE)).bfloat16() / 127.5 - 1
    memory = goreplay.deque(frames)
    assert memory.stats()["bytes"] < len(frames) * 7600
    assert torch.equal(torch.stack(list(memory)), frames)


@pytest.mark.parametrize("kind", [InBuffer, InDeque])
def test_each_channel_may_have_a_scaling_of_its_own(kind):
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    frames = (film(3, 48, 48).astype(np.float32) / 255 - mean) / std
    assert fill(kind(), stacks(frames)) < 1.1 * 3 * 48 * 48


@pytest.mark.parametrize("kind", [InBuffer, InDeque])
def test_so_may_each_frame(kind):
    frames = (film(SIDE, SIDE) // 8).astype(np.float32)
    frames = (frames - frames.mean((1, 2), keepdims=True)) / frames.std((1, 2), keepdims=True)
    assert fill(kind(), stacks(frames)) < 7600


def test_palettes_that_keep_changing_do_not_spoil_compression():
    rng = np.random.default_rng(0)
    frames = np.repeat(rng.random((1, SIDE, 1), np.float32), SIDE, 2).repeat(300, 0)
    frames[:, 0] = rng.random((300, SIDE), np.float32)  # each has few values, and all have many
    frames[:, 0, :40:2] = frames[:, 0, 1:40:2]
    floats, as_bytes = (goreplay.deque(x, compress=True) for x in (frames, frames.view(np.uint8)))
    assert len(pickle.dumps(floats)) < 1.2 * len(pickle.dumps(as_bytes))


@pytest.mark.parametrize("kind", [InBuffer, InDeque])
@pytest.mark.parametrize("scaling", [np.asarray, SCALINGS["centred"]], ids=["bytes", "floats"])
@pytest.mark.parametrize("axis", [-3, -1])
@pytest.mark.parametrize("leading", [(1,), (8,), (2, 1, 3), (40,)], ids=str)
def test_frames_are_shared_whatever_axes_lead(leading, axis, scaling, kind):
    frames, subject = scaling(film(*leading, 24, 20) // 4), kind()
    size = fill(subject, stacks(frames, axis))
    assert subject.kept.stats()["frames"] <= len(frames) * np.prod(leading)
    assert size < frames[0].size * 1.3


def test_so_they_are_in_the_rows_of_an_array():
    seen = np.stack(stacks(film(8, 24, 20), -1))
    rows = goreplay.zeros(seen.shape, np.uint8)
    rows[:] = seen
    assert rows.stats()["frames"] == 8 * (STEPS + 4)
    assert_same(rows[[3, 1]], seen[[3, 1]])


@pytest.mark.parametrize("picture", [(3, 24, 20), (24, 20, 4)], ids=str)
def test_a_buffer_keeps_pictures_whole_if_its_first_axis_is_seen_to_slide(picture):
    subject = InBuffer()
    fill(subject, stacks(film(*picture)))
    assert subject.kept.stats()["frames"] <= STEPS + 4


def test_a_window_on_another_axis_replaces_the_groups():
    rows = np.random.default_rng(0).integers(256, size=(2, STEPS + 8, 300, 4), dtype=np.uint8)
    assert fill(InBuffer(), [rows[:, t : t + 8] for t in range(STEPS + 1)]) < 1.25 * 2 * 300 * 4


@pytest.mark.parametrize(
    ("shape", "cut"),
    [
        ((8, 4, 64, 64, 3), (32, False, None)),
        ((32, 32, 3), (1, False, None)),
        ((4, 32, 32, 3), (4, False, None)),
        ((512, 84, 84, 4), (2048, True, 512)),
        ((4, 10, 10, 4), (4, False, None)),  # its planes are too small to earn their keep
        ((5, 3, 3, 8), (5, False, None)),
        ((1 << 13, 4, 16, 16), (1 << 13, False, None)),
    ],
    ids=str,
)
def test_cuts(shape, cut):
    field = observation_field(shape, np.dtype(np.uint8))
    assert (field["frames"], field["interleaved"], field.get("groups")) == cut
