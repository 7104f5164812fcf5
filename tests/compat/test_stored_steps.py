"""A write into a step that a drop-in's `memory` shows raises. Its samples are the caller's own."""

import pickle

import numpy as np
import pytest

import goreplay
from goreplay.compat import td_memory
from support.container_kit import exact

torch = pytest.importorskip("torch")


def filled(capacity=3):
    memory = goreplay.ReplayMemory(capacity)
    memory.push(torch.ones(1, 400), torch.tensor(1), np.ones(3), torch.ones(1))
    memory.push(torch.ones(1, 400), torch.ones(2, dtype=torch.bfloat16), np.ones(3), [1])
    return memory


@pytest.mark.parametrize(
    "call", ["len(m)", "m.sample(1)", "m.push(0, 0, 0, 0)", "m.memory[0]", "pickle.dumps(m)"]
)
@pytest.mark.parametrize(
    "write",
    [
        "m.memory[0].reward.add_(10)",
        "m.memory[:][1].state.numpy()[0, 5] = 3",
        "m.memory[-1].action.mul_(2)",  # which has another type than the first step's
    ],
)
def test_a_write_into_a_tensor_raises_at_the_next_call(write, call):
    exec(write, names := {"m": filled(), "pickle": pickle})
    with pytest.raises(RuntimeError, match=r"changed in place.*before you push it.*clone"):
        exec(call, names)
    assert exact(list(names["m"].memory)) == exact(list(filled().memory))


def test_an_array_is_read_only_and_a_reference_is_the_stored_object():
    memory = filled()
    with pytest.raises(ValueError, match="read-only"):
        memory.memory[0].next_state[0] = 2
    memory.memory[1].reward.append(2)
    assert memory.memory[1].reward == [1, 2]


def test_samples_and_overwritten_steps_may_be_changed():
    memory = filled(2)
    first = memory.memory[0]
    memory.push(torch.zeros(1, 400), 0, np.zeros(3), 0)
    for step in [first, *memory.sample(2)]:
        step.state.add_(5)
    assert [step.state.max().item() for step in memory.memory] == [0, 1]


def test_a_step_of_a_tree_is_watched_too(tmp_path):
    memory = td_memory.ReplayMemory(2)
    memory.add_memory(np.ones(3), 0, 1.0, False, np.ones(3), 1.0)
    memory.get_memory(1)[2][0][2] = 7
    memory.memory.get(0.5)[2][2] = 5
    with pytest.raises(RuntimeError, match="has been changed"):
        memory.save(tmp_path / "memory")
    assert memory.get_memory(1)[2][0][2] == 1
