"""An error that says what to write is right: each test does as it is told."""

import json
import re

import numpy as np
import pytest

from goreplay import Ragged, ReplayBuffer


def advice(call, *arguments, **options):
    with pytest.raises((TypeError, ValueError)) as caught:
        call(*arguments, **options)
    return str(caught.value)


def code_in(message, **names):
    return eval(re.search("`(.*?)`", message)[1], {"np": np, "Ragged": Ragged, **names})


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda x: np.array(x)[..., None]])
@pytest.mark.parametrize("method", ["add", "add_vector", "extend"])
def test_a_list_of_flags_becomes_a_dict(method, form):
    def given(value):
        return value if method == "add" else [value] * 3

    buffer, obs = ReplayBuffer(9), np.array(given([[1.0], [2.0]]))
    add, values = getattr(buffer, method), ([1.0, 2.0], [False, True], [True, False])
    reward, terminated, truncated = (form(given(x)) for x in values)
    for flags in (terminated, np.array(given(False))):
        assert "for each agent" in advice(add, obs, obs, reward, obs, flags, truncated)
    message = advice(add, obs, obs, reward, obs, terminated)
    assert ("add_vector" in message) == (method == "add")
    reward, *flags = (code_in(message, terminated=x) for x in (reward, terminated, truncated))
    add(obs, obs, reward, obs, *flags)
    assert "for each agent" in advice(add, obs, obs, reward, obs, flags[0], truncated)
    targets = buffer.get([0], gamma=0.5).target({0: np.ones(1), 1: np.ones(1)})
    assert [x.item() for x in targets.values()] == [1.5, 2]


@pytest.mark.parametrize("in_one_call", [False, True])
@pytest.mark.parametrize(
    "entry",
    [
        "Hi",
        b"Hi",
        {"role": "user", "content": "Hi"},
        {"say": {"text": "Hi", "tokens": 2}, "at": np.ones(2, np.float32)},
    ],
)
def test_a_list_that_grows_is_declared(entry, in_one_call):
    chats = [{"chat": [entry] * count} for count in range(1, 5)]

    def fill(buffer):
        if in_one_call:
            return buffer.extend(chats[:3], [0] * 3, [0] * 3, chats[1:], [False] * 3)
        return [buffer.add(chats[t], 0, 0, chats[t + 1], False) for t in range(3)]

    space = {"chat": code_in(advice(fill, ReplayBuffer(9)))}
    got = (buffer := ReplayBuffer(9, observation_space=space)).get(fill(buffer)).next_obs["chat"]
    while isinstance(entry, dict):
        got, entry = (next(iter(x.values())) for x in (got, entry))
    assert [x.tolist() for x in got] == [[entry] * count for count in (2, 3, 4)]


CHOICES = r"observation_space.*Ragged\(\(\), str\)"


@pytest.mark.parametrize(
    "chats",
    [
        [[], ["a"]],
        [[], [{"role": "user"}]],
        [["a", "b"], ["a", "b", "c"]],
        [np.array(["a"]), np.array(["a", "b"])],
        [np.array(["a", "b"]), np.array(["a", "b", "c"])],
    ],
)
def test_any_other_chat_is_told_its_choices(chats):
    texts = Ragged((), str)
    space = {"role": texts} if isinstance(chats[1][0], dict) else texts
    for fill in (
        lambda x: x.add(chats[0], 0, 0, chats[1], False),
        lambda x: x.add_vector(chats[:1], [0], [0], chats[1:], [False]),
        lambda x: x.extend(chats, [0, 0], [0, 0], None, [False, False]),
    ):
        assert re.search(CHOICES, advice(fill, ReplayBuffer(9)))
        fill(buffer := ReplayBuffer(9, observation_space=space))
        got = buffer.get([0]).next_obs
        assert (got if space is texts else got["role"]).lengths.tolist() == [len(chats[1])]


@pytest.mark.parametrize(
    "space", [list, list[str], [str], str, Ragged((), dict), Ragged((), {"role": str})]
)
def test_a_wrong_declaration_of_a_chat_is_told_the_right_one(space):
    def add():
        ReplayBuffer(9, observation_space=space).add(["a"], 0, 0, ["a", "b"], False)

    assert re.search(CHOICES, advice(add))


@pytest.mark.parametrize("chat", [[("user", "Hi")], [{"text": "Hi"}, {"tool": 3}], [{"x": []}]])
def test_a_list_of_unlike_entries_is_stored_as_text(chat):
    buffer = ReplayBuffer(9)
    assert "json.dumps" in advice(buffer.add, chat, 0, 0, chat * 2, False)
    buffer.add(json.dumps(chat), 0, 0, json.dumps(chat * 2), False)
    assert buffer.sample(1).next_obs[0] == json.dumps(chat * 2)


def test_a_sequence_of_texts_is_recorded():
    gym = pytest.importorskip("gymnasium")
    from goreplay.integrations.gymnasium import RecordTransitions

    class Chat(gym.Env):
        action_space = gym.spaces.Text(5)
        observation_space = gym.spaces.Sequence(action_space)

        def reset(self, **options):
            return (), {}

        def step(self, action):
            return (action, "ok"), 1.0, True, False, {}

    env = RecordTransitions(Chat(), buffer := ReplayBuffer(9))
    env.reset()
    env.step("Hi")
    assert buffer.sample(1).next_obs[0].tolist() == ["Hi", "ok"]


STATE = np.ones((1, 4), np.float32)


@pytest.mark.parametrize("at_first", [False, True])
@pytest.mark.parametrize(
    ("state", "zeros"),
    [(STATE, 0 * STATE), ((STATE, STATE), (0 * STATE,) * 2), ({"h": STATE}, {"h": 0 * STATE})],
)
def test_a_missing_state_becomes_zeros(state, zeros, at_first):
    buffer = ReplayBuffer(9)
    if not at_first:
        buffer.add(0, 0, 0, 0, True, extras={"state": state})
    steps, extras = ([0] * 3,) * 4, [{"state": x} for x in (None, state, state)]
    for message in (
        advice(buffer.add, 0, 0, 0, 0, True, extras=extras[0]),
        advice(buffer.extend, *steps, [True] * 3, extras=extras),
        advice(buffer.extend, *steps, [True] * 3, extras=extras[::-1]),
    ):
        assert re.search(r"^extras.*'state'.* pass zeros, with the nesting, shapes", message)
        assert "Ragged" not in message
    for value in (zeros, state):
        buffer.add(0, 0, 0, 0, True, extras={"state": value})
    assert len(buffer) == 3 - at_first


@pytest.mark.parametrize(
    ("name", "told", "mended"),
    [
        ("next_obs", "pass `obs` again", 1),
        ("action", r"pass \[\]", []),
        ("reward", "pass zeros", 0),
        ("extras", "Pass zeros", {"say": ""}),
    ],
)
def test_any_other_none_is_told_what_to_be(name, told, mended):
    buffer = ReplayBuffer(9, action_space=Ragged((), "i4"), extras_space={"say": str})
    step = {"obs": 1, "action": [1], "reward": 1, "next_obs": 2, "terminated": True}
    step["extras"] = {"say": "go"}
    assert re.search(told, advice(buffer.add, **step | {name: None}))
    assert advice(buffer.add, **step | {"extras": {"say": None}}).endswith("pass ''")
    assert buffer.add(**step | {name: mended}) == 0
