"""Rewards and flags that come by agent."""

import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest

from goreplay import Batch, ReplayBuffer
from support.buffer_model import assert_same

AGENTS = ["a", "b", "c"]


def play(seed, episodes):
    """Steps as PettingZoo gives them: an agent whose episode has ended is in no later dict."""
    chance, clock = random.Random(seed).random, 0
    for _ in range(episodes):
        clock += 1
        alive, obs = AGENTS, dict.fromkeys(AGENTS, clock)
        while alive:
            clock += 1
            next_obs = dict.fromkeys(alive, clock)
            terminated, truncated = ({x: chance() < 0.15 for x in alive} for _ in range(2))
            reward = {x: clock % 7 + AGENTS.index(x) for x in alive}
            yield obs, dict.fromkeys(alive, clock % 3 + 1), reward, next_obs, terminated, truncated
            alive, obs = [x for x in alive if not (terminated[x] or truncated[x])], next_obs


def value_by_hand(steps, start, agent):
    """The agent's discounted return to its end, where an observation is worth its own number."""
    total, discount = 0, 1
    for _, _, reward, next_obs, terminated, truncated in steps[start:]:
        total, discount = total + discount * reward[agent], discount / 2
        if terminated[agent] or truncated[agent]:
            return total + (0 if terminated[agent] else discount * next_obs[agent])
    raise AssertionError


@pytest.mark.parametrize("history_length", [None, 2])
def test_dropping_an_agent_from_obs_does_not_break_the_others_episode(history_length):
    kept, dropped = (ReplayBuffer(999, n_step=3, history_length=history_length) for _ in range(2))
    for obs, action, reward, next_obs, *flags in play(0, 30):
        kept.add({"by": obs}, action, reward, {"by": next_obs}, *flags, extras={"x": action})
        alive = {"by": {agent: obs[agent] for agent in action}}
        acted = dict.fromkeys(AGENTS) | action
        dropped.add(alive, acted, reward, {"by": next_obs}, *flags, extras={"x": action})
    assert dropped.stats()["episodes"] == 30
    got, expected = dropped.get(kept.ids()), kept.get(kept.ids())
    for name in ("action", "reward", "discount", "present", "extras"):
        assert_same(getattr(got, name), getattr(expected, name))
    for agent, present in got.present.items():
        assert_same(got.obs["by"][agent][present], expected.obs["by"][agent][present])


def test_a_reset_of_every_agent_to_zeros_is_still_a_break():
    buffer, zeros, ones = ReplayBuffer(9), {"a": 0, "b": 0}, {"a": 1, "b": 1}
    for _ in range(2):
        buffer.add(zeros, ones, ones, ones, zeros)
    assert buffer.stats()["unannounced_breaks"] == 1


@pytest.mark.parametrize("method", ["add", "extend"])
@pytest.mark.parametrize("n_step", [1, 2, 50])
def test_every_agents_target_is_right_as_agents_leave(method, n_step):
    steps, buffer = [*play(0, 30)], ReplayBuffer(1000, n_step=n_step, gamma=0.5)
    if method == "extend":
        buffer.extend(*map(list, zip(*steps, strict=True)))
    for step in steps if method == "add" else ():
        buffer.add(*step)
    batch, stats = pickle.loads(pickle.dumps(buffer)).get(buffer.ids()), buffer.stats()
    assert (stats["episodes"], stats["unannounced_breaks"]) == (30, 0)
    step_from = {(x, step[0][x]): at for at, step in enumerate(steps) for x in step[1]}
    for agent in AGENTS:
        acted = [agent in step[1] for step in steps]
        assert batch.present[agent].tolist() == acted
        assert batch.action[agent].tolist() == [step[1].get(agent, 0) for step in steps]
        next_value = [
            value_by_hand(steps, step_from[agent, obs], agent) if (agent, obs) in step_from else obs
            for obs in batch.next_obs[agent].tolist()
        ]
        expected = [value_by_hand(steps, at, agent) for at in np.flatnonzero(acted)]
        assert batch.target({agent: next_value})[agent][acted] == pytest.approx(expected)
    assert min(batch.discount["a"][batch.discount["a"] > 0]) <= 0.5 ** min(n_step, 4)


def test_rows_end_one_by_one_and_end_episode_truncates_the_living():
    buffer, obs = ReplayBuffer(8, device=None), {"a": np.zeros(2), "b": np.zeros(2)}
    reward, ended = {"a": [1, 2], "b": [3, 4]}, {"a": [True, True], "b": [True, False]}
    buffer.add_vector(obs, obs, reward, obs, ended)
    buffer.end_episode()
    batch = buffer.get_sequences([0, 1], 2)
    assert_same(batch.reward["b"], np.float32([[3, 0], [4, 0]]))
    assert_same(
        batch.truncated, {"a": np.zeros((2, 2), bool), "b": np.array([[0, 0], [1, 0]], bool)}
    )
    assert_same(batch.discount["b"], np.float32([[0, 0], [0.99, 0]]))


def test_a_flag_for_all_holds_for_each():
    buffer, both = ReplayBuffer(8), {"a": 1, "b": 1}
    buffer.add(both, both, both, both, {"__all__": False}, {"__all__": False})
    buffer.add(both, both, both, both, {"a": False, "__all__": True})
    buffer.add(both, both, both, both, False, True)
    batch = buffer.get([0, 1, 2])
    assert_same(batch.terminated, dict.fromkeys(both, np.array([False, True, False])))
    assert_same(batch.truncated, dict.fromkeys(both, np.array([False, False, True])))
    assert buffer.stats()["episodes"] == 2


def test_an_agent_may_join_if_the_spaces_name_it():
    space = dict.fromkeys("ab", SimpleNamespace(shape=(), dtype=int))
    one, both = {"a": 1}, {"a": 2, "b": 3}
    steps = [
        (one, one, one, one, {"a": False}),
        (both, both, both, both, dict.fromkeys("ab", False)),
    ]
    buffer = ReplayBuffer(8, observation_space=space, action_space=space)
    assert buffer.get([buffer.add(*step) for step in steps]).present["b"].tolist() == [False, True]
    undeclared = ReplayBuffer(8)
    undeclared.add(*steps[0])
    with pytest.raises(ValueError, match=r"^obs: .*also has \['b'\].*declare"):
        undeclared.add(*steps[1])


@pytest.mark.parametrize(("name", "place"), [("reward", 2), ("next_obs", 3), ("terminated", 4)])
def test_an_agent_that_has_acted_may_not_be_left_out(name, place):
    both, going = {"a": 1, "b": 1}, {"a": False, "b": False}
    buffer, step = ReplayBuffer(8), [both, both, both, both, going]
    buffer.add(*step)
    step[place] = {"a": step[place]["a"]}
    with pytest.raises(ValueError, match=f"^{name}: it lacks the agent 'b'"):
        buffer.add(*step)


def test_a_reward_may_be_a_dict_of_components():
    buffer = ReplayBuffer(8, n_step=2, gamma=0.5)
    for t in range(2):
        buffer.add(t, 0, {"task": 1.0, "cost": [2, 4]}, t + 1, False)
    batch = buffer.get([0])
    assert_same(batch.reward, {"task": np.float32([1.5]), "cost": np.float32([[3, 6]])})
    assert batch.target(np.float32([4]))["task"].tolist() == [2.5]


def test_an_agent_may_join_in_the_very_first_step():
    space = dict.fromkeys("ab", SimpleNamespace(shape=(), dtype=int))
    buffer, one = ReplayBuffer(8, observation_space=space, action_space=space), {"a": 1}
    buffer.add(one, one, one, {"a": 2, "b": 3}, {"a": False, "b": False})
    batch = buffer.get([0])
    assert_same(batch.reward, {"a": np.float32([1]), "b": np.float32([0])})
    assert_same(batch.present, {"a": np.array([True]), "b": np.array([False])})


def test_truncated_alone_may_name_the_agents():
    buffer, both = ReplayBuffer(8), {"a": 1, "b": 1}
    buffer.add(both, both, both, both, False, {"a": True, "b": False})
    assert_same(buffer.get([0]).truncated, {"a": np.array([True]), "b": np.array([False])})


def test_misnamed_agents_are_not_stored_as_absent():
    space, both = dict.fromkeys("ab", SimpleNamespace(shape=(), dtype=int)), {"a": 1, "b": 1}
    buffer = ReplayBuffer(8, observation_space=space, action_space=space)
    going = {"a": False, "b": False}
    with pytest.raises(ValueError, match=r"^action: .*also has \[0, 1\]$"):
        buffer.add(both, {0: 1, 1: 1}, both, both, going)
    with pytest.raises(ValueError, match=r"^obs: it lacks the agent 'b'"):
        buffer.add({"a": 1, "B": 1}, both, both, both, going)


def fields_of(batch):
    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
    return [getattr(batch, name) for name in names]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize(
    "copy",
    [
        lambda to, batch: to.extend(*fields_of(batch)),
        lambda to, batch: to.extend(*map(dict, fields_of(batch))),
        lambda to, batch: to.add_vector(*fields_of(batch)),
        lambda to, batch: to.extend(*fields_of(Batch.cat([batch[:1], batch[1:]]))),
        lambda to, batch: to.extend(*fields_of(pickle.loads(pickle.dumps(batch)))),
        lambda to, batch: [to.add(*fields_of(batch[row])) for row in range(2)],
        lambda to, batch: to.extend(
            *map(list, zip(*map(fields_of, [batch[0], batch[1]]), strict=True))
        ),
    ],
)
def test_a_batch_that_is_added_again_keeps_who_was_present(copy, device):
    if device:
        pytest.importorskip("torch")
    source, target = ReplayBuffer(9, device=device), ReplayBuffer(9)
    both = {"a": 1, "b": 1}
    source.add(both, both, both, both, {"a": False, "b": True})
    source.add(both, *[{"a": 1}] * 3, {"a": True})
    copy(target, source.get([0, 1]))
    present = target.get([0, 1]).present
    assert (present["a"].tolist(), present["b"].tolist()) == ([True, True], [True, False])
    cut = [{agent: x[:2] for agent, x in field.items()} for field in fields_of(source.get([0, 1]))]
    with pytest.raises(ValueError, match=r"'b' has only zeros.*batch\[rows\]"):
        target.extend(*cut)
