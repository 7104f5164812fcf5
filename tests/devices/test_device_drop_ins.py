"""The drop-in classes take tensors from a second device, and sample where the originals do."""

import pickle
from types import SimpleNamespace

import pytest

from support.device_kit import CPU, assert_as_on_the_cpu, frames, torch

pytest.importorskip("torch")

from goreplay.compat import prioritized_memory, replay_memory, td_memory, trees, utils_memory

STACKS = frames(9, 1, 5, 84, 84)


def pushed(memory, device):
    for t, stack in enumerate(STACKS[..., :9, :9].to(device)):
        number = torch.tensor([[t]], device=device)
        memory.push(stack[:, :4], number, None if t == 5 else stack[:, 1:], number[0] / 2)
    return memory


@pytest.mark.parametrize("odd_one", [False, True], ids=["alike", "one differs"])
def test_a_plain_memory_returns_tensors_to_their_device(second_device, odd_one, tmp_path):
    def program(at):
        memory = pushed(replay_memory.ReplayMemory(8), at)
        if odd_one:
            step = memory.memory[0]
            memory.push(*step._replace(reward=step.reward.double()))
        twin = pickle.loads(pickle.dumps(memory))
        return memory.sample(8), memory.sample_batch(8), twin.sample(8), memory.memory[2]

    assert_as_on_the_cpu(program, second_device)


def test_low_footprint_samples_on_the_cpu(second_device):
    def program(at):
        memory = pushed(replay_memory.ReplayMemory(8, low_footprint=True), at)
        return memory.sample(4), memory.sample_batch(4)

    assert_as_on_the_cpu(program, second_device, results_on=CPU)


@pytest.mark.parametrize("name", ["PrioritizedReplayBuffer", "PrioritizedReplayBuffer_slow"])
def test_prioritized_buffers_sample_on_the_cpu(second_device, name):
    def program(at):
        memory = pushed(getattr(replay_memory, name)(8, 10, 0), at)
        _, indices, _ = first = memory.sample(2)
        errors = torch.tensor([3.0, 9], device=at)
        memory.update_priority_on_tree(torch.tensor(indices, device=at), errors)
        return first, memory.sample_batch(4)

    assert_as_on_the_cpu(program, second_device, results_on=CPU)


def test_utils_memory(second_device, tmp_path):
    def program(at):
        memory = utils_memory.Prioritized_ReplayMemory(5, 8, 0.6, at)
        for t, stack in enumerate(STACKS.to(at)):
            number = torch.tensor(t, device=at)
            memory.push(stack.float() if t % 2 else stack, number, number, number > 6)
        *_, indices, weights = memory.sample(2, 0.4)
        memory.update_priorities(indices.to(at), weights + 3)
        *values, indices, weights = pickle.loads(pickle.dumps(memory)).sample(2, 0.4)
        return values, indices.numpy(), weights

    assert_as_on_the_cpu(program, second_device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_prioritized_memory(second_device, dtype, monkeypatch):
    def program(at):
        monkeypatch.setattr(prioritized_memory, "device", at)
        options = {"priority_weight": 0.4, "priority_exponent": 0.5, "absolute_error_upper": 9}
        memory = prioritized_memory.PrioritizedReplayMemory(SimpleNamespace(gamma=1, **options), 8)
        for t in torch.arange(8, device=at):
            state = t.expand(3).to(dtype if t else torch.float64)
            memory.append(state, t, t / 2, state + 1, t == 7)
        indices, *_, weights = memory.sample(4)
        memory.update_priorities(indices, weights + 3)
        return memory.sample(4)

    assert_as_on_the_cpu(program, second_device)


def test_td_memory(second_device):
    def program(at):
        memory = td_memory.ReplayMemory(8)
        for t in torch.arange(8, device=at):
            memory.add_memory(t.expand(3), t, t / 2, t == 7, t.expand(3) + 1, t + 1)
        indices, *_ = memory.get_memory(2)
        memory.update_memory(torch.tensor(indices, device=at), torch.tensor([30.0, 9], device=at))
        return memory.get_memory(4)

    assert_as_on_the_cpu(program, second_device)


def test_trees(second_device):
    def program(at):
        sums, tree, numbers = trees.SumSegmentTree(4), trees.SumTree(4), torch.arange(4, device=at)
        sums[numbers] = numbers / 2
        for number in numbers:
            tree.add(number + 1, number)
        tree.update(numbers[3], numbers[2])
        return sums[numbers], sums.find_prefixsum_idx(numbers / 2), tree.get(numbers[3] * 2)

    assert_as_on_the_cpu(program, second_device)
