"""Cases that users of other buffers have hit."""

import math
import pickle

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer
from support.buffer_model import add_chain, assert_same


def test_a_time_limit_keeps_the_final_observation_and_bootstraps():
    buffer = ReplayBuffer(8, gamma=0.5)
    add_chain(buffer, [0, 1, 2], truncated=True)
    add_chain(buffer, [100, 101])
    batch = buffer.get([0, 1, 2])
    assert batch.next_obs.tolist() == [1, 2, 101]
    assert batch.discount.tolist() == [0.5, 0.5, 0.5]
    assert batch.truncated.tolist() == [False, True, False]
    assert not batch.terminated.any()


@pytest.mark.parametrize(
    ("terminated", "truncated", "discount"),
    [(False, True, 0.25), (True, False, 0), (True, True, 0)],
)
def test_a_return_stops_at_the_end_of_its_episode(terminated, truncated, discount):
    buffer = ReplayBuffer(8, n_step=3, gamma=0.5)
    add_chain(buffer, [0, 1, 2], [1, 2], terminated=terminated, truncated=truncated)
    add_chain(buffer, [2, 3], [100])
    batch = buffer.get([0])
    assert (batch.reward.item(), batch.discount.item(), batch.next_obs.item()) == (2, discount, 2)


def test_windows_do_not_wrap_around_the_ring():
    buffer = ReplayBuffer(8, n_step=3, gamma=0.5, seed=0)
    add_chain(buffer, range(12), [10 + t for t in range(11)])
    batch = buffer.sample(200)
    assert set(batch.ids.tolist()) == set(range(3, 11))
    for row, start in enumerate(batch.obs.tolist()):
        length = min(3, 11 - start)
        assert batch.next_obs[row] == start + length
        assert batch.discount[row] == 0.5**length
        assert batch.reward[row] == sum(0.5**k * (10 + start + k) for k in range(length))


@pytest.mark.parametrize("padding", ["zero", "repeat"])
@pytest.mark.parametrize("arrives_stacked", [False, True])
def test_each_stack_is_what_the_agent_saw(padding, arrives_stacked):
    options = {} if arrives_stacked else {"history_length": 4, "padding": padding}
    buffer, rng, saw = ReplayBuffer(6, **options), np.random.default_rng(0), []
    for length in [1, 2, 15, 1, 1, 2, 7]:
        frames = rng.integers(256, size=(length + 1, 9, 9), dtype=np.uint8)
        padded = np.stack([frames[0] * (padding == "repeat")] * 3 + list(frames))
        stacks = [padded[t : t + 4] for t in range(length + 1)]
        given = stacks if arrives_stacked else frames
        for t in range(length):
            if not arrives_stacked:
                assert_same(buffer.history(frames[t]), stacks[t])
            buffer.add(given[t], 0, 0, given[t + 1], t == length - 1)
            saw.append(stacks[t : t + 2])
            batch = buffer.get(buffer.ids())
            assert_same(np.stack([batch.obs, batch.next_obs], 1), np.array(saw[-6:]))


@pytest.mark.parametrize("resumes_at", [100, 4], ids=["reset", "dropped step"])
def test_nothing_crosses_a_break_that_nobody_announced(resumes_at):
    buffer = ReplayBuffer(8, n_step=3, gamma=0.5, history_length=3)
    add_chain(buffer, [1, 2, 3], [1, 2])
    add_chain(buffer, [resumes_at, resumes_at + 1], [100])
    batch = buffer.get([0, 1, 2])
    assert batch.reward.tolist() == [2, 2, 100]
    assert batch.discount.tolist() == [0.25, 0.5, 0.5]
    assert batch.obs.tolist() == [[0, 0, 1], [0, 1, 2], [0, 0, resumes_at]]
    assert batch.next_obs.tolist() == [[1, 2, 3], [1, 2, 3], [0, resumes_at, resumes_at + 1]]
    assert buffer.get_sequences([1, 2], 2, burn_in=1).ids.tolist() == [[0, 1, -1], [-1, 2, -1]]


def test_updates_of_overwritten_steps_are_not_applied():
    buffer = ReplayBuffer(4, sampler=Prioritized())
    add_chain(buffer, range(5), extras=1)
    ids = buffer.sample(4).ids
    add_chain(buffer, range(4, 9), extras=1)
    before = buffer.stats()
    assert buffer.update_priorities(ids, [50.0] * 4) == 0
    assert buffer.update_extras(ids, [7] * 4) == 0
    assert buffer.stats() == before
    assert buffer.get(buffer.ids()).extras.tolist() == [1] * 4


def test_an_old_spike_does_not_set_the_priority_of_new_steps():
    buffer = ReplayBuffer(8, sampler=Prioritized(alpha=0.5, eps=0))
    ids = add_chain(buffer, range(5))
    buffer.update_priorities([2], [1e6])
    buffer.update_priorities(ids, [0.01] * 4)
    add_chain(buffer, [4, 5])
    stats = buffer.stats()
    assert stats["priority_min"] == stats["priority_max"] == pytest.approx(0.01**0.5)


def test_a_million_updates_do_not_drift():
    size, rng = 1000, np.random.default_rng(0)
    buffer = ReplayBuffer(5 * size, sampler=Prioritized(alpha=1, eps=0), seed=0)
    add_chain(buffer, range(size + 1))
    leaves = np.ones(size)
    for number in range(2001):
        # The last round leaves only tiny priorities, where any residue of the large would show.
        ids = rng.permutation(size)[: 500 if number < 2000 else size]
        leaves[ids] = 10 ** rng.uniform(-12, 12 if number < 2000 else -11, len(ids))
        assert buffer.update_priorities(ids, leaves[ids]) == len(ids)
        batch = buffer.sample(64)
        assert ((batch.next_obs == batch.ids + 1) & (batch.ids >= 0) & (batch.ids < size)).all()
        if number % 50 == 0:
            assert math.isclose(buffer.stats()["priority_total"], math.fsum(leaves), rel_tol=1e-14)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_one_bad_error_applies_none(bad):
    buffer = ReplayBuffer(4, sampler=Prioritized())
    ids = add_chain(buffer, range(3), error=5)
    before = pickle.dumps(buffer)
    with pytest.raises(ValueError, match=r"errors\[1\].*finite"):
        buffer.update_priorities(ids, [1, bad])
    assert pickle.dumps(buffer) == before


def test_values_come_back_bit_for_bit():
    odd = np.array([0x80000000, 0x7FC00000, 0xFFC01234, 0x7F800001, 1], np.uint32).view(np.float32)
    value = {
        "image": np.random.default_rng(0).integers(256, size=(84, 84), dtype=np.uint8),
        "in_row": odd,
        "framed": np.tile(odd, 20),
        "zeros": np.full(100, -0.0, np.float32),
        "count": np.int64(2**53 + 1),
    }
    buffer = ReplayBuffer(4)
    buffer.add(value, 2**53 + 1, odd, value, False, extras=value)
    batch = buffer.sample(1)
    for part in (batch.obs, batch.next_obs, batch.extras):
        assert_same({key: leaf[0] for key, leaf in part.items()}, value)
    assert_same(batch.reward[0], odd)
    assert batch.action.item() == 2**53 + 1


def test_continuity_goes_by_bits():
    buffer = ReplayBuffer(8, n_step=5, gamma=1)
    add_chain(buffer, [1.0, math.nan, 0.0])
    add_chain(buffer, [-0.0, 2.0])
    assert buffer.get([0, 1, 2]).reward.tolist() == [2, 1, 1]


def test_a_stalled_stream_resumes_after_its_steps_are_gone_and_others_are_swept():
    buffer = ReplayBuffer(4, history_length=3)
    add_chain(buffer, [1, 2, 3], stream=0)
    for stream in range(1, 1000):
        add_chain(buffer, [stream, -stream], terminated=True, stream=stream)
    assert buffer.stats()["streams"] < 200
    assert buffer.get(add_chain(buffer, [3, 4], stream=0)).obs.tolist() == [[1, 2, 3]]


def test_extend_takes_a_million_steps_of_many_episodes():
    steps = np.arange(1_000_000)
    obs = ((steps + steps // 1000)[:, None] + np.arange(8)).astype(np.float32)
    buffer = ReplayBuffer(700_000, n_step=3, gamma=1, seed=0)
    ids = buffer.extend(obs, steps, np.ones(len(steps)), obs + 1, steps % 1000 == 999)
    assert_same(ids, steps)
    batch = buffer.sample(300_000)  # large enough for the path that shares out the copy
    lengths = np.minimum(3, 1000 - batch.ids % 1000)
    assert batch.ids.min() >= 300_000
    assert np.array_equal(batch.obs, obs[batch.ids])
    assert np.array_equal(batch.next_obs, obs[batch.ids] + lengths[:, None])
    assert np.array_equal(batch.reward, lengths)
