"""Checks that a library returns what it was fed, so that a wrong answer cannot win."""

import numpy as np

from .feeds import DEPTH, Array, Feed, Step
from .libraries import GAMMA, Adapter, Sampled

SIZE, _BATCHES = 32, 32


def _arrays(adapter: Adapter, batch: Sampled) -> list[Array]:
    obs, action, reward, after, terminated = map(np.asarray, batch[:5])
    if adapter.scaled:
        floats = [obs, after]
        obs, after = (np.rint(x * 255).astype(np.uint8) for x in floats)
        assert np.array_equal(floats[0], obs / np.float32(255))
        assert np.array_equal(floats[1], after / np.float32(255))
    return [obs, action, reward, after, terminated]


def _wrong(feed: Feed, fields: list[Array], n_step: int, exact: bool) -> Array:
    """Whether each step differs from the one that was fed."""
    serials = feed.serials(fields[0])
    window = np.minimum(n_step, feed.left(serials))
    if n_step > 1:
        window = np.minimum(window, feed.newest + 1 - serials)
    first, last = feed.steps(serials), feed.steps(serials + window - 1)
    reward = sum(GAMMA**k * feed.rewards(serials + k) * (k < window) for k in range(n_step))
    expected = first.obs, first.action, reward, last.next_obs, last.terminated
    right = np.ones(len(serials), bool)
    for got, wanted in zip(fields, expected, strict=True):
        same = np.isclose if wanted is reward else np.equal
        right &= same(got.reshape(np.shape(wanted)), wanted).reshape(len(serials), -1).all(axis=1)
    if not exact:
        right |= (feed.age(serials) < DEPTH - 1) | (feed.left(serials) <= n_step)
    return ~right


def steps(adapter: Adapter, feed: Feed) -> None:
    """Sampled steps equal those fed, byte for byte, and come from all over the buffer."""
    wrong, seen = 0, set()
    for _ in range(_BATCHES):
        fields = _arrays(adapter, adapter.sample(SIZE))
        assert len(fields[0]) == SIZE
        wrong += _wrong(feed, fields, adapter.task.n_step, adapter.exact).sum()
        seen.update(feed.serials(fields[0]).tolist())
    # Where its ring wraps, an inexact set-up mixes the newest steps with the oldest. Allow for
    # the share of samples that land there.
    at_seams = 2 * DEPTH * adapter.task.envs / adapter.task.capacity * SIZE * _BATCHES
    assert wrong <= (0 if adapter.exact else at_seams + 3), f"{wrong} wrong steps"
    assert len(seen) > SIZE * _BATCHES / 2, "too few distinct steps"


def batch(feed: Feed, sampled: Step, held: Array) -> None:
    """One batch's steps equal those fed, byte for byte, and have serial numbers among `held`."""
    serials = feed.serials(sampled.obs)
    assert np.isin(serials, held).all(), "steps that should have been overwritten"
    assert len(set(serials.tolist())) > len(serials) / 2, "too few distinct steps"
    assert not _wrong(feed, list(sampled), 1, True).any(), "wrong steps"


def sequences(adapter: Adapter, feed: Feed) -> None:
    """Sequences hold consecutive steps. Padding is ignored, as each library pads in its own way."""
    length, whole = adapter.task.length, 0
    for _ in range(_BATCHES):
        fields = [field[0] for field in _arrays(adapter, adapter.sample_sequences(1))]
        assert len(fields[0]) == length
        serials = feed.serials(fields[0])
        gaps, real = np.diff(serials), serials >= 0
        assert np.isin(gaps[real[1:] & real[:-1]], (0, 1)).all(), "steps out of order"
        whole += (gaps == 1).all()
        # A library may mark the end of a sequence as that of an episode.
        real[-1] = False
        assert not _wrong(feed, [field[real] for field in fields], 1, True).any(), "wrong steps"
    assert whole > _BATCHES / 2, "too few whole sequences"


def priorities(adapter: Adapter, feed: Feed) -> None:
    """A step given a huge error fills most of the next batch. Do not time the buffer afterwards."""
    batch = adapter.sample(SIZE)
    chosen = feed.serials(_arrays(adapter, batch)[0])[0]
    adapter.update(batch.ids[:1], np.full(1, 1e12, np.float32))
    drawn = feed.serials(_arrays(adapter, adapter.sample(SIZE))[0])
    assert (drawn == chosen).mean() > 0.8, "priorities have no effect"
