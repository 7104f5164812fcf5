"""The arrays of the SB3 and CleanRL buffers show, and change, what SB3's own would."""

import copy
import itertools
import pickle
import sys
import weakref

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.envs import BitFlippingEnv

from goreplay.integrations import cleanrl
from goreplay.integrations.sb3 import HerReplayBuffer, PrioritizedDQN, ReplayBuffer
from support.adapter_kit import ACTIONS, BOX, OBSERVATIONS, assert_same, draw
from support.safety_kit import interrupted_at, repeating
from support.sb3_kit import ARRAYS, assert_same_arrays, environments, pair, steps


def filled(count, envs=None, original=None, **options):
    envs = envs or environments(2)
    both = pair(envs, original, **options)
    for step in steps(envs, count):
        for buffer in both:
            buffer.add(*step)
    return both


@pytest.mark.parametrize("count", [0, 4, 27])
@pytest.mark.parametrize("space", OBSERVATIONS)
def test_the_arrays_are_sb3s(space, count):
    assert_same_arrays(*filled(count, environments(2, OBSERVATIONS[space], ACTIONS["box"])))


def test_they_are_indexed_and_copied_as_arrays_and_take_no_memory():
    ours, theirs = filled(13)
    for key in (3, -1, (slice(2, 9), 1), ([0, 7, 0], [1, 0, 1], slice(None)), (..., 0)):
        assert np.array_equal(ours.observations[key], theirs.observations[key])
    assert ours.rewards.mean() == theirs.rewards.mean()
    kept = [copy.copy(ours.rewards), pickle.loads(pickle.dumps(ours.rewards))]
    ours.rewards[:] = 0
    assert np.array_equal(kept, [theirs.rewards] * 2)
    huge = ReplayBuffer(10**9, spaces.Box(0, 255, (4, 84, 84), np.uint8), ACTIONS["box"], "cpu")
    assert (huge.observations.shape, huge.observations[-1].any()) == ((10**9, 1, 4, 84, 84), False)


NEW = np.arange(20, dtype=np.float32).reshape(10, 2)
CHANGES = [
    "b.rewards[:] = NEW",
    "b.rewards = NEW.copy()",
    "b.rewards *= 2",
    "b.rewards[2] += 1",
    "b.rewards[[1, 3], [0, 1]] = 7",
    "b.rewards[1][0] = 5",
    "np.clip(b.rewards, -0.1, 0.1, out=b.rewards)",
    "b.dones[1, 0] = 1",
    "b.dones[b.pos - 1] = True",
    "b.dones[2] = b.timeouts[2] = 1",
    "b.timeouts[:] = 0",
    "b.dones[1] = b.timeouts[1] = 1; old = b.dones.copy(); b.dones[:] = 0; b.dones[:] = old",
    "b.timeouts[1] = 1; b.dones[:] = 0; b.timeouts[:] = 0",
    "b.timeouts[:] = 1",
    "b.pos = 8",
    "old = b.rewards; b.rewards = NEW.copy(); old[0] = 3; b.rewards = old",
    "old = b.rewards; b.rewards = old + 1; b.rewards = old + 1",
    "b.full = True",
    "r = b.rewards[:4]; b.rewards[:4] *= 10; r -= r.mean()",
    "torch.from_numpy(b.rewards[:]).mul_(3)",
    "r = NEW.copy(); b.rewards = r; r /= 4",
    "r = NEW.copy(); b.rewards = r[::-1]; r[-1] = 9",
    "b.rewards = b.rewards[::-1]",
    "b.observations[:3] /= 2; b.next_observations[1] = 4",
    "b.actions[2:4] = 3",
    "np.random.RandomState(0).shuffle(b.rewards)",
    "import copy; r = b.rewards[:]; copy.copy(b).rewards[0] = 9; b.sample(9)",
    "old = b.observations; b.observations = old + 1; old[1] = 2; b.next_observations[:] = old",
    "b.timeouts[7] = 1; b.pos = 8",
    "b.pos -= 1",
    "b.pos -= 3; b.rewards[b.pos] = 7; b.pos += 2",
]


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("count", [6, 13])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_reaches_the_samples(change, count):
    both = filled(count)
    for buffer in both:
        exec(change, {"b": buffer, "NEW": NEW, "np": np, "torch": torch})
    for step in steps(environments(2), 2):
        assert_same_arrays(*both)
        assert_same(*(draw(buffer, 0) for buffer in both))
        for buffer in both:
            buffer.add(*step)


@pytest.mark.parametrize("change", CHANGES[:10])
def test_a_change_reaches_n_step_returns(change):
    both = filled(
        6, environments(2, ends=0, limit=99), buffers.NStepReplayBuffer, n_steps=3, gamma=0.5
    )
    for buffer in both:
        exec(change, {"b": buffer, "NEW": NEW, "np": np})
    ours, theirs = (draw(buffer, 0) for buffer in both)
    for name in ("rewards", "next_observations", "dones"):
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("count", [3, 6])
def test_a_window_runs_on_through_a_step_that_has_lost_its_flags(count):
    envs = environments(1, ends=0, limit=3)
    both = filled(count, envs, buffers.NStepReplayBuffer, n_steps=3, gamma=0.5)
    for buffer in both:
        buffer.dones[2] = buffer.timeouts[2] = 0
    if count == 3:
        step = next(steps(envs, 1))
        for buffer in both:
            buffer.add(*step)
    ours, theirs = (buffer._get_samples(np.array([1])) for buffer in both)
    assert ours.discounts.item() == theirs.discounts.item() == 0.125
    torch.testing.assert_close(ours.rewards, theirs.rewards)


def three_rewards_of_one(done):
    both = pair(environments(1), buffers.NStepReplayBuffer, n_steps=3, gamma=1)
    obs = np.arange(12, dtype=np.float32).reshape(4, 1, 3)
    for buffer, at in itertools.product(both, range(3)):
        buffer.add(obs[at], obs[at + 1], np.zeros(1, int), np.ones(1), done[at : at + 1], [{}])
    return both


def test_a_return_runs_on_through_a_done_that_is_cleared():
    for buffer in three_rewards_of_one(np.array([True, False, False])):
        buffer.dones[0] = 0
        assert buffer._get_samples(np.array([0])).rewards.item() == 3


def test_a_timeout_that_pos_takes_in_is_no_done():
    for buffer in pair(environments(1), buffers.NStepReplayBuffer, n_steps=3, gamma=1):
        buffer.timeouts[1] = 1
        buffer.pos = 3
        assert (buffer.dones[1], buffer.timeouts[1]) == (0, 1)


def test_timeouts_without_dones_outlive_a_pickle_and_go_with_their_steps():
    ours, theirs = filled(6)
    ours.timeouts[:6] = theirs.timeouts[:6] = 1
    ours = pickle.loads(pickle.dumps(ours))
    assert_same_arrays(ours, theirs)
    size = len(pickle.dumps(ours._not_done))
    for step in steps(environments(2), 10):
        ours.add(*step)
    assert len(pickle.dumps(pickle.loads(pickle.dumps(ours))._not_done)) < size


def test_under_optimize_memory_usage_an_assigned_done_is_terminal():
    options = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    both = filled(3, environments(2, ends=0, limit=99), **options)
    for buffer in both:
        buffer.dones[2] = True
    assert_same(*(draw(buffer, 0) for buffer in both))


def test_a_dict_of_arrays_takes_new_ones_by_union():
    buffer, _ = filled(6, environments(2, spaces.Dict(vector=BOX)))
    arrays = buffer.observations
    arrays |= {"vector": np.ones((10, 2, 3), np.float32)}
    assert buffer.sample(9).observations["vector"].eq(1).all()


@pytest.mark.parametrize("count", [6, 13])
def test_under_optimize_memory_usage_a_row_is_also_the_next_observation_of_the_one_before(count):
    options = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    both = filled(count, envs := environments(2, ends=0, limit=99), **options)
    views = [buffer.observations[:] for buffer in both]
    for step in steps(envs, 3):
        for buffer, view in zip(both, views, strict=True):
            buffer.add(*step)
            view *= 2
        assert np.array_equal(*views)
        assert_same(*(draw(buffer, 0) for buffer in both))


def test_prioritized_and_hindsight_samples_show_writes_through_held_views():
    models = [
        PrioritizedDQN("MlpPolicy", "CartPole-v1", buffer_size=50, learning_starts=99),
        DQN(
            "MultiInputPolicy",
            BitFlippingEnv(4),
            buffer_size=50,
            learning_starts=99,
            replay_buffer_class=HerReplayBuffer,
        ),
    ]
    prioritized, hindsight = (model.learn(20).replay_buffer for model in models)
    (rewards := prioritized.rewards[:])[:] = 7
    assert prioritized._draw_in_engine(9).reward.tolist() == [7] * 9
    goals = (
        hindsight.next_observations["achieved_goal"][:],
        hindsight.observations["desired_goal"][:],
    )
    goals[0][:] = goals[1][:] = 5
    assert torch.all(hindsight.sample(2).observations["desired_goal"] == 5)
    assert rewards.all()


def test_a_view_keeps_its_values_through_a_reset_and_then_shows_new_steps():
    both = filled(4)
    views = [buffer.rewards[:4] for buffer in both]
    step = next(steps(environments(2), 1))
    for buffer in both:
        buffer.reset()
        buffer.add(*step[:3], np.array([8.0, 9.0]), *step[4:])
    assert np.array_equal(*views)


def test_an_assigned_array_is_let_go_once_the_program_has_dropped_it():
    buffer, _ = filled(6)
    buffer.rewards = rewards = NEW.copy()
    rewards[:] = 3
    rewards = weakref.ref(rewards)
    assert buffer.sample(9).rewards.tolist() == [[3]] * 9
    assert rewards() is None


def test_arrays_that_are_cut_from_one_data_set_do_not_keep_each_other():
    buffer, _ = filled(6)
    data = np.ones((11, 2, 3), np.float32)
    buffer.observations, buffer.next_observations = data[:-1], data[1:]
    data[:] = 2
    data = weakref.ref(data)
    assert buffer.sample(9).next_observations.min() == 2
    assert data() is None


def test_arrays_that_overlap_show_each_others_steps_as_sb3s_do():
    both = pair(envs := environments(2))
    for buffer in both:
        buffer.data = np.zeros((11, 2, 3), np.float32)
        buffer.observations, buffer.next_observations = buffer.data[:-1], buffer.data[1:]
    for step in steps(envs, 8):
        for buffer in both:
            buffer.add(*step)
    assert_same(*(draw(buffer, 0) for buffer in both))


def test_ctrl_c_on_any_line_of_add_leaves_no_stale_row_to_be_stored():
    step = next(steps(environments(2), 1))
    for line in itertools.count(0, 3):
        buffer, _ = filled(2)
        view = buffer.rewards[:]
        was_cut = interrupted_at(line, lambda buffer=buffer: buffer.add(*step))
        expected = step[3] if buffer.pos == 3 else [0, 0]
        assert np.array_equal(pickle.loads(pickle.dumps(buffer)).rewards[2], expected)
        assert np.array_equal(view[2], expected)
        if not was_cut:
            break
    assert line > 30


def test_a_thread_that_only_reads_changes_nothing():
    buffer = ReplayBuffer(2000, BOX, ACTIONS["discrete"], "cpu")
    obs, interval = np.zeros((1, 3), np.float32), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with repeating(lambda: buffer.rewards[buffer.pos].sum()):
            for _ in range(1999):
                buffer.add(obs, obs, np.zeros(1, int), np.ones(1), np.zeros(1, bool), [{}])
                buffer.sample(1)
    finally:
        sys.setswitchinterval(interval)
    assert buffer.rewards.sum() == 1999


def test_steps_that_follow_an_assigned_end_do_not_continue_it():
    envs = environments(1, ends=0, limit=99)
    buffer = ReplayBuffer(9, BOX, ACTIONS["discrete"], "cpu", n_steps=3, gamma=0.5)
    first, second = steps(envs, 2)
    buffer.add(*first)
    buffer.timeouts[0] = 1
    buffer.add(*second)
    assert buffer._get_samples(np.array([0])).discounts.item() == 0.5


@pytest.mark.parametrize("space", ["box", "dict"])
@pytest.mark.parametrize("count", [6, 10])
def test_a_data_set_can_be_written_into_an_empty_buffer(space, count):
    envs = environments(2, OBSERVATIONS[space])
    (_, source), (ours, _) = filled(count, envs), pair(envs)
    for name in ARRAYS:
        setattr(ours, name, getattr(source, name))
    ours = pickle.loads(pickle.dumps(ours))
    ours.pos, ours.full = source.pos, source.full
    assert_same_arrays(ours, source)
    assert_same(draw(ours, 0), draw(source, 0))
    ours.reset()
    assert not ours.rewards.any()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ("b.buffer_size = 5", AttributeError, "buffer_size is fixed"),
        ("b.n_envs = 1", AttributeError, "n_envs is fixed"),
        ("b.action_space = b.observation_space", AttributeError, "action_space is fixed"),
        ("b.dones[:] = 0.5", ValueError, "only 0 and 1"),
        ("b.pos -= 7", ValueError, "pos must lie between 0"),
        ("b.rewards = NEW[:5]", ValueError, r"rewards: expected shape \(10, 2\)"),
        ("b.actions = np.full((10, 2, 1), 0.7)", TypeError, "not all int64"),
        ("b.observations = {}", ValueError, "expected a dict with the keys"),
        ("b.dones[:][1] = 0.5; b.sample(1)", ValueError, "0.5 was written into a view"),
    ],
)
def test_what_cannot_take_effect_raises(change, error, message):
    ours, theirs = filled(6, environments(2, spaces.Dict(vector=BOX)))
    with pytest.raises(error, match=message):
        exec(change, {"b": ours, "NEW": NEW, "np": np})
    assert_same_arrays(ours, theirs)


def test_scaling_rewards_keeps_nothing_for_rows_without_steps():
    buffer = ReplayBuffer(10**5, BOX, ACTIONS["discrete"], "cpu")
    buffer.add(*next(steps(environments(1), 1)))
    buffer.rewards *= 2
    assert len(pickle.dumps(buffer)) < 10**4


def test_a_buffer_that_is_replaced_is_freed():
    buffer = ReplayBuffer(4, BOX, ACTIONS["discrete"], "cpu")
    first = weakref.ref(buffer)
    buffer = ReplayBuffer(4, BOX, ACTIONS["discrete"], "cpu")
    assert first() is None


def test_cleanrls_rewards_can_be_assigned_too():
    buffer = cleanrl.ReplayBuffer(4, BOX, ACTIONS["discrete"], "cpu")
    buffer.add(*next(steps(environments(1), 1)))
    buffer.rewards = np.full((4, 1), 7)
    assert buffer.sample(1).rewards.item() == 7
