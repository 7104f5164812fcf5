"""Uses that would go wrong in silence, or crash, end in a warning or an error."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from goreplay import PrioritizedReplayBuffer, ReplayMemory
from goreplay.compat import trees

torch = pytest.importorskip("torch")

from support.adapters import ADAPTERS, stack  # noqa: E402

HOLLOW = """
import pytest, torch
from goreplay import ReplayMemory
from goreplay.compat.utils_memory import Prioritized_ReplayMemory

def hollow(tensor, size):
    tensor.untyped_storage().resize_(size)
    return tensor

for size in (0, 16):
    for tensor in (
        torch.zeros(2, 3).t(),
        torch.zeros(1, 2**20)[:, ::2**18],
        torch.zeros(1, 9, dtype=torch.complex64).conj(),
        torch.zeros(1, 9, dtype=torch.complex64).conj().imag,
    ):
        memory = ReplayMemory(2)
        memory.push(hollow(tensor, size), 0, None, 0)
        assert id(memory.memory[0].state) == id(tensor)
        with pytest.raises(ValueError, match="storage"):
            memory.sample_batch(1)
    for dtype in (torch.uint8, torch.float32):
        frames = hollow(torch.zeros(1, 5, 84, 84, dtype=dtype), size)
        with pytest.raises(ValueError, match="storage"):
            Prioritized_ReplayMemory(5, 2, 0.6, "cpu").push(frames, 0, 0, False)
        memory = ReplayMemory(4, low_footprint=True)
        with pytest.raises((ValueError, RuntimeError), match="storage"):
            for _ in range(4):
                memory.push(frames, 0, frames, 0)
            memory.sample(1)
"""


def test_a_tensor_that_outgrows_its_storage_is_not_read_through_its_strides():
    done = subprocess.run([sys.executable, "-c", HOLLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["plain", "low_footprint", "prioritized"])
def test_a_pickled_sample_is_the_size_of_its_steps(name):
    states, _ = ADAPTERS[name].sample(ADAPTERS[name].make(20, 20), 8)
    assert len(pickle.dumps(states)) < 1.1 * sum(state.numpy().nbytes for state in states)


class Subarray(np.ndarray):
    pass


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (np.zeros(4).view(Subarray), np.zeros(4).view(Subarray)),
        (torch.zeros(4), torch.zeros(4, requires_grad=True)),
        (np.zeros(4), [0.0] * 4),
        (np.zeros(4), np.zeros(4).view(Subarray)),
    ],
)
@pytest.mark.parametrize("column", [0, 2])
def test_states_that_are_mostly_kept_by_reference_warn_once(first, later, column):
    memory, step = ReplayMemory(50), [0, 0, 0, 0]
    step[column] = first
    memory.push(*step)
    step[column] = later

    def push_many():
        for _ in range(500):
            memory.push(*step)

    with pytest.warns(RuntimeWarning, match="by reference") as caught:
        push_many()
    assert [warning.filename for warning in caught] == [__file__]


def test_some_odd_states_and_any_odd_rewards_pass_in_silence():
    memory = ReplayMemory(50)
    for n in range(1000):
        memory.push("odd" if n % 3 == 1 else 0, 0, None, "odd")


def test_the_warning_as_an_error_leaves_the_memory_unchanged():
    memory = ReplayMemory(500)
    for _ in range(99):
        memory.push("odd", 0, None, 0)
    with pytest.raises(RuntimeWarning):
        memory.push("odd", 0, None, 0)
    assert len(memory) == len(memory._rows._kept) == 99


@pytest.mark.parametrize("name", ["plain", "td_memory", "utils_memory"])
def test_a_pickle_from_a_device_that_is_not_here_samples_on_the_cpu(name):
    adapter = ADAPTERS[name]
    pickled = pickle.dumps(adapter.make(8, 5), 0)
    assert b"Vcpu\n" in pickled
    with pytest.warns(RuntimeWarning, match="cuda:99.*CPU"):
        loaded = pickle.loads(pickled.replace(b"Vcpu\n", b"Vcuda:99\n"))
    adapter.push(loaded, stack(5), 5)
    assert adapter.draws(loaded) == adapter.draws(adapter.make(8, 6))
    assert not loaded._rows._kept


@pytest.mark.parametrize("make", [ReplayMemory, lambda size: PrioritizedReplayBuffer(size, 9, 0)])
@pytest.mark.parametrize("odd", [torch.zeros(4), torch.zeros(2, 4), np.zeros(4)])
@pytest.mark.parametrize("field", range(4))
def test_sample_batch_refuses_values_that_would_not_be_one_row_each(make, odd, field):
    memory, step = make(2), [torch.zeros(1, 4)] * 4
    step[field] = odd
    memory.push(*step)
    name = ["state", "action", "next_state", "reward"][field]
    with pytest.raises(ValueError, match=f"of {name}: .*leading axis of 1"):
        memory.sample_batch(1)


@pytest.mark.parametrize("scalar", [3, np.int64(3), torch.tensor(3), torch.tensor([3])])
def test_sample_batch_takes_scalars(scalar):
    memory = ReplayMemory(2)
    memory.push(scalar, scalar, scalar, scalar)
    memory.push(scalar, scalar, None, scalar)
    batch = memory.sample_batch(2)
    assert batch.state.tolist() == [3, 3]
    assert batch.next_state[batch.non_final_mask].tolist() == [3]


@pytest.mark.parametrize(
    ("name", "method"),
    [("plain", "_get_transition"), ("prioritized_memory", "_get_sample_from_segment")],
)
def test_overriding_a_private_method_of_the_original_raises(name, method):
    ours, mixin = ADAPTERS[name].cls, type("Mixin", (), {method: print})
    for bases, body in [((ours,), {method: print}), ((mixin, ours), {})]:
        with pytest.raises(TypeError, match=f"Theirs.{method} would never be called"):
            type("Theirs", bases, body)
        type("Reaching", bases, body | {"sample": eval(f"lambda self: self.{method}()")})
    with pytest.raises(TypeError, match="never be called"):
        setattr(ours.__new__(ours), method, print)


@pytest.mark.parametrize(
    ("tree", "method"),
    [
        (trees.SumTree, "_propagate"),
        (trees.SumTree, "_retrieve"),
        (trees.SumSegmentTree, "_reduce_helper"),
        (trees.MinSegmentTree, "_reduce_helper"),
    ],
)
def test_so_does_overriding_one_of_a_tree(tree, method):
    with pytest.raises(TypeError, match=f"{method} would never be called"):
        type("Theirs", (tree,), {method: print})


def test_a_sum_trees_add_goes_through_an_overridden_update():
    class Squaring(trees.SumTree):
        def update(self, idx, p):
            super().update(idx, p * p)

    tree = Squaring(4)
    tree.add(2.0, "a")
    tree.add([3, 4], ["b", "c"])
    assert tree.total() == 29
