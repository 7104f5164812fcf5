"""Steps as people have them: lists of steps, axes of length 1, and values that need a message."""

import collections
from types import SimpleNamespace

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer
from support.buffer_model import assert_same, stack

HANDS = [(12, 5, 0), (15, 5, 0), (19, 5, 1), (21, 5, 0)]
NUMBER = SimpleNamespace(shape=(), dtype=np.int64)
many = pytest.mark.parametrize("method", ["extend", "add_vector"])
Hand = collections.namedtuple("Hand", "total shown ace")


def add_many(buffer, method, obs, count, **more):
    rest = {"action": [0] * count, "reward": [0] * count, "terminated": [True] * count}
    return buffer.get(getattr(buffer, method)(obs=obs, next_obs=obs, **rest | more))


def tensors(hands):
    return [*pytest.importorskip("torch").tensor(hands)]


STEPS_OF_TUPLES = {
    "list of tuples": list,
    "list of named tuples": lambda hands: [Hand(*hand) for hand in hands],
    "deque of tuples": collections.deque,
    "array": np.array,
    "tuple of arrays": lambda hands: tuple(np.array(hands).T),
    "tuple of lists": lambda hands: tuple(np.array(hands).T.tolist()),
}


@many
@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("form", STEPS_OF_TUPLES)
def test_steps_of_a_tuple_space_are_never_transposed(method, count, form):
    space, hands = (NUMBER,) * 3, HANDS[:count]
    given, expected = STEPS_OF_TUPLES[form](hands), tuple(np.array(hands).T)
    spaces = {"action_space": space, "extras_space": {"inner": space}}
    buffer = ReplayBuffer(8, observation_space=space, **spaces)
    batch = add_many(buffer, method, given, count, action=given, extras={"inner": given})
    for part in (batch.obs, batch.next_obs, batch.action, batch.extras["inner"]):
        assert_same(part, expected)
    buffer.update_extras(batch.ids[::-1], {"inner": given})
    assert_same(buffer.get(batch.ids[::-1]).extras["inner"], expected)


@many
@pytest.mark.parametrize(
    "form", [tuple, lambda x: [*map(list, x)], lambda x: [*np.array(x)], tensors]
)
def test_what_could_be_steps_or_parts_is_refused_only_when_it_is_square(method, form):
    buffer = ReplayBuffer(8, observation_space=(NUMBER,) * 3)
    with pytest.raises(ValueError, match=r"^obs: .*one item for each step, or the parts"):
        add_many(buffer, method, form(HANDS[:3]), 3)
    assert len(buffer) == 0
    assert_same(add_many(buffer, method, form(HANDS), 4).obs, tuple(np.array(HANDS).T))


@many
@pytest.mark.parametrize("form", [list, tuple])
@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda t: {"x": np.float32([t] * 4), "inner": {"n": np.int64(t)}},
        lambda t: (np.float32([t] * 4), np.int64(t)),
        lambda t: {"pair": (np.uint8([t] * 5), np.float64(t))},
    ],
)
def test_a_list_of_nested_steps_gives_what_add_does(method, form, declared, count, make):
    steps = [make(t) for t in range(count)]
    buffer = ReplayBuffer(8, observation_space=steps[0] if declared else None)
    assert_same(add_many(buffer, method, form(steps), count).obs, stack(steps))


def test_square_columns_of_nested_tuples_are_refused_without_a_space():
    columns = tuple(tuple(pair) for pair in np.arange(8).reshape(2, 2, 2))
    with pytest.raises(ValueError, match=r"^obs: .*one item for each step, or the parts"):
        add_many(ReplayBuffer(8), "add_vector", columns, 2)


@pytest.mark.parametrize("rows", [2, 3])
def test_a_vector_environments_reset_is_named_too(rows):
    buffer, zeros = ReplayBuffer(8), np.zeros(rows)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"^obs: .*env.reset"):
            buffer.add_vector((zeros, {}), zeros, zeros, zeros, zeros)
        buffer.add_vector(zeros, zeros, zeros, zeros, zeros)


def test_the_steps_of_a_list_choose_a_dtype_together():
    batch = add_many(ReplayBuffer(8), "extend", [{"x": 0}, {"x": 0.5}], 2)
    assert_same(batch.obs, {"x": np.array([0, 0.5])})


@pytest.mark.parametrize("first", [(), (1,), (1, 1)])
@pytest.mark.parametrize("later", [(), (1,), (1, 1)])
def test_axes_of_length_one_may_come_and_go(first, later):
    buffer, obs = ReplayBuffer(9, sampler=Prioritized()), np.float32([1, 2])

    def step(rows, shape):
        one = np.ones(rows + shape)
        seen = np.broadcast_to(obs, (*rows, *shape, 2))
        return {
            "obs": seen, "action": 3 * one, "reward": 4 * one, "next_obs": seen,
            "terminated": one > 0, "truncated": one < 0, "error": one, "extras": {"x": 5 * one},
        }  # fmt: skip

    buffer.add(**step((), first))
    buffer.add(**step((), later))
    buffer.extend(**step((2,), later))
    buffer.add_vector(**step((3,), later), where=np.ones((3, *later), bool))
    buffer.extend(**step((2,), first) | {"reward": [4.0, np.array([4.0])]})
    batch, expected = buffer.get(buffer.ids()), step((9,), first)
    assert_same((batch.obs, batch.action), (expected["obs"], expected["action"]))
    assert_same(batch.reward, np.float32(expected["reward"]))
    assert_same((batch.terminated, batch.truncated), (np.ones(9, bool), np.zeros(9, bool)))


def test_keys_that_a_declared_space_leaves_out_are_skipped():
    space = {"x": NUMBER, "inner": {"y": NUMBER}}
    obs = {"x": 1, "note": object(), "inner": {"y": 2, "z": None}}
    buffer = ReplayBuffer(8, observation_space=space, extras_space={"x": NUMBER})
    buffer.add(obs, 0, 0, obs, True, extras=obs)
    batch = add_many(buffer, "extend", [obs], 1, extras=[obs])
    assert_same((batch.obs, batch.extras), stack([({"x": 1, "inner": {"y": 2}}, {"x": 1})]))
    with pytest.raises(ValueError, match=r"^extras: .* also has \['X'\]"):
        buffer.update_extras([0], {"X": [5]})


def test_a_list_of_unlike_arrays_is_nested():
    buffer, obs = ReplayBuffer(8), [np.zeros(20), np.ones(20), np.full(18, 2.0)]
    buffer.add(obs, 0, 0, obs, False)
    add_many(buffer, "extend", [obs, obs], 2)
    got = buffer.get(buffer.ids()).obs
    assert type(got) is list
    assert_same(tuple(got), stack([tuple(obs)] * 3))


@pytest.mark.parametrize("after_a_step", [False, True])
@pytest.mark.parametrize("obs", [np.zeros(4), 3, {"x": 1}, (1, np.zeros(2)), "text"], ids=repr)
def test_a_reset_that_was_not_unpacked_is_named(obs, after_a_step):
    buffer = ReplayBuffer(8)
    if after_a_step:
        buffer.add(obs, 0, 0, obs, True)
    with pytest.raises(ValueError, match=r"^obs: .*`obs, info = env.reset\(\)`"):
        buffer.add((obs, {"lives": 3}), 0, 0, obs, False)


@many
@pytest.mark.parametrize("after_a_step", [False, True])
def test_the_odd_row_is_named_with_a_mend(method, after_a_step):
    buffer, rows = ReplayBuffer(8), [np.zeros(20), np.zeros(20), np.zeros(18)]
    if after_a_step:
        buffer.add(rows[0], 0, 0, rows[0], True)
    with pytest.raises(
        ValueError, match=r"^obs: entry \[2\].*\(18,\).*Ragged in observation_space"
    ):
        add_many(buffer, method, rows, 3)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([[1, 2], [3, 4], [5]], r"entry \[2\] has shape \(1,\), but entry \[0\] has shape \(2,\)"),
        ([[1, 2], [3, None], [5, 6]], r"entry \[1\]\[1\]: expected numbers, got None"),
        ({"x": np.zeros(1000)}, r"got a dict with the keys \['x'\]$"),
        (SimpleNamespace(x=np.zeros(1000)), "got a value of type SimpleNamespace$"),
        (np.full((3, 2), "a"), r"got an array of <U1 with shape \(3, 2\)\. "),
        (np.full((3, 2), 0.5), "The first step chose int64: .* declare action_space$"),
    ],
)
def test_a_message_says_what_came(value, words):
    buffer = ReplayBuffer(8)
    buffer.add(0, np.zeros((3, 2), np.int64), 0, 0, True)
    with pytest.raises((TypeError, ValueError), match=f"^action: .*{words}"):
        buffer.add(0, value, 0, 0, True)


def test_a_declared_dtype_is_not_blamed_on_the_first_step():
    with pytest.raises(ValueError, match=r"int64 cannot hold$"):
        ReplayBuffer(8, action_space=NUMBER).add(0, 0.5, 0, 0, True)


def test_the_first_reset_in_a_list_of_steps_is_named():
    buffer, obs = ReplayBuffer(8), np.zeros(4)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"^obs: .*env.reset"):
            buffer.extend([(obs, {}), obs, obs], [0] * 3, [0] * 3, [obs] * 3, [False] * 3)
        buffer.add(obs, 0, 0, obs, True)


def test_a_first_square_list_of_unlike_arrays_is_refused():
    with pytest.raises(ValueError, match=r"^obs: .*one item for each step, or the parts"):
        add_many(ReplayBuffer(8), "extend", [np.zeros((2, 3)), np.zeros((2, 2))], 2)


def test_a_vector_environments_nested_tuples_are_columns():
    columns = tuple(tuple(pair) for pair in np.arange(8).reshape(2, 2, 2))
    buffer = ReplayBuffer(8, observation_space=((NUMBER, NUMBER),) * 2)
    assert_same(add_many(buffer, "add_vector", columns, 2).obs, columns)
    steps = (((0, 1), (2, 3)), ((4, 5), (6, 7)))
    with pytest.raises(ValueError, match=r"or the parts.*tuples or dicts$"):
        add_many(buffer, "add_vector", steps, 2)
    assert_same(add_many(buffer, "add_vector", [*steps], 2).obs, stack(steps))


def test_square_columns_are_refused_for_an_array_that_first_came_as_a_tuple():
    buffer, hands = ReplayBuffer(8), np.array(HANDS[:3])
    buffer.add(HANDS[0], 0, 0, HANDS[0], True)
    with pytest.raises(ValueError, match=r"^obs: .*one item for each step, or the parts"):
        add_many(buffer, "add_vector", tuple(hands.T), 3)
    assert_same(add_many(buffer, "extend", tuple(HANDS[:3]), 3).obs, hands)


def test_text_may_come_with_an_axis_of_length_one():
    batch = add_many(ReplayBuffer(8), "extend", np.array([["up"], ["down"]]), 2)
    assert batch.obs.tolist() == ["up", "down"]
