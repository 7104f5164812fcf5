"""Seeds, closing, ownership of memory, copies and pickles."""

import copy
import gc
import pickle
import random
import weakref

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer, ReplayMemory, Uniform
from support.buffer_model import add_chain, assert_same, bits

FILM = np.random.default_rng(0).integers(256, size=(80, 2, 8, 8), dtype=np.uint8)


def draws(seed):
    buffer = ReplayBuffer(100, seed=seed)
    add_chain(buffer, range(101))
    return tuple(buffer.sample(20).ids.tolist())


def test_a_seed_fixes_the_draws_and_no_seed_does_not():
    seeds = [0, 1, 2**64, 2**128 - 1]
    assert [draws(seed) for seed in seeds] == [draws(seed) for seed in seeds]
    assert len({draws(seed) for seed in [*seeds, None, None]}) == 6


def test_the_global_generators_are_left_alone():
    before = pickle.dumps((random.getstate(), np.random.get_state()))
    draws(None)
    assert pickle.dumps((random.getstate(), np.random.get_state())) == before


@pytest.mark.parametrize("cleared", [False, True])
def test_an_empty_buffer(cleared):
    buffer = ReplayBuffer(1e3, sampler=Prioritized())
    if cleared:
        add_chain(buffer, range(4))
        buffer.clear()
    buffer.end_episode()
    buffer.clear()
    assert (len(buffer), buffer.capacity, buffer.ids().tolist()) == (0, 1000, [])
    assert all(type(value) in (int, float) for value in buffer.stats().values())
    for call in (lambda: buffer.sample(1), lambda: buffer.sample_sequences(1, 2)):
        with pytest.raises(ValueError, match="empty"):
            call()
    for call in (lambda: buffer.get([0]), lambda: buffer.update_priorities([3], [1])):
        with pytest.raises(IndexError, match="empty"):
            call()
    assert add_chain(buffer, [3, 4]) == [3 if cleared else 0]


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize(
    "use",
    [
        len, pickle.dumps, ReplayBuffer.ids, ReplayBuffer.stats, ReplayBuffer.clear,
        ReplayBuffer.end_episode, lambda b: b.add(0, 0, 0, 0, False), lambda b: b.sample(1),
        lambda b: b.extend([0], [0], [0], [0], [0]), lambda b: b.get([0]), lambda b: b.history(0),
        lambda b: b.update_priorities([0], [1]), lambda b: b.update_extras([0], [1]),
    ],
)  # fmt: skip
def test_a_closed_buffer_says_so(use, steps):
    with ReplayBuffer(4, history_length=2) as buffer:
        add_chain(buffer, range(steps + 1))
    buffer.close()
    assert "closed" in repr(buffer)
    with pytest.raises(ValueError, match="closed"):
        use(buffer)


def test_a_view_of_a_batch_outlives_other_batches_and_the_buffer():
    buffer = ReplayBuffer(100, seed=0)
    add_chain(buffer, FILM)
    batch = buffer.sample(1000)  # large enough to come from the pool of blocks
    arrays = [value for value in vars(batch).values() if value is not None]
    assert all(array.flags.c_contiguous and array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    view, expected = batch.obs[5:], FILM[batch.ids[5:]]
    del batch, arrays
    for _ in range(5):
        buffer.sample(1000).obs.fill(0)
    assert_same(buffer.get(buffer.ids()).obs, FILM[:-1])
    buffer.close()
    del buffer
    gc.collect()
    assert_same(view, expected)


def test_the_caller_may_reuse_its_arrays():
    buffer, array = ReplayBuffer(4), FILM[0].copy()
    buffer.add(array, array, 0, array, False, extras=array)
    array.fill(0)
    batch = buffer.sample(1)
    assert_same((batch.obs, batch.action, batch.next_obs, batch.extras), (FILM[:1],) * 4)


def train(buffer, times):
    batches = []
    for t in times:
        obs, ends = {"x": FILM[t] / 255, "y": FILM[t]}, [t % 7 == 6, False]
        next_obs = {"x": FILM[t + 1] / 255, "y": FILM[t + 1]}
        obs["x"][0] += t // 7  # so that no episode starts where the last one ended
        next_obs["x"][0] += t // 7
        buffer.add_vector(obs, [t, t], [t, -t], next_obs, ends, extras=[t, t])
        batches += [buffer.sample(2), buffer.sample_sequences(2, 3, burn_in=1)]
        buffer.update_priorities(batches[-2].ids, batches[-2].reward)
    return [bits(vars(batch)) for batch in batches], buffer.stats()["episodes"]


COPIES = {
    "deepcopy": copy.deepcopy,
    "protocol 2": lambda buffer: pickle.loads(pickle.dumps(buffer, 2)),
    "protocol 5": lambda buffer: pickle.loads(pickle.dumps(buffer, 5)),
}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("stop", [0, 3, 25])
@pytest.mark.parametrize("sampler", [Uniform(replace=False), Prioritized()], ids=repr)
def test_a_copy_and_its_original_go_on_as_an_uninterrupted_run(sampler, stop, how):
    options = {"sampler": sampler, "n_step": 3, "history_length": 3, "obs_divisor": 255, "seed": 5}
    original, uninterrupted = ReplayBuffer(15, **options), ReplayBuffer(15, **options)
    train(original, range(stop))
    train(uninterrupted, range(stop))
    duplicate, expected = COPIES[how](original), train(uninterrupted, range(stop, 40))
    assert train(duplicate, range(stop, 40)) == expected
    assert train(original, range(stop, 40)) == expected


def test_a_dropped_memory_is_freed_without_the_garbage_collector():
    buffer, memory = ReplayBuffer(9), ReplayMemory(9)
    buffer.add(0, 0, 0, 1, False)
    memory.push(np.ones(9), 0, np.ones(9), 0)
    gc.disable()
    try:
        assert (
            len(memory.sample(1)) == len(buffer.sample(1).ids) == len(next(buffer.prefetch(1)).ids)
        )
        engines = [weakref.ref(buffer._core.engine), weakref.ref(memory._rows.engine)]
        del buffer, memory
        assert [engine() for engine in engines] == [None, None]
    finally:
        gc.enable()
