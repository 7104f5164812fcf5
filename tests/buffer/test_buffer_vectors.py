"""Vectors lie in an array by slot, and a step's next_obs is read from the step after it."""

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.buffer_model import add_chain, assert_same
from support.platforms import SHARING

ENVS, ROUNDS = 5, 400


def measurements(width, count=ROUNDS + 1):
    return np.random.default_rng(width).normal(size=(count, ENVS, width)).astype(np.float32)


def filled(film, capacity=1500, **options):
    buffer, zeros = ReplayBuffer(capacity, seed=1, **options), np.zeros(ENVS, np.float32)
    for t in range(len(film) - 1):
        buffer.add_vector(film[t], zeros, zeros, film[t + 1], np.zeros(ENVS, bool))
    return buffer


def assert_holds(buffer, film):
    batch, steps = buffer.get(buffer.ids()), film.reshape(-1, film.shape[-1])
    assert_same((batch.obs, batch.next_obs), (steps[batch.ids], steps[batch.ids + ENVS]))


@pytest.mark.parametrize("width", [7, 17, 63, 64, 376, 1024])
def test_a_step_takes_its_own_bytes_and_a_link(width):
    buffer = filled(film := measurements(width))
    action, reward, link, tail = 4, 4, 9, 4 * width + 56
    assert buffer.stats()["bytes"] <= 1500 * (4 * width + action + reward + link) + ENVS * tail
    assert buffer.stats()["frames"] == 1500 + ENVS
    assert_holds(buffer, film)


@pytest.mark.parametrize(
    ("observe", "most_bytes"),
    [
        (lambda rng: rng.integers(256, size=128).astype(np.float32) / 255, 250),
        (lambda rng: np.sin(np.arange(512, dtype=np.float32)), 60),
        (lambda rng: np.sin(rng.integers(9, size=900)).astype(np.float32), 1050),
    ],
    ids=["scaled bytes", "a constant embedding", "few values"],
)
def test_wide_floats_that_gain_from_frames_stay_frames(observe, most_bytes):
    rng, buffer = np.random.default_rng(0), ReplayBuffer(300)
    add_chain(buffer, [observe(rng) for _ in range(301)])
    assert buffer.stats()["bytes_per_step"] < most_bytes


def test_the_independent_steps_of_a_rollout_still_share_wide_vectors():
    buffer = filled(measurements(376, 1))
    add_chain(buffer, measurements(376, 51)[:, 0], independent=True)
    assert buffer.stats()["frames"] == 51


def test_the_spares_of_overwritten_episodes_are_used_again():
    film, buffer, sizes = measurements(17, 4000)[:, :2], ReplayBuffer(100), []
    for lap in film.reshape(-1, 200, 2, 17):
        buffer.extend(lap[:, 0], np.zeros(200), np.zeros(200), lap[:, 1], np.ones(200, bool))
        sizes.append(buffer.stats()["bytes"])
    assert_same(buffer.get(buffer.ids()).next_obs, film[-100:, 1])
    assert len(set(sizes)) == 1


@pytest.mark.parametrize(
    "changes",
    [{}, {"capacity": 70}, {"capacity": 9000}, {"compress": True},
     pytest.param({"shared": True}, marks=SHARING), pytest.param({"directory": 1}, marks=SHARING)],
    ids=str,
)  # fmt: skip
def test_a_loaded_buffer_goes_on_with_its_episodes(changes, tmp_path):
    film, zeros = measurements(376, 42), np.zeros(ENVS, np.float32)
    film[40] = 0  # the tails could be narrowed to bytes, and were not
    filled(film[:41], 120).save(tmp_path / "saved")
    if "directory" in changes:
        changes = {"directory": tmp_path}
    loaded = ReplayBuffer.load(tmp_path / "saved", **changes)
    loaded.add_vector(film[40], zeros, zeros, film[41], np.zeros(ENVS, bool))
    loaded.save(tmp_path / "again")
    for buffer in (loaded, ReplayBuffer.load(tmp_path / "again")):
        assert_holds(buffer, film)
        assert (buffer.stats()["episodes"], buffer.stats()["unannounced_breaks"]) == (ENVS, 0)


@pytest.mark.parametrize("loaded", [False, True])
def test_compression_still_shrinks_a_sparse_vector(loaded, tmp_path):
    film = measurements(376, 100)
    film[..., 120:] = 0
    buffer = filled(film, compress=not loaded)
    if loaded:
        buffer.save(tmp_path / "saved")
        buffer = ReplayBuffer.load(tmp_path / "saved", compress=True)
    buffer.save(tmp_path / "small")
    assert (tmp_path / "small").stat().st_size < film.nbytes / 2


@SHARING
def test_a_directory_gets_the_vectors(tmp_path):
    filled(measurements(17, 3), directory=tmp_path).save(tmp_path / "saved")
    assert b"chained" not in (tmp_path / "saved").read_bytes()


@pytest.mark.parametrize("byte", [2, 8, 255])
@pytest.mark.parametrize("way", ["add", "add_vector", "extend", "unpaired", "agents"])
def test_any_byte_but_zero_is_a_true_flag(way, byte):
    """As in NumPy and torch. A mask that is viewed as bools has such bytes."""
    film, zeros = measurements(17, 21)[:, 0], np.zeros(20, np.float32)

    def stored(true):
        buffer = ReplayBuffer(32, n_step=3, check_wiring=False)
        ends, cuts = ((np.arange(20) % x == x - 1) * np.uint8(true) for x in (4, 5))
        ends, cuts = ends.view(bool), cuts.view(bool)
        if way == "add":
            for t in range(20):
                buffer.add(film[t], 0, 0.0, film[t + 1], ends[t, ...], cuts[t, ...])
        elif way == "add_vector":
            buffer.add_vector(
                film[:-1], zeros, zeros, film[1:], ends, cuts, where=ends[::-1].copy()
            )
            buffer.add_vector(film[:-1], zeros, zeros, film[1:], ends, cuts)
        elif way == "agents":
            columns = film[:-1], zeros, zeros, film[1:], ends, cuts
            buffer.extend(*({"a": x, "b": x} for x in columns))
        else:
            buffer.extend(
                film[:-1], zeros, zeros, film[1:] if way == "extend" else None, ends, cuts
            )
        batch = buffer.get(buffer.ids())
        flags = [x["a"] if way == "agents" else x for x in (batch.terminated, batch.truncated)]
        return batch.next_obs, *(x.view(np.uint8) for x in flags), buffer.stats()["episodes"]

    assert_same(stored(byte), stored(1))
