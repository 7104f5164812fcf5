"""The right value for each fault of the originals that docs/migration.md lists."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from goreplay import PrioritizedReplayBuffer, PrioritizedReplayBuffer_slow, ReplayMemory
from goreplay.compat import mxnet_memory, td_memory

torch = pytest.importorskip("torch")

from goreplay.compat import prioritized_memory, utils_memory  # noqa: E402

ARGS = SimpleNamespace(
    gamma=0.9, priority_weight=0.5, priority_exponent=1, absolute_error_upper=1e9
)


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)
    np.random.seed(0)


def filled(memory, steps):
    for n in range(steps):
        memory.push(torch.tensor([[n]]), torch.tensor([[n]]), None, torch.tensor([n]))
    return memory


def test_low_footprint_keeps_one_byte_frame_a_step_and_no_view_of_the_stack():
    memory, frames = ReplayMemory(100, True), torch.randint(256, (1, 104, 84, 84)).float()
    for n in range(100):
        memory.push(frames[:, n : n + 4], torch.zeros(1), frames[:, n + 1 : n + 5], torch.zeros(1))
    usage = memory._rows.state()._asdict()
    assert usage["frames"] == 101
    assert usage["bytes"] < 100 * 8000


def test_low_footprint_samples_a_huge_ring_without_listing_it():
    memory = ReplayMemory(2**31 - 1, True)
    for n in range(4):
        memory.push(*[torch.full((1, 4, 1, 1), n)] * 4)
    assert memory.sample(1)[0].state.flatten().tolist() == [0, 1, 2, 3]


def test_prioritized_buffer_samples_its_only_step():
    steps, indices, weights = filled(PrioritizedReplayBuffer(8, 100, 0), 1).sample(3)
    assert ([step.action.item() for step in steps], indices, weights) == ([0] * 3, [0] * 3, [1] * 3)


def test_prioritized_buffer_refuses_the_index_past_its_last_step():
    memory = filled(PrioritizedReplayBuffer(8, 100, 0), 3)
    with pytest.raises(AssertionError, match="index 3 holds no step"):
        memory.update_priority_on_tree([0, 3], [5.0, 5.0])
    assert memory._rows.priorities().tolist() == [1, 1, 1, 0, 0, 0, 0, 0]


def test_prioritized_buffer_leaves_index_tensors_alone():
    memory, indices = filled(PrioritizedReplayBuffer(4, 100, 0), 4), torch.tensor([2, 0])
    memory.update_priority_on_tree(indices, torch.tensor([3.99, 8.99], dtype=torch.float64))
    assert indices.tolist() == [2, 0]
    assert memory._rows.priorities().tolist() == pytest.approx([3, 1, 2, 1])


def test_slow_buffer_counts_its_steps_and_samples_before_it_is_full():
    memory = filled(PrioritizedReplayBuffer_slow(8, 100, 0), 3)
    steps, indices, weights = memory.sample(3)
    assert memory.count == 3
    assert [step.action.item() for step in steps] == [0, 1, 2]
    assert (indices.tolist(), weights.tolist()) == ([7, 8, 9], [1, 1, 1])
    assert filled(memory, 20).count == 8


def test_td_memory_draws_once_from_each_segment_and_counts_to_its_capacity():
    memory = td_memory.ReplayMemory(32)
    for n in range(40):
        memory.add_memory(n, n, 0.0, False, n, 1.0)
    assert memory.count == 32
    assert memory.get_memory(32)[0] == list(range(31, 63))


def test_prioritized_memory_has_the_length_of_its_content():
    memory = prioritized_memory.PrioritizedReplayMemory(ARGS, 3)
    lengths = [len(memory)]
    for _ in range(4):
        memory.append(np.zeros(2), 0, 0.0, np.zeros(2), False)
        lengths.append(len(memory))
    assert lengths == [0, 1, 2, 3, 3]


def test_prioritized_memory_sums_in_float64_and_raises_when_all_is_zero():
    memory = prioritized_memory.PrioritizedReplayMemory(ARGS, 2)
    for _ in range(2):
        memory.append(np.zeros(2), 0, 0.0, np.zeros(2), False)
    memory.update_priorities([1, 2], np.float32([[2**24], [1]]))
    assert memory.tree.total() == 2**24 + 1
    memory.update_priorities([1, 2], [0, 0])
    with pytest.raises(ValueError, match="all 0"):
        memory.sample(1)


def frames_memory(capacity, steps, ends=(), **options):
    memory = mxnet_memory.ReplayMemory(2, capacity, 2, **options)
    memory.rng = np.random.RandomState(0)
    for n in range(1, steps + 1):
        memory.append(n, n, n, n in ends)
    return memory


@pytest.mark.parametrize(
    ("steps", "ends", "lasts"), [(8, [2], {5, 6, 7}), (14, [6], {9, 10, 11, 12, 13})]
)
def test_mxnet_windows_never_cross_the_write_head_or_unwritten_slots(steps, ends, lasts):
    memory, seen, out = frames_memory(10, steps, ends), set(), np.zeros((4, 3), np.uint8)
    for _ in range(50):
        states, actions, _, next_states, _ = memory.sample(4)
        assert np.array_equal(states, actions[:, None] + [-2, -1])
        assert np.array_equal(next_states, states + 1)
        seen |= set(actions.tolist())
        actions = memory.sample_mix(4, out, 0, -2)[0]
        assert np.array_equal(out, actions[:, None] + [-2, -1, 0])
        seen |= set(actions.tolist())
    assert seen == lasts


def test_mxnet_raises_where_no_window_is_valid_and_draws_nothing():
    memory, out = frames_memory(6, 9, range(10)), np.zeros((2, 3), np.uint8)
    for sample in (
        lambda: memory.sample(2),
        lambda: memory.sample_inplace(2, out, 0),
        lambda: memory.sample_last(2, out, 0),
        lambda: memory.sample_mix(2, out, 0, -1),
        lambda: frames_memory(9, 5).sample_last(4, np.zeros((4, 3)), 0),
        lambda: frames_memory(9, 5).sample_mix(2, out, 0, 0),
    ):
        with pytest.raises(ValueError, match="window"):
            sample()
    assert memory.rng.rand() == np.random.RandomState(0).rand()
    assert not out.any()


def test_mxnet_actions_of_one_number_come_back_flat():
    states, actions, *_ = frames_memory(9, 6, action_dim=(1,)).sample(3)
    assert actions.tolist() == (states[:, 1] + 1).tolist()


def test_mxnet_copies_scalar_states():
    memory = frames_memory(4, 6)
    twin = memory.copy()
    memory.append(9, 9, 9, False)
    assert (twin.states[:].tolist(), twin.top) == ([5, 6, 3, 4], 2)
    assert twin.rng is memory.rng


def folded_memory(steps):
    memory = utils_memory.Prioritized_ReplayMemory(5, 4, 0.6, "cpu")
    for n in range(steps):
        memory.push(torch.full((1, 5, 84, 84), n, dtype=torch.uint8), n, -1.9, False)
    return memory


@pytest.mark.parametrize("reward", [128, -129, 300.0, np.int64(200), torch.tensor(200), np.nan])
def test_utils_memory_refuses_any_reward_outside_int8(reward):
    memory = folded_memory(1)
    with pytest.raises(RuntimeError, match="reward"):
        memory.push(torch.zeros(1, 5, 84, 84), 0, reward, False)
    assert len(memory) == 1
    assert memory.sample(1, 0.4)[2].item() == -1


def test_utils_memory_weighs_by_the_smallest_positive_priority():
    memory = folded_memory(3)
    memory.update_priorities([0, 1, 2], [0, 1, 4])
    *_, indices, weights = memory.sample(5, 0.5)
    assert (indices.tolist(), weights.tolist()) == ([1, 2, 2, 2, 2], [1, 0.5, 0.5, 0.5, 0.5])


def test_utils_memory_sums_tensor_priorities_in_float64():
    memory = folded_memory(2)
    memory.update_priorities([0, 1], torch.tensor([[2.0**24], [1.0]], requires_grad=True))
    assert memory.tree.total() == 2**24 + 1
