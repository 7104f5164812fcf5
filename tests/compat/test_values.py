"""Values of every type come back from the replacements as they went in."""

import gc
import pickle
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest

from goreplay import PrioritizedReplayBuffer_slow, ReplayMemory, Transition
from goreplay._native import draws
from goreplay.compat import _draws, mxnet_memory

torch = pytest.importorskip("torch")

VALUES = [
    torch.tensor([[-0.0, float("nan"), 1e-45]]),
    torch.tensor(3),
    torch.arange(600.0).reshape(2, 300).T,
    torch.arange(200, dtype=torch.bfloat16),
    torch.tensor([1 + 2j]).conj(),
    torch.tensor([1 + 2j]).conj().imag,
    torch.tensor([True, False]),
    torch.zeros(0, 3),
    torch.ones(1).expand(2, 3),
    np.arange(300, dtype=">f4")[::2],
    np.array(2.5),
    np.zeros((0, 2)),
    np.float32(1.5),
    np.int8(-3),
    np.bool_(True),
    2**63,
    2**53 + 1,
    -0.0,
    True,
    None,
    "text",
    {"nested": [1]},
]


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
        assert str(actual.tolist()) == str(expected.tolist())  # the sign of zero
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert repr(actual) == repr(expected)


@pytest.mark.parametrize("first", VALUES, ids=range(len(VALUES)))
def test_any_value_comes_back_after_any_other(first):
    memory, pushed = ReplayMemory(30), [first, first, *VALUES]
    for number, value in enumerate(pushed):
        memory.push(value, number, value, value)
    steps = memory.sample(len(pushed))
    assert sorted(step.action for step in steps) == list(range(len(pushed)))
    for step in steps:
        for value in (step.state, step.next_state, step.reward):
            assert_same(value, pushed[step.action])


def test_values_kept_by_reference_pickle_and_go_with_their_step():
    memory, odd = ReplayMemory(3), torch.ones(7, requires_grad=True)
    for state in (torch.zeros(1), odd, "text"):
        memory.push(state, 0, None, 0)
    assert memory.memory[1].state is odd
    assert pickle.loads(pickle.dumps(memory)).memory[2].state == "text"
    alive = weakref.ref(odd)
    del odd
    for _ in range(3):
        memory.push(None, 0, None, 0)
    assert alive() is None
    assert [step.state for step in memory.memory] == [None] * 3


def test_a_tensor_without_storage_is_never_read():
    memory, hollow = ReplayMemory(2), torch.ones(1000)
    hollow.untyped_storage().resize_(4)
    memory.push(hollow, 0, None, 0)
    assert id(memory.memory[0].state) == id(hollow)


def test_a_sampled_tensor_can_change_while_another_is_in_a_graph():
    memory, weight = ReplayMemory(2), torch.ones(1, requires_grad=True)
    for _ in range(2):
        memory.push(torch.tensor([3.0]), 0, None, 0)
    first, second = memory.sample(2)
    loss = (weight * first.state).sum()
    second.state.zero_()
    loss.backward()
    assert weight.grad.item() == 3


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("changes_dtype", [False, True])
def test_low_footprint_stacks_last_frames(batch, changes_dtype):
    def frames(number):
        dtype = torch.float64 if changes_dtype and number > 2 else torch.float32
        return (
            (number + 100 * torch.arange(batch, dtype=dtype)).view(-1, 1, 1, 1).expand(-1, 4, 2, 2)
        )

    memory = ReplayMemory(10, low_footprint=True)
    for n in range(1, 8):
        memory.push(frames(n), n, None if n == 4 else frames(n + 1), 0)
    steps = sorted(memory.sample(4), key=lambda step: step.action)
    states = [[1, 2, 3, 4], [0, 0, 0, 5], [0, 0, 5, 6], [0, 5, 6, 7]]
    assert [step.state[0, :, 0, 0].tolist() for step in steps] == states
    assert steps[0].next_state is None
    nexts = [[0, 0, 5, 6], [0, 5, 6, 7], [5, 6, 7, 8]]
    assert [step.next_state[0, :, 0, 0].tolist() for step in steps[1:]] == nexts
    assert steps[3].next_state[-1, :, 1, 1].tolist() == [n + 100 * (batch - 1) for n in nexts[2]]


def test_sample_batch_joins_values_that_are_not_tensors():
    memory = ReplayMemory(2)
    memory.push(np.float32([[1, 2]]), 7, None, 0.5)
    batch = memory.sample_batch(1)
    assert (batch.state.tolist(), batch.next_state.tolist()) == ([[1, 2]], [[0, 0]])
    assert (batch.action.tolist(), batch.non_final_mask.tolist()) == ([7], [False])
    memory.push(np.float32([[1, 2]]), "left", None, 0.5)
    with pytest.raises(ValueError, match="action"):
        memory.sample_batch(2)


@pytest.mark.parametrize("population", [213, 214, 256, 257, 1045, 1558, 4096, 100_003, 2**31 - 1])
@pytest.mark.parametrize("count", [0, 1, 5, 6, 21, 22, 85, 86, 128, 213])
def test_draws_are_those_of_random_sample(population, count):
    for seed in range(20):
        random.seed(seed)
        theirs = random.Random(seed)
        picks = _draws.distinct(population, count).tolist()
        assert picks == theirs.sample(range(population), count)
        assert random.random() == theirs.random()
    assert draws._agrees()  # or the bridge's way was never taken


def test_attributes_read_as_the_originals():
    memory = ReplayMemory(3)
    for n in range(4):
        memory.push(n, n, None, n)
    assert (memory.position, memory.index_list, len(memory.memory)) == (1, [0, 1, 2], 3)
    assert memory.memory[-1] == Transition(2, 2, None, 2)
    assert [step.state for step in memory.memory[:2]] == [3, 1]
    assert len(random.sample(memory.memory, 2)) == 2

    slow = PrioritizedReplayBuffer_slow(3, 10, 0)
    slow.e, slow.alpha, slow.abs_error_clipUpper = 0, 1, 9
    for n in range(3):
        slow.push(n, n, None, n)
    slow.update_priority_on_tree([2, 3, 4], [1, 2, 4])
    assert slow.memory.treeArr.tolist() == [7, 6, 1, 2, 4]
    assert slow.memory.get_leaf(6.5) == (2, 1, Transition(0, 0, None, 0))


KEYS = [
    3,
    -1,
    slice(1, None, 2),
    [4, 0],
    np.array([[1], [2]]),
    (2, 1),
    (slice(2), 0),
    ([0, 1], [1, 2]),
    (..., 0),
    None,
    np.arange(5) > 2,
    (),
    [],
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_mxnet_views_index_like_arrays(key):
    memory, array = mxnet_memory.ReplayMemory(1, 5, 1, (3,)), np.zeros((5, 3), np.uint8)
    for n in range(4):
        array[n] = np.arange(3) + 10 * n
        memory.append(array[n], 0, n, False)
    np.testing.assert_array_equal(memory.states[key], array[key], strict=True)


def test_mxnet_views_compute_and_refuse_writes():
    memory = mxnet_memory.ReplayMemory(1, 10**9, 1, (84, 84))
    memory.append(7, 0, 2.5, True)
    assert memory.states[0].min() == 7  # reading all of it would take terabytes
    assert memory.rewards.take([10**9, 1], mode="wrap").tolist() == [2.5, 0]

    memory = mxnet_memory.ReplayMemory(1, 3, 1, (2,))
    memory.append(7, 0, 2.5, True)
    memory.reset()
    assert (memory.size, memory.rewards.sum(), (memory.states == 7).sum()) == (0, 2.5, 2)
    assert memory.copy().rewards.sum() == 0
    for target in (memory.rewards, memory.states[0]):
        with pytest.raises(ValueError, match="read-only"):
            target[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        np.add(memory.rewards, 1, out=memory.rewards)
    assert (7 in memory.states, (memory.states >> 1).max()) == (True, 3)
    memory.clear()
    assert not np.any(memory.terminate_flags)


def test_mxnet_memories_share_one_generator_with_the_originals_seed():
    program = (
        "from goreplay.compat.mxnet_memory import ReplayMemory as M; "
        "print(M(1, 9).rng.rand(), M(1, 9).rng.rand())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program]).split()
    assert list(map(float, printed)) == np.random.RandomState(123456).rand(2).tolist()


def test_plain_mode_returns_tensors_to_their_device_and_the_rest_to_the_cpu(second_device):
    plain, slow = ReplayMemory(2), PrioritizedReplayBuffer_slow(2, 10, 0)
    value = torch.ones(1, 4, device=second_device)
    for memory in (plain, slow):
        memory.push(value, value, value, value)
    assert_same(plain.sample(1)[0].state, value)
    assert plain.sample_batch(1).non_final_mask.device == second_device
    assert_same(slow.sample(1)[0][0].state, value.cpu())


def test_samples_of_small_tensors_bring_on_no_garbage_collections():
    memory = ReplayMemory(200)
    for step in range(200):
        memory.push(*(torch.full((1, 4), step) for _ in range(4)))
    kept = memory.sample(128)
    numbers = [[value.tolist() for value in step] for step in kept]
    memory.sample(128)
    threshold = gc.get_threshold()
    gc.set_threshold(500)  # fewer than a sample's 512 tensors
    try:
        gc.collect(0)
        before = gc.get_stats()
        for _ in range(5):
            memory.sample(128)
        assert gc.get_stats() == before
    finally:
        gc.set_threshold(*threshold)
    assert [[value.tolist() for value in step] for step in kept] == numbers
