"""`extend` with no `next_obs`. A step's action is its row in the data set."""

import itertools
import tracemalloc

import numpy as np
import pytest

from goreplay import Prioritized, Ragged, ReplayBuffer
from support.buffer_model import assert_same

FIELDS = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "discount", "extras")


def flags(text):
    """A letter for each step: T is terminated, C is cut short, and B is both."""
    return [np.array([x in letters for x in text], bool) for letters in ("TB", "CB")]


def load(buffer, text, start=0, **options):
    rows = start + np.arange(len(text))
    return buffer.extend(rows * 10, rows, rows, None, *flags(text), **options)


def steps_of(buffer):
    batch = buffer.get(buffer.ids()) if len(buffer) else None
    columns = (batch.obs, batch.next_obs, batch.terminated + 2 * batch.truncated) if batch else ()
    return sorted((obs, after, ".TCB"[end]) for obs, after, end in zip(*columns, strict=True))


def assert_alike(got, expected):
    ids = [x.ids()[np.argsort(x.get(x.ids()).action)] for x in (got, expected)]
    assert got.priorities(ids[0]).tolist() == expected.priorities(ids[1]).tolist()
    for read in (lambda x, i: x.get(i), lambda x, i: x.get_sequences(i, 3, burn_in=1)):
        first, second = map(read, (got, expected), ids)
        for name in (*FIELDS, "is_first", "present"):
            assert_same(getattr(first, name), getattr(second, name), name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("..T", [(0, 10, "."), (10, 20, "."), (20, 20, "T")]),
        ("..C", [(0, 10, "."), (10, 20, "C")]),
        ("...", [(0, 10, "."), (10, 20, "C")]),
        (".B.T", [(0, 10, "."), (10, 10, "B"), (20, 30, "."), (30, 30, "T")]),
        (".CC.C", [(0, 10, "C"), (30, 40, "C")]),
        ("TCT.", [(0, 0, "T"), (20, 20, "T")]),
        ("CC.", []),
        ("", []),
    ],
)
def test_each_step_gets_the_following_obs_or_is_left_out(make, text, expected):
    ids = load(buffer := make(30), text)
    assert steps_of(buffer) == expected
    if ids is not None:
        assert (np.flatnonzero(ids >= 0) * 10).tolist() == [obs for obs, *_ in expected]
        assert sorted(ids)[len(text) - len(expected) :] == buffer.ids().tolist()


def test_shards_pair_every_short_data_set_as_the_engine_does(make):
    buffer, local = make(3000), ReplayBuffer(3000)
    for number, letters in enumerate(itertools.product(".TCB", repeat=4)):
        for each in (buffer, local):
            load(each, letters, 4 * number)
    assert steps_of(buffer) == steps_of(local)


def test_each_call_ends_its_last_episode(make):
    load(buffer := make(30, n_step=3), "...")
    load(buffer, "..T", 2)  # the row that was left out comes again
    assert steps_of(buffer) == [
        (0, 20, "C"), (10, 20, "C"), (20, 40, "T"), (30, 40, "T"), (40, 40, "T")
    ]  # fmt: skip
    assert (buffer.stats()["episodes"], buffer.stats()["unannounced_breaks"]) == (2, 0)


@pytest.mark.parametrize("sent", [False, True])
@pytest.mark.parametrize(("text", "end"), [("C", "C"), (".", "C"), ("CT", "C"), ("T", ".")])
def test_the_step_before_may_have_come_in_an_earlier_call(make, text, end, sent):
    buffer = make(30, history_length=2)
    buffer.add(0, 0, 0, 10, False, stream=4)
    buffer.add(-20, 0, 0, -10, False, stream=1)
    assert not sent or len(buffer) == 2
    load(buffer, text, 1, stream=4)
    assert buffer.history(10, 4).tolist() == [0, 10]
    assert buffer.history(-10, 1).tolist() == [-20, -10]
    batch = buffer.get(buffer.ids())
    assert batch.truncated[batch.action == 0].sum() == (end == "C")


def stacks(frames, t):
    return frames[t : t + 4]


def varying(frames, t):
    return {"say": "go " * (t % 5), "image": frames[t], "points": frames[t, : t % 3]}


SPACE = {"say": str, "image": np.zeros((20, 20), np.uint8), "points": Ragged((20,), np.uint8)}


@pytest.mark.parametrize(
    ("observe", "options"),
    [
        (stacks, {}),
        (stacks, {"compress": True}),
        (lambda frames, t: frames[t], {"history_length": 3}),
        (varying, {"observation_space": SPACE, "history_length": 2}),
    ],
)
def test_it_equals_adding_the_pairs(make, observe, options, tmp_path):
    options = options | {"sampler": Prioritized(), "n_step": 3}
    text = "....T.C" * 3 + "." * 150 + "CBC..."
    frames = np.random.default_rng(0).integers(256, size=(len(text) + 4, 20, 20), dtype=np.uint8)
    obs, rows = [observe(frames, t) for t in range(len(text))], np.arange(len(text))
    left_out = [x == "C" for x in text[:-1]] + [True]
    errors = np.where(left_out, np.nan, rows)  # a step with no next_obs has no TD error
    extras = [{"note": str(t), "row": t} for t in rows]
    buffer, expected = make(600, **options), ReplayBuffer(600, **options)
    buffer.extend(obs, rows, rows, None, *flags(text), error=errors, extras=extras)
    for t, end in enumerate(text):
        if left_out[t]:
            expected.end_episode()
        else:
            step = (obs[t], t, t, obs[t + (end == ".")], end != ".", end == "B")
            expected.add(*step, error=t, extras=extras[t])
    assert_alike(buffer, expected)
    buffer.save(tmp_path / "saved")
    assert_alike(make.load(tmp_path / "saved"), expected)


def play(*steps):
    """Each step has a letter for the flags of agents a and b, or a dash for one that is absent."""
    acting = [{x: end for x, end in zip("ab", step, strict=True) if end != "-"} for step in steps]
    return {
        "obs": [dict.fromkeys(ends, t + 1) for t, ends in enumerate(acting)],
        "action": [*range(len(steps))],
        "reward": [dict.fromkeys(ends, t) for t, ends in enumerate(acting)],
        "next_obs": None,
        "terminated": [{x: end == "T" for x, end in ends.items()} for ends in acting],
        "truncated": [{x: end == "C" for x, end in ends.items()} for ends in acting],
    }


def test_agents_episode_ends_when_each_ones_has(make):
    buffer = make(30)
    buffer.extend(**play("..", "T.", "-.", "-T", "..", "T.", "-C", "..", "TC", "..", ".."))
    batch = buffer.get(buffer.ids())
    assert batch.action.tolist() == [0, 1, 2, 3, 4, 5, 7, 9]
    assert batch.next_obs["a"].tolist() == [2, 0, 0, 0, 6, 0, 9, 11]
    assert batch.next_obs["b"].tolist() == [2, 3, 4, 4, 6, 7, 9, 11]
    assert batch.action[batch.present["a"]].tolist() == [0, 1, 4, 5, 7, 9]
    assert batch.action[batch.truncated["a"]].tolist() == [7, 9]
    assert batch.action[batch.truncated["b"]].tolist() == [5, 7, 9]
    assert buffer.stats()["episodes"] == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (play("..", "C.", "-T"), "'a' is truncated in step 1 while others go on"),
        (play("..", "..", "-T"), "next_obs: it lacks the agent 'a'"),
        ({"independent": True}, "no step follows an independent one"),
        ({"error": [1, np.nan, 1]}, "finite"),
        ({"action": [0, 1]}, r"action: expected shape \(3,\)"),
    ],
)
def test_a_refused_call_adds_nothing(make, changes, message):
    buffer = make(30, sampler=Prioritized())
    buffer.extend(**play("TT"))
    with pytest.raises(ValueError, match=message):
        buffer.extend(**play("TT", "..", "TT") | changes)
    assert len(buffer) == 1


def test_episodes_that_end_where_they_start_trip_no_check(make):
    obs, ends = np.tile([0.0, *range(1, 60), 0.0], 20), np.arange(61 * 20) % 61 == 60
    reward = (obs > 0) | ends
    reward[0] = True
    with pytest.raises(ValueError, match="check_wiring"):
        make(4000).extend(obs, obs, reward, np.where(ends, obs, np.roll(obs, -1)), ends)
    (buffer := make(4000)).extend(obs, obs, reward, None, ends)
    assert len(buffer) == len(obs)


def test_a_flat_stack_is_found_and_its_frames_are_stored_once():
    frames = np.random.default_rng(0).integers(256, size=(1003, 400), dtype=np.uint8)
    obs, buffer = np.stack([frames[t : t + 4].ravel() for t in range(1000)]), ReplayBuffer(1000)
    buffer.extend(obs, np.zeros(1000), np.zeros(1000), None, np.arange(1000) % 10 == 9)
    assert buffer.stats()["frames"] == 1003


@pytest.mark.parametrize(("dtype", "copies"), [(np.float32, 0), (np.float64, 1)])
def test_observations_are_copied_only_to_convert_them(dtype, copies):
    obs, zeros = np.ones((4000, 1000), dtype), np.zeros(4000, np.float32)
    buffer = ReplayBuffer(4000, observation_space=np.zeros(1000, np.float32))
    tracemalloc.start()
    try:
        buffer.extend(obs, zeros, zeros, None, zeros)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / (obs.size * 4) < (1.9 if copies else 0.2)
