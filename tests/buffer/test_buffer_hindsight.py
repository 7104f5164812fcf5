"""Hindsight, where the model cannot reach: prefetching, tensors, long episodes and bad input."""

import copy

import numpy as np
import pytest

from goreplay import Hindsight, ReplayBuffer
from support.buffer_model import add_chain, assert_same


def seen(at, **more):
    return {"achieved_goal": np.float32([at]), "desired_goal": np.float32([-1])} | more


def reached(achieved, desired, extras):
    return achieved[:, 0] == desired[:, 0]


def walked(steps=6, capacity=100, **options):
    buffer = ReplayBuffer(capacity, seed=0, **options)
    add_chain(buffer, [*map(seen, range(steps + 1))], [0.0] * steps, terminated=True)
    return buffer


def test_a_window_ends_where_its_new_goal_is_reached():
    hindsight = Hindsight(reached, ratio=1, compute_terminated=reached)
    batch = walked(n_step=3, gamma=0.5).sample(500, hindsight=hindsight)
    start, goal = batch.ids, batch.obs["desired_goal"][:, 0]
    near = goal - start <= 3
    assert 0 < near.sum() < 500
    assert (batch.next_obs["achieved_goal"][:, 0] == np.minimum(goal, start + 3)).all()
    assert (batch.reward == near * 0.5 ** (goal - start - 1)).all()
    assert (batch.terminated == near).all()
    assert (batch.discount == ~near * 0.125).all()


def test_the_function_is_called_once_with_arrays_even_for_tensors():
    torch, calls = pytest.importorskip("torch"), []

    def reward(*arguments):
        calls.append([*map(type, arguments), len(arguments[0])])
        return torch.full((len(arguments[0]), 1), 7.0, requires_grad=True)

    batch = walked(device="cpu").sample(10, batches=3, hindsight=Hindsight(reward))
    assert calls == [[np.ndarray, np.ndarray, type(None), 24]]
    assert batch.reward.sum(1).tolist() == [56] * 3


def test_prefetched_batches_are_those_that_sample_gives():
    frames = np.random.default_rng(0).integers(256, size=(31, 64, 64), dtype=np.uint8)
    buffer = ReplayBuffer(30, n_step=2, seed=0)
    add_chain(buffer, [seen(at, view=frame) for at, frame in enumerate(frames)])
    twin, hindsight = copy.deepcopy(buffer), Hindsight(reached, compute_terminated=reached)
    with buffer.prefetch(64, ahead=2, hindsight=hindsight) as batches:
        for _ in range(4):
            assert_same(vars(next(batches)), vars(twin.sample(64, hindsight=hindsight)))


@pytest.mark.parametrize("fields", [["obs"], ["next_obs"], []])
def test_fields_leave_the_rest_as_it_would_be(fields):
    hindsight = Hindsight(reached, compute_terminated=reached)
    whole, part = (
        walked(n_step=3).sample(9, hindsight=hindsight, fields=x) for x in (None, fields)
    )
    left_out = {"obs", "next_obs", "action"} - {*fields}
    assert_same(vars(part), vars(whole) | dict.fromkeys(left_out))


def test_large_goals_are_copied_whole():
    frames = np.random.default_rng(0).integers(256, size=(9, 128, 128), dtype=np.uint8)
    buffer = ReplayBuffer(8, seed=0, obs_dtype=np.float32)
    add_chain(buffer, [{"achieved_goal": x, "desired_goal": frames[0]} for x in frames], [0] * 8)
    hindsight = Hindsight(lambda x, *_: np.ones(len(x)), strategy="final")
    batch = buffer.sample(200, hindsight=hindsight)
    for obs in (batch.obs, batch.next_obs):
        assert np.array_equal(obs["desired_goal"], frames[8 * batch.reward.astype(int)])


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_episodes_that_outlast_the_buffer_give_goals_that_are_stored(strategy):
    buffer, hindsight = ReplayBuffer(23, seed=0), Hindsight(reached, strategy=strategy, ratio=1)
    for at in range(300):
        for stream in (0, 1):
            buffer.add(seen(2 * at + stream), 0, 0, seen(2 * at + stream + 2), False, stream=stream)
        batch = buffer.sample(400, hindsight=hindsight)
        stored = buffer.ids().tolist()
        allowed = {
            (step, goal + 2)
            for step in stored
            for goal in stored[-2 if strategy == "final" else 0 :]
            if (goal - step) % 2 == 0 and (goal >= step or strategy == "episode")
        }
        found = set(zip(batch.ids.tolist(), batch.obs["desired_goal"][:, 0].tolist(), strict=True))
        assert found <= allowed
        assert len(found) > len(allowed) / 2


@pytest.mark.parametrize("in_place", ["compute_reward", "compute_terminated"])
def test_one_function_cannot_change_what_the_other_gets(in_place):
    def spoiling(achieved, desired, extras):
        achieved -= desired
        return achieved[:, 0] == 0

    functions = {"compute_reward": reached, "compute_terminated": reached} | {in_place: spoiling}
    batch = walked(1).sample(3, hindsight=Hindsight(**functions, ratio=1))
    assert batch.reward.tolist() == batch.terminated.tolist() == [True] * 3


def test_rewards_by_agent_are_relabelled_for_single_steps_only():
    buffer = ReplayBuffer(9)
    buffer.add(seen(0), 0, {"a": 0, "b": 0}, seen(1), {"a": False, "b": True})
    hindsight = Hindsight(lambda x, *_: {"a": x, "b": -x}, ratio=1)
    assert buffer.sample(1, hindsight=hindsight).reward == {"a": 1, "b": -1}
    with pytest.raises(ValueError, match="needs n_step=1"):
        buffer.sample(1, hindsight=hindsight, n_step=2)


def test_other_keys_and_a_dict_of_rewards():
    hindsight = Hindsight(
        lambda x, y, _: {"cost": x, "task": 2 * y}, achieved=0, desired=1, ratio=1
    )
    buffer = ReplayBuffer(9, observation_space=(np.int64(0), np.int64(0)))
    add_chain(buffer, [(3, -1), (4, -1)], [{"task": 0, "cost": 0}])
    batch = buffer.sample(1, hindsight=hindsight)
    assert (batch.obs[1], batch.reward) == (4, {"task": 8, "cost": 4})


@pytest.mark.parametrize(
    ("obs", "options", "message"),
    [
        (np.zeros(3), {}, "needs observations that are dicts"),
        (seen(0), {"desired": "goal"}, "has no 'goal', only .* `desired=`"),
        (seen(0, desired_goal=np.zeros(1)), {}, r"float32\(1,\), and cannot .* float64\(1,\)"),
        ({"achieved_goal": "a", "desired_goal": "b"}, {}, "arrays of a fixed shape"),
        (seen(0), {"compute_reward": lambda *_: -1.0}, r"reward gets the 8 relabelled .* got \(\)"),
        (
            seen(0),
            {"compute_terminated": lambda x, *_: x + 0.5},
            "terminated gets .* expected bool",
        ),
    ],
)
def test_what_does_not_fit_is_named(obs, options, message):
    buffer = ReplayBuffer(5)
    buffer.add(obs, 0, 0, obs, False)
    with pytest.raises(ValueError, match=message):
        buffer.sample(10, hindsight=Hindsight(**{"compute_reward": reached} | options))


@pytest.mark.parametrize(
    "call",
    [
        lambda: Hindsight(None),
        lambda: Hindsight(reached, compute_terminated=True),
        lambda: Hindsight(reached, strategy="random"),
        lambda: Hindsight(reached, ratio=4),
        lambda: Hindsight(reached, achieved="desired_goal"),
        lambda: walked().sample(1, hindsight=reached),
        lambda: walked().prefetch(1, length=2, hindsight=Hindsight(reached)),
    ],
)
def test_bad_options_are_refused(call):
    with pytest.raises((TypeError, ValueError), match=r"must|prefetch got"):
        call()
