"""compress=True saves memory, in checkpoints too. The simulation checks that it loses nothing."""

import numpy as np
import pytest

from goreplay import ReplayBuffer


def film(scene, steps=300):
    """A sprite that moves over a scene."""
    frames = np.repeat(scene[None], steps + 4, axis=0)
    for t, frame in enumerate(frames):
        frame.reshape(-1)[11 * t : 11 * t + 20] = t % 251 + 1
    return frames


def filled(frames, join=np.asarray, **options):
    buffer = ReplayBuffer(1000, seed=0, **options)
    stacks = [join(frames[t : t + 4]) for t in range(len(frames) - 3)]
    for t in range(len(stacks) - 1):
        buffer.add(stacks[t], 0, 0.0, stacks[t + 1], False)
    assert np.array_equal(buffer.get(buffer.ids()).next_obs, stacks[1:])
    return buffer


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


FILMS = {
    "a detailed still scene": (film(noise(84, 84)), np.asarray),
    "channels last": (film(noise(84, 84)), lambda x: np.moveaxis(x, 0, -1)),
    "colour planes": (film(noise(3, 64, 64)), np.concatenate),
    "floats": (film(noise(84, 84)) / np.float32(255), np.asarray),
    "one large frame": (film(noise(210, 160, 3), 100), lambda x: x[-1]),
    "stripes that all change": (noise(300, 84, 1).repeat(84, axis=2) // 64, np.asarray),
}


@pytest.mark.parametrize("name", FILMS)
def test_frames_take_under_a_fifth_of_their_size(name):
    raw, packed = (filled(*FILMS[name], compress=x).stats()["bytes"] for x in (False, True))
    assert packed < raw / 5


def test_noise_takes_no_more_than_without():
    raw, packed = (filled(noise(300, 84, 84), compress=x).stats()["bytes"] for x in (False, True))
    assert packed == raw


def test_a_checkpoint_keeps_frames_compressed_and_goes_on_compressing(tmp_path):
    frames = film(noise(84, 84), 600)
    buffer = filled(frames[:304], compress=True)
    buffer.save(tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_size < buffer.stats()["bytes"]
    loaded = ReplayBuffer.load(tmp_path / "saved")
    for t in range(300, 600):
        loaded.add(frames[t : t + 4], 0, 0.0, frames[t + 1 : t + 5], False)
    assert np.array_equal(loaded.get(loaded.ids()).obs[:, 0], frames[:600])
    assert loaded.stats()["bytes_per_step"] < 500


def test_a_ring_that_wraps_uses_freed_blocks_again():
    buffer, rng, sizes = ReplayBuffer(200, compress=True), np.random.default_rng(0), []
    obs = scene = noise(2000)
    for _ in range(2):
        for _ in range(5000):
            after, start = scene.copy(), rng.integers(1700)
            after[start : start + rng.integers(8, 300)] = rng.integers(256)
            buffer.add(obs, 0, 0.0, after, False)
            obs = after
        sizes.append(buffer.stats()["bytes"])
    assert sizes[1] < min(1.2 * sizes[0], 200 * 2000 / 2)
