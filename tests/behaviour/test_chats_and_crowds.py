"""Lists of texts, and steps with very many agents."""

import pickle

import numpy as np
import pytest

from goreplay import Batch, Hindsight, Ragged, ReplayBuffer
from support.buffer_model import assert_same

TEXTS = Ragged((), str)
LINES = ["Hi", "", "né 🙂\udc80\0", "ab" * 9000, "Bye"]
CHATS = [LINES[:count] for count in range(6)]


def lists(ragged):
    return [lists(x) if hasattr(x, "lengths") else x.tolist() for x in ragged]


def in_order(buffer):
    return buffer.ids()[np.argsort(np.asarray(buffer.get(buffer.ids()).action))]


@pytest.mark.parametrize("form", [list, tuple, lambda x: np.array(x, object)])
@pytest.mark.parametrize("kind", [str, bytes])
def test_a_chat_comes_back_as_it_was_at_each_step(make, kind, form, tmp_path):
    chats = CHATS if kind is str else [[x.encode(errors="replace") for x in y] for y in CHATS]
    buffer, given = make(30, observation_space=Ragged((), kind)), [*map(form, chats)]
    buffer.add(given[0], 0, 0, given[1], False)
    buffer.extend(given[1:3], [1, 2], [0, 0], given[2:4], [False, False])
    buffer.extend(given[3:], [3, 4, 5], [0, 0, 0], None, [False] * 3)
    buffer.save(tmp_path / "saved")
    for each in (buffer, make.load(tmp_path / "saved")):
        batch = each.get(ids := in_order(each), n_step=2)
        assert lists(batch.obs) == chats[:5]
        assert lists(batch.next_obs) == [*chats[2:], chats[5]]
        assert lists(each.get_sequences(ids[3:], 2).obs) == [chats[3:5], [chats[4], []]]
    other = ReplayBuffer(9)  # a batch needs no declaration
    ids = other.extend(batch.obs, batch.action, batch.reward, batch.next_obs, batch.terminated)
    assert lists(Batch.cat([other.get(ids), batch[:2]]).obs) == chats[:5] + chats[:2]


def test_a_chat_of_messages_is_stacked_and_has_its_lengths_on_the_device(make):
    torch = pytest.importorskip("torch")
    space = {"content": TEXTS, "score": Ragged((), np.int8)}
    buffer = make(30, observation_space=space, history_length=2, device="cpu", extras_space=TEXTS)
    chats = [[{"content": x, "score": len(x) % 7} for x in chat] for chat in CHATS]
    buffer.extend(chats[:5], range(5), [0] * 5, chats[1:], [False] * 5, extras=CHATS[:5])
    buffer.update_extras(in_order(buffer)[:1], [["new"]])
    batch = buffer.get(in_order(buffer)).to("cpu")
    assert lists(batch.obs["content"])[3] == CHATS[2:4]
    assert lists(batch.next_obs["score"])[1] == [[2], [2, 0]]
    assert torch.equal(batch.extras.lengths, torch.tensor([1, 1, 2, 3, 4]))
    assert batch.extras[:3].padded().tolist() == [["new", ""], ["Hi", ""], ["Hi", ""]]
    assert batch.extras[:3].padded("-").tolist() == [["new", "-"], ["Hi", "-"], ["Hi", ""]]
    assert lists(buffer.history(chats[5])["content"]) == CHATS[4:]


def test_hindsight_leaves_a_chat_as_it_is(make):
    goals = dict.fromkeys(["achieved_goal", "desired_goal"], np.int64(0))
    buffer = make(30, observation_space=goals | {"chat": TEXTS}, extras_space=TEXTS)
    obs = [goals | {"achieved_goal": len(chat), "chat": chat} for chat in CHATS]
    buffer.extend(obs[:5], range(5), [0] * 5, obs[1:], [False] * 4 + [True], extras=CHATS[:5])
    batch = buffer.sample(9, hindsight=Hindsight(lambda *given: given[2].lengths, ratio=1))
    assert lists(batch.obs["chat"]) == [CHATS[t] for t in batch.action]
    assert batch.reward.tolist() == batch.action.tolist()


@pytest.mark.parametrize(
    ("obs", "message"),
    [("Hi", "expected a list of texts, got the text"), (["Hi", 1], r"entry \[1\]: expected str")],
)
def test_what_is_no_list_of_texts_is_refused(make, obs, message):
    with pytest.raises(TypeError, match=message):
        make(30, observation_space=TEXTS).add(obs, 0, 0, [], False)


def crowd(count, t, shape=(9,)):
    """Step t of so many agents. The last of them terminates in step 0."""
    names = [f"red_{number}" for number in range(count - (t > 0))]
    obs, next_obs = (
        {x: np.full(shape, n + at, "f4") for n, x in enumerate(names)} for at in (t, t + 1)
    )
    terminated = {x: x == f"red_{count - 1}" for x in names}
    return obs, dict.fromkeys(names, t), dict.fromkeys(names, 1.0), next_obs, terminated


def test_180_agents_are_stored(make, tmp_path):
    buffer = make(30, n_step=2)
    for t in range(3):
        buffer.add(*crowd(180, t))
    buffer.save(tmp_path / "saved")
    for each in (buffer, make.load(tmp_path / "saved")):
        batch = each.get(np.sort(each.ids()))
        assert batch.next_obs["red_178"][:, 0].tolist() == [180, 181, 181]
        assert batch.reward["red_0"].tolist() == pytest.approx([1.99, 1.99, 1])
        assert batch.present["red_179"].tolist() == [True, False, False]


def test_the_most_agents_and_arrays_are_stored():
    buffer = ReplayBuffer(4)
    obs, _, reward, next_obs, terminated = crowd(4095, 0, (70,))
    buffer.add(obs, 0, reward | {"one more": 0}, next_obs, terminated | {"one more": False})
    batch = pickle.loads(pickle.dumps(buffer)).sample(1)
    assert_same(batch.next_obs, {name: x[None] for name, x in next_obs.items()})
    assert batch.terminated["red_4094"].all()
