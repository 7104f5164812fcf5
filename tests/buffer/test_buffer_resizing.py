"""`extend_from`, and `load` with other settings, where the model cannot reach."""

import copy
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

from goreplay import Prioritized, RateLimit, ReplayBuffer
from support.buffer_model import add_chain, assert_same
from support.platforms import SHARING

EXACT = Prioritized(alpha=1, eps=0)
SCREENS = np.zeros((300, 40, 40), np.uint8)
SCREENS[:, :20] = np.random.default_rng(0).integers(256, size=(20, 40))
SCREENS.reshape(300, -1)[np.arange(300), 1000 + np.arange(300)] = 1


def steps(buffer, ids=None):
    return vars(buffer.get(buffer.ids() if ids is None else ids)) | {"ids": None}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("kind", ["history", "stacks", "flat stacks", "vectors"])
def test_a_copy_stores_each_frame_once_and_as_densely(kind, compress):
    stacks = np.stack([SCREENS[at : at + 296] for at in range(4)], 1)
    kinds = {"history": SCREENS, "stacks": stacks, "flat stacks": stacks.reshape(296, -1)}
    obs = (kinds | {"vectors": np.arange(900.0).reshape(100, 9)})[kind]
    options = {"history_length": 4 if kind == "history" else None}
    source = ReplayBuffer(400, compress=not compress, **options)
    direct, copied = (ReplayBuffer(400, compress=compress, **options) for _ in range(2))
    for buffer in (source, direct):
        add_chain(buffer, obs)
    copied.extend_from(source)
    assert_same(steps(copied), steps(direct))
    assert copied.stats()["frames"] == direct.stats()["frames"]
    assert copied.stats()["bytes"] < 1.1 * direct.stats()["bytes"]


def test_keys_in_another_order_and_another_cut_are_no_obstacle():
    flat = np.stack([SCREENS[at : at + 3] for at in range(4)], 1).reshape(3, -1)
    ours, theirs = ReplayBuffer(9, n_step=2), ReplayBuffer(9, n_step=2)
    add_chain(ours, [{"a": x, "b": 1, "c": 2} for x in flat[::-1]], extras={"x": 1, "y": 2})
    add_chain(theirs, [{"c": 4, "b": 3, "a": x} for x in flat], extras={"y": 4, "x": 3})
    assert_same(steps(ours, ours.extend_from(theirs)), steps(theirs))


def test_steps_without_priorities_get_the_highest_and_join_no_stream():
    ours, theirs = ReplayBuffer(9, sampler=EXACT, n_step=9, gamma=1), ReplayBuffer(9)
    add_chain(ours, [0, 1], error=5)
    add_chain(theirs, [1, 2, 3])
    assert ours.priorities(ours.extend_from(theirs)).tolist() == [5, 5]
    add_chain(ours, [1, 7])
    assert ours.get(ours.ids()).next_obs.tolist() == [7, 3, 3, 7]


def test_an_empty_buffer_adds_nothing_and_fixes_no_shapes():
    ours, cleared = ReplayBuffer(9), ReplayBuffer(9)
    add_chain(cleared, range(3))
    cleared.clear()
    assert [*ours.extend_from(ReplayBuffer(1)), *ours.extend_from(cleared)] == []
    assert add_chain(ours, SCREENS[:2]) == [0]


@pytest.mark.parametrize(
    ("options", "step", "message"),
    [
        ({}, {"obs": 0.5}, r"obs is int64 of shape \(\) here, and float64 of shape \(\) in"),
        ({}, {"obs": "text"}, "obs is int64 .* and str in the other"),
        ({}, {"extras": {"mask": 1}}, "being extended have no .'extras.mask'"),
        ({}, {"reward": {"b": 1, "a": 2}}, "in the same order"),
        ({"history_length": 2}, {}, "history_length=None, and the other history_length=2"),
    ],
)
def test_steps_of_another_kind_are_refused(options, step, message):
    ours, theirs = ReplayBuffer(9), ReplayBuffer(9, **options)
    usual = {"obs": 0, "action": 0, "reward": {"a": 1, "b": 2}, "terminated": True}
    for buffer, given in ((ours, usual), (theirs, usual | step)):
        buffer.add(**given, next_obs=given["obs"])
    with pytest.raises(ValueError, match=message):
        ours.extend_from(theirs)
    assert len(ours) == 1


def test_a_declared_space_holds_for_the_first_steps_too():
    ours, theirs = ReplayBuffer(9, action_space=np.uint8(0)), ReplayBuffer(9)
    add_chain(theirs, range(3))
    with pytest.raises(ValueError, match="action is uint8"):
        ours.extend_from(theirs)


@SHARING
def test_no_handle_of_a_buffer_extends_it():
    buffer = ReplayBuffer(9, shared=True)
    for other in (buffer, pickle.loads(ForkingPickler.dumps(buffer))):
        with pytest.raises(ValueError, match="from itself"):
            buffer.extend_from(other)


def test_two_threads_may_extend_each_from_the_other():
    buffers = [ReplayBuffer(50) for _ in range(2)]
    for buffer in buffers:
        add_chain(buffer, range(51))

    def extend(ours, theirs):
        for _ in range(300):
            ours.extend_from(theirs)

    threads = [
        threading.Thread(target=extend, args=x, daemon=True) for x in (buffers, buffers[::-1])
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert not any(thread.is_alive() for thread in threads)
    assert [buffer.stats()["added"] for buffer in buffers] == [301 * 50] * 2


def test_extending_waits_for_the_rate_limit():
    ours, theirs = ReplayBuffer(99, rate_limit=RateLimit(1, slack=2, timeout=0)), ReplayBuffer(9)
    add_chain(theirs, range(10))
    ours.extend_from(theirs)
    with pytest.raises(TimeoutError):
        ours.extend_from(theirs)


def test_a_seed_makes_runs_from_one_checkpoint_differ(tmp_path):
    buffer = ReplayBuffer(30)
    add_chain(buffer, range(50))
    buffer.save(tmp_path / "saved")
    options = [{}, {"compress": True}, {"capacity": None}, {"seed": 1}, {"seed": 1}, {"seed": 2}]
    a, b, c, d, e, f = (ReplayBuffer.load(tmp_path / "saved", **x).sample(9).ids for x in options)
    assert buffer.sample(9).ids.tolist() == a.tolist() == b.tolist() == c.tolist() != d.tolist()
    assert d.tolist() == e.tolist() != f.tolist()


def test_a_stream_whose_steps_were_all_overwritten_gets_no_link_after_growing(tmp_path):
    buffer = ReplayBuffer(4)
    add_chain(buffer, range(2), stream=0)
    add_chain(buffer, range(11), stream=1)
    buffer.save(path := tmp_path / "saved")
    grown = ReplayBuffer.load(path, capacity=5000)
    add_chain(grown, range(1, 3), stream=0)
    grown.save(path)
    previous = pytest.importorskip("safetensors.numpy").load_file(path)["previous"]
    assert previous[-1] == 0


class Annealed(ReplayBuffer):
    pass


def test_a_subclass_shows_the_settings_that_it_was_loaded_with(tmp_path):
    buffer = Annealed(4, n_step=3)
    buffer.n_step, buffer.gamma = 3, 0.5
    buffer.save(tmp_path / "saved")
    loaded = Annealed.load(tmp_path / "saved", n_step=1)
    assert (loaded.n_step, loaded.gamma) == (1, 0.5)


@pytest.mark.parametrize("capacity", [3, 30])
def test_a_buffer_with_no_steps_is_resized_and_keeps_its_seed(capacity, tmp_path):
    buffer = ReplayBuffer(9, seed=1)
    buffer.save(tmp_path / "saved")
    loaded, twin = ReplayBuffer.load(tmp_path / "saved", capacity=capacity), copy.deepcopy(buffer)
    for each in (loaded, twin):
        add_chain(each, range(3))
    assert (loaded.capacity, loaded.sample(20).ids.tolist()) == (
        capacity,
        twin.sample(20).ids.tolist(),
    )


@pytest.mark.parametrize("bad", [{"capacity": 0}, {"gamma": 2}, {"seed": -1}, {"compress": "no"}])
def test_a_bad_option_is_not_blamed_on_the_file(bad, tmp_path):
    ReplayBuffer(9).save(tmp_path / "saved")
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(bad))} must") as caught:
        ReplayBuffer.load(tmp_path / "saved", **bad)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (Prioritized(1, eps=0), Prioritized(0.5, eps=0)),
        (Prioritized(0.3, eps=0.5), Prioritized(2, eps=0.1, floor=1)),
        (Prioritized(0.6, eps=1), Prioritized(0.6)),
        (Prioritized(0.6), Prioritized(0)),
    ],
)
def test_a_copied_step_has_the_priority_that_its_error_gives_here(theirs, ours):
    source, copied, direct = (ReplayBuffer(9, sampler=x) for x in (theirs, ours, ours))
    for buffer in (source, direct):
        for error in (100, -3, 0.5):
            buffer.add(0, 0, 0, 0, True, error=error)
    got = copied.priorities(copied.extend_from(source))
    assert got.tolist() == pytest.approx(direct.priorities(direct.ids()).tolist())


def test_priorities_that_tell_no_error_or_would_overflow_are_not_copied():
    flat, large = (ReplayBuffer(9, sampler=Prioritized(x)) for x in (0, 0.1))
    ours = ReplayBuffer(9, sampler=Prioritized(2, eps=0))
    for buffer, errors in ((flat, [5]), (large, [1, 1e200]), (ours, [3])):
        for error in errors:
            buffer.add(0, 0, 0, 0, True, error=error)
    assert ours.priorities(ours.extend_from(flat)).tolist() == [9]
    with pytest.raises(ValueError, match="priority"):
        ours.extend_from(large)
    assert len(ours) == 2
