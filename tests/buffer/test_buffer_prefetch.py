"""`prefetch` gives the batches that `sample` would have at the earlier moment, and `fields=`."""

import dataclasses
import itertools
import pickle
import threading

import numpy as np
import pytest

from goreplay import Prioritized, RateLimit, ReplayBuffer, Uniform
from goreplay._native import loader
from support.buffer_model import assert_same
from support.platforms import SHARING, case

# For brevity, the steps here go straight on after the end of an episode.
LARGE = ["obs", "action", "next_obs", "extras"]


def frames(first, count=4):
    """Each is mostly still, so that it compresses, and no two are the same."""
    stack = np.tile(np.arange(48, dtype=np.uint8), (count, 48, 1))
    stack.reshape(count, -1).view(np.int64)[:, 7] = first + np.arange(count)
    return stack


KINDS = {
    "stacks": frames,
    "channels last": lambda t: np.moveaxis(frames(t), 0, -1),
    "nested": lambda t: {"pixels": frames(t), "speed": np.full(9, t), "text": "go " * (t % 50)},
}


def play(buffer, times, observe=frames):
    for t in times:
        buffer.add(observe(t), t, t % 5, observe(t + 1), t % 11 == 10, extras={"step": t})
    return buffer


def compare_with_sample(observe, ahead, options, **settings):
    """Each turn overwrites the whole buffer while its batches are under way."""
    ours, twin = (play(ReplayBuffer(20, seed=3, **settings), range(20), observe) for _ in range(2))
    draw = twin.sample_sequences if "length" in options else twin.sample
    with ours.prefetch(64, ahead=ahead, **options) as batches:
        expected = [draw(64, **options) for _ in range(ahead)]
        for turn in range(1, 8):
            batch = next(batches)
            expected.append(draw(64, **options))
            for buffer in (ours, twin):
                play(buffer, range(20 * turn, 20 * turn + 20), observe)
                buffer.update_priorities(buffer.ids(), np.arange(20.0) * turn)
            assert_same(vars(batch), vars(expected.pop(0)))


@pytest.mark.parametrize("options", [{"n_step": 3}, {"length": 3, "burn_in": 1}], ids=str)
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_batches_are_those_that_sample_gave_when_they_were_drawn(kind, compress, options):
    settings = {"sampler": Prioritized(), "compress": compress, "obs_divisor": 255}
    compare_with_sample(KINDS[kind], 1 + 2 * compress, options, **settings)


@pytest.mark.parametrize(
    "where", ["memory", case("shared", needing=SHARING), case("disk", needing=SHARING)]
)
@pytest.mark.parametrize("compress", [False, True])
def test_that_holds_wherever_the_frames_are(where, compress, tmp_path):
    settings = {"shared": where == "shared", "directory": tmp_path if where == "disk" else None}
    compare_with_sample(frames, 64, {"fields": ["obs"]}, compress=compress, **settings)


@pytest.mark.parametrize("options", [{}, {"length": 1100, "fields": ["obs", "next_obs"]}], ids=str)
def test_a_batch_is_not_waited_for_until_it_is_due(options, monkeypatch):
    buffer, go, events = play(ReplayBuffer(20), range(20)), loader.bindings(), []

    def watch(name, function):
        return lambda *args: events.append((name, result := function(*args), args[0])) or result

    for name in ("Read", "Wait", "WaitLong"):
        monkeypatch.setattr(go, name, watch(name, getattr(go, name)))
    batches = buffer.prefetch(16, **options)
    next(batches)
    (name, job, _), events[:] = events[-1], []
    assert (name, job > 1) == ("Read", True)
    batch = next(batches)
    assert events[0] in [("Wait", True, job), ("WaitLong", True, job)]
    assert_same(batch.obs[batch.ids >= 0], buffer.get(batch.ids[batch.ids >= 0]).obs)


def test_frames_that_were_kept_for_a_batch_are_used_again():
    buffer, stacks = ReplayBuffer(20), np.stack([frames(t) for t in range(2001)])
    for start in range(0, 2000, 20):
        obs, flags = stacks[start : start + 21], np.zeros(20, bool)
        buffer.extend(obs[:-1], flags, flags, obs[1:], flags)
        batches = buffer.prefetch(256, ahead=4)  # this also waits for the batches before
        next(batches)
    assert buffer.stats()["bytes"] < 150 * frames(0)[0].nbytes


def test_beta_applies_from_the_next_draw_on():
    buffer = play(ReplayBuffer(20, sampler=Prioritized(alpha=1, eps=0), seed=0), range(20))
    buffer.update_priorities(buffer.ids(), np.arange(1.0, 21))
    batches = buffer.prefetch(32, beta=0)
    next(batches)
    batches.beta = 1
    assert (next(batches).weights == 1).all()
    batch = next(batches)
    assert batch.weights == pytest.approx((batch.ids.min() + 1) / (batch.ids + 1))
    with pytest.raises(ValueError, match="beta"):
        batches.beta = -1


def test_it_can_be_made_before_the_first_step_and_goes_on_after_an_error():
    buffer = ReplayBuffer(20, sampler=Uniform(replace=False))
    batches = buffer.prefetch(4)
    for steps, message in [(0, "empty"), (3, "without replacement")]:
        play(buffer, range(steps))
        with pytest.raises(ValueError, match=message):
            next(batches)
    play(buffer, [3])
    assert sorted(next(batches).action) == [0, 1, 2, 3]


def test_a_rate_limit_holds_back_only_the_batch_that_is_due():
    limit = RateLimit(samples_per_insert=1, slack=0, timeout=0.05)
    buffer = play(ReplayBuffer(20, rate_limit=limit), range(1))
    batches = buffer.prefetch(1, ahead=5)
    assert next(batches).action == [0]
    with pytest.raises(TimeoutError):
        next(batches)
    play(buffer, [1])
    assert next(batches).action in ([0], [1])


def test_closing_the_iterator_ends_its_wait():
    batches = ReplayBuffer(20, rate_limit=RateLimit(1, min_size=5, timeout=20)).prefetch(1)
    threading.Timer(0.05, batches.close).start()
    with pytest.raises(ValueError, match="iterator is closed"):
        next(batches)


@pytest.mark.parametrize("closed", ["buffer", "iterator"])
def test_closing_with_batches_under_way(closed):
    buffer = play(ReplayBuffer(20), range(20))
    batches = buffer.prefetch(512, ahead=16)
    batch = next(batches)
    (buffer if closed == "buffer" else batches).close()
    with pytest.raises(ValueError, match="closed"):
        next(batches)
    assert_same(batch.obs, np.stack([*map(frames, batch.action)]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ahead": 0}, ValueError, "ahead"),
        ({"ahead": 65}, ValueError, "ahead"),
        ({"burn_in": 2}, TypeError, "got 'burn_in'.*length with burn_in"),
        ({"length": 2, "n_step": 2}, TypeError, "got 'n_step'"),
        ({"length": 2**23}, ValueError, "a batch can have"),
        ({"fields": ["observations"]}, ValueError, "no 'observations'. It has obs, action"),
        ({"fields": {"obs": False}}, TypeError, "fields must be a list"),
        ({"fields": 3}, TypeError, "fields must be a list"),
    ],
)
def test_bad_options_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        ReplayBuffer(5).prefetch(4, **options)


def test_the_iterator_says_that_it_cannot_be_pickled():
    with pytest.raises(TypeError, match="call `prefetch` where it is used"):
        pickle.dumps(ReplayBuffer(5).prefetch(4))


@pytest.mark.parametrize("kind", KINDS)
def test_fields_that_are_left_out_are_none_and_change_nothing_else(kind):
    buffer = play(ReplayBuffer(20, n_step=2, sampler=Prioritized()), range(30), KINDS[kind])
    reads = {"sample": [9], "sample_sequences": [9, 3], "get": [[12]], "get_sequences": [[29], 2]}
    for count, (method, arguments) in itertools.product(range(5), reads.items()):
        for fields in itertools.combinations(LARGE, count):
            whole = getattr(pickle.loads(pickle.dumps(buffer)), method)(*arguments)
            part = getattr(buffer, method)(*arguments, fields=fields)
            left_out = dict.fromkeys({*LARGE} - {*fields})
            assert_same(vars(part), vars(dataclasses.replace(whole, **left_out)))


def test_one_field_needs_no_list():
    batch = play(ReplayBuffer(5), range(1)).sample(1, fields="next_obs")
    assert batch.obs is None
    assert_same(batch.next_obs[0], frames(1))
