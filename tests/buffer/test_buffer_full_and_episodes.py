"""Full sequences, whole episodes and passes over the buffer, where the model cannot reach."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

from goreplay import Prioritized, RateLimit, ReplayBuffer, Uniform
from goreplay._native.replay import Replay
from support.buffer_model import add_chain, assert_same
from support.platforms import FORK, SHARING
from support.safety_kit import in_child

EXACT = Prioritized(alpha=1, eps=0)


def starts(buffer, length=3, count=400):
    return set(buffer.sample_sequences(count, length, full=True).ids[:, 0].tolist())


@pytest.mark.parametrize("sampler", [Uniform(), Prioritized()])
def test_one_full_sequence_in_a_million_is_found_until_it_is_overwritten(sampler):
    buffer, times = ReplayBuffer(1_000_000, sampler=sampler), np.arange(999_984)
    first, *_ = add_chain(buffer, range(17), terminated=True)
    buffer.extend(2 * times, times, times, 2 * times + 1, times >= 0, error=1e6 + times)
    batch = buffer.sample_sequences(8, 16, full=True)
    assert batch.ids.tolist() == [list(range(first, first + 16))] * 8
    assert batch.weights.tolist() == [1] * 8
    buffer.add(0, 0, 0, 1, True)
    with pytest.raises(ValueError, match="among the 1000000 stored steps, no 16 follow each other"):
        buffer.sample_sequences(8, 16, full=True)


@pytest.mark.parametrize("updates", [1, 1033, 1034, 1035, 100_000])
def test_full_sequences_follow_any_number_of_updates(updates):
    buffer = ReplayBuffer(10, sampler=EXACT)
    add_chain(buffer, range(8))
    assert starts(buffer) == {0, 1, 2, 3, 4}
    buffer.update_priorities([1] + [6] * (updates - 1), np.zeros(updates))
    assert starts(buffer) == {0, 2, 3, 4}
    buffer.update_priorities(range(5), np.zeros(5))
    with pytest.raises(ValueError, match="priority is above 0"):
        starts(buffer)


@SHARING
def test_a_handle_follows_what_another_has_changed():
    learner = ReplayBuffer(10, sampler=EXACT, shared=True)
    actor = pickle.loads(ForkingPickler.dumps(learner))
    add_chain(actor, range(4), terminated=True, stream=0)
    add_chain(actor, range(4), stream=1)
    assert (starts(learner), learner.sample_episodes(1).ids.tolist()) == ({0, 3}, [[0, 1, 2]])
    actor.update_priorities([0], [0])
    actor.end_episode(1)
    assert starts(learner) == {3}
    assert sorted(learner.sample_episodes(2).ids[:, 0]) == [0, 3]
    actor.clear()
    add_chain(actor, range(5), stream=0)
    assert starts(learner) == {6, 7}


@FORK
def test_a_forked_child_finds_its_own_full_sequences():
    buffer = ReplayBuffer(10)
    add_chain(buffer, range(4))

    def child():
        buffer.add(3, 0, 0, 4, False)
        assert starts(buffer) == {0, 1}

    assert starts(buffer) == {0}
    in_child(child)
    assert starts(buffer) == {0}


def test_more_lengths_than_are_remembered():
    buffer = ReplayBuffer(30)
    for turn in range(3):
        add_chain(buffer, range(21), terminated=True)
        for length in range(11, 21):
            assert starts(buffer, length) == set(range(20 * turn, 20 * turn + 21 - length))


@pytest.mark.parametrize("sampler", [Uniform(), Uniform(replace=False), Prioritized()])
def test_draws_do_not_depend_on_when_the_indexes_were_made(sampler):
    buffer, rng = ReplayBuffer(200, sampler=sampler, seed=0), np.random.default_rng(0)

    def draws(x):
        return [x.sample_sequences(2, 4, full=True).ids.tolist(), x.sample_episodes(1).ids.tolist()]

    for _ in range(60):
        ids = add_chain(buffer, range(rng.integers(6, 15)), terminated=True)
        buffer.update_priorities(ids, rng.random(len(ids)))
        assert draws(copy.deepcopy(buffer)) == draws(buffer)


@pytest.mark.parametrize("options", [{}, {"length": 3, "full": True}])
@pytest.mark.parametrize("sampler", [Uniform(replace=False), Prioritized()])
def test_batches_are_those_of_as_many_calls(sampler, options):
    buffer = ReplayBuffer(100, sampler=sampler, seed=0)
    buffer.update_priorities(add_chain(buffer, range(41)), np.arange(40))
    twin, ahead = copy.deepcopy(buffer), copy.deepcopy(buffer).prefetch(8, batches=20, **options)
    method = "sample_sequences" if options else "sample"
    many = getattr(buffer, method)(8, batches=20, **options)
    assert_same(vars(next(ahead)), vars(many))
    for at in range(20):
        assert_same(vars(many[at]), vars(getattr(twin, method)(8, **options)))
    assert buffer.stats()["sampled"] == 160


def test_an_episode_that_is_overwritten_after_its_draw_is_not_returned(monkeypatch):
    buffer, draw = ReplayBuffer(5), Replay.draw_episodes
    add_chain(buffer, range(4), terminated=True)

    def draw_and_overwrite(*arguments):
        monkeypatch.undo()
        drawn = draw(*arguments)
        add_chain(buffer, range(5), terminated=True)
        return drawn

    monkeypatch.setattr(Replay, "draw_episodes", draw_and_overwrite)
    assert buffer.sample_episodes(1).ids.tolist() == [[3, 4, 5, 6]]


def test_an_epoch_covers_each_step_once_in_an_order_that_the_seed_repeats():
    buffer = ReplayBuffer(40, seed=0)
    add_chain(buffer, range(41))
    twin = copy.deepcopy(buffer)
    first, second, again = ([x.ids.tolist() for x in y.epoch(16)] for y in (buffer, buffer, twin))
    assert [*map(len, first)] == [16, 16, 8]
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == [*range(40)]
    assert second != first == again


def test_some_of_a_dict_of_rewards_can_be_updated():
    buffer = ReplayBuffer(5, n_step=2, gamma=0.5)
    add_chain(buffer, range(3), [{"task": 1, "costs": [2, 3], "learned": 0}] * 2)
    assert buffer.update_rewards([1, -1], {"learned": [8, 9], "costs": [[4, 4], [9, 9]]}) == 1
    reward = buffer.get([0]).reward
    assert {key: x.tolist() for key, x in reward.items()} == {
        "task": [1.5],
        "costs": [[4, 5]],
        "learned": [4],
    }


def test_an_agent_that_has_left_gets_no_new_reward():
    buffer = ReplayBuffer(9, n_step=3, gamma=1)
    for at, agents in enumerate(["ab", "a", "a"]):
        values = (dict.fromkeys(agents, x) for x in (at, 0, 1, at + 1))
        buffer.add(*values, {agent: agent == "b" for agent in agents})
    buffer.update_rewards(range(3), {"b": [2] * 3, "a": [3] * 3})
    assert buffer.get([0]).reward == {"a": 9, "b": 2}


def test_the_settings_can_be_read_and_a_subclass_may_keep_its_own():
    class Annealed(ReplayBuffer):
        pass

    options = {"sampler": EXACT, "n_step": 3, "gamma": 0.5, "history_length": 2, "compress": True}
    options |= {"padding": "repeat", "rate_limit": RateLimit(2), "device": None}
    buffer, annealed = ReplayBuffer(5, **options), Annealed(5)
    assert {name: getattr(buffer, name) for name in options} == options
    with pytest.raises(AttributeError, match="fixed"):
        buffer.gamma = 0.1
    annealed.gamma = 0.1
    assert annealed.gamma == 0.1
