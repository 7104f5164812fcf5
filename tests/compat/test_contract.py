"""What holds for every replacement."""

import copy
import io
import multiprocessing
import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from support.adapters import ADAPTERS, stack  # noqa: E402
from support.platforms import FORK  # noqa: E402

PRIORITIZED = [name for name, adapter in ADAPTERS.items() if adapter.update]
every_class = pytest.mark.parametrize("adapter", ADAPTERS.values(), ids=ADAPTERS)
every_prioritized = pytest.mark.parametrize("name", PRIORITIZED)


def through_torch_save(memory):
    file = io.BytesIO()
    torch.save(memory, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@every_class
@pytest.mark.parametrize("steps", [0, 6, 17])
@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), through_torch_save]
)
def test_a_copy_goes_on_as_the_memory_would_and_apart_from_it(adapter, steps, clone):
    memory = adapter.make(11, steps)
    if adapter.update and steps:
        getattr(memory, adapter.update)([adapter.first_index(11) + 2], [7.0])
    twin = clone(memory)
    for each in (memory, twin):
        for number in range(steps, steps + 6):
            adapter.push(each, stack(number), number)
    expected = adapter.draws(memory)
    for _ in range(11):
        adapter.push(memory, stack(99), 99)
    assert adapter.draws(twin) == expected


@every_class
def test_a_subclass_keeps_its_own_attributes_and_methods(adapter):
    class Counting(adapter.cls):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.notes = ["mine"]

    twin = copy.deepcopy(adapter.make(8, 8, Counting))
    assert (type(twin), twin.notes) == (Counting, ["mine"])
    assert adapter.draws(twin) == adapter.draws(adapter.make(8, 8))


@FORK
@every_class
def test_a_forked_child_uses_its_own_snapshot(adapter):
    memory, context = adapter.make(8, 8), multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def child():
        torch.set_num_threads(1)  # OpenMP's threads are gone
        adapter.push(memory, stack(8), 8)
        theirs.send(adapter.draws(memory))

    process = context.Process(target=child)
    process.start()
    assert ours.poll(60)
    assert ours.recv() == adapter.draws(adapter.make(8, 9))
    process.join()
    assert adapter.draws(memory) == adapter.draws(adapter.make(8, 8))


@every_class
def test_changing_a_pushed_or_sampled_value_changes_nothing(adapter):
    memory, frames = adapter.make(8), stack(0)
    for number in range(8):
        adapter.push(memory, frames.fill_(number), number)
    for state in adapter.sample(memory, 4)[0]:
        state[...] = 200
    draws = adapter.draws(memory)
    assert len({number for _, number in draws}) > 2
    assert all(pixel == number for pixel, number in draws)


@every_class
def test_an_empty_memory_raises(adapter):
    with pytest.raises(ValueError, match=r"empty|memory of 0|0 stored"):
        adapter.sample(adapter.make(8), 1)


@pytest.mark.parametrize("name", [name for name, a in ADAPTERS.items() if a.warm_up == 1])
def test_capacity_one_holds_the_newest_step(name):
    adapter = ADAPTERS[name]
    assert set(adapter.draws(adapter.make(1, 3), count=1)) == {(2, 2)}


@every_class
@pytest.mark.parametrize("capacity", [0, -1, 2**31, 2.5, "8"])
def test_a_bad_capacity_is_named(adapter, capacity):
    with pytest.raises((ValueError, TypeError), match="capacity"):
        adapter.make(capacity)


FORMS = {
    "tuple": tuple,
    "array": np.array,
    "column": lambda values: np.array(values)[:, None],
    "strided": lambda values: np.repeat(values, 2)[::2],
    "big-endian": lambda values: np.array(values).astype(np.array(values).dtype.newbyteorder(">")),
    "tensor": lambda values: torch.from_numpy(np.array(values)),
    "grad": lambda v: torch.from_numpy(np.array(v))[:, None].requires_grad_(type(v[0]) is float),
    "mixed": lambda values: [torch.from_numpy(np.array([[values[0]]])), *values[1:]],
}


@every_prioritized
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_updates_take_any_form_and_the_last_duplicate_wins(name, form):
    adapter = ADAPTERS[name]
    first, memory, expected = adapter.first_index(5), adapter.make(5, 5), adapter.make(5, 5)
    getattr(memory, adapter.update)(form([first, first + 3, first]), form([0.5, 0.25, 0.125]))
    getattr(expected, adapter.update)([first + 3, first], [0.25, 0.125])
    priorities = memory._rows.priorities().tolist()
    assert priorities == expected._rows.priorities().tolist()
    assert priorities[0] < priorities[3] < priorities[1]


@every_prioritized
@pytest.mark.parametrize(
    ("offsets", "values", "error"),
    [
        ([0, 3], [9.0, 9.0], IndexError),
        ([0, -1], [9.0, 9.0], IndexError),
        ([0, 1], [9.0, -1.0], ValueError),
        ([0, 1], [9.0], ValueError),
        ([0, 1.5], [9.0, 9.0], TypeError),
        ([0, 1], [9.0, "high"], TypeError),
        ([0, 1], [[9.0, 9.0], [9.0, 9.0]], ValueError),
    ],
)
def test_a_bad_update_writes_nothing(name, offsets, values, error):
    adapter = ADAPTERS[name]
    memory = adapter.make(5, 3)
    with pytest.raises(error):
        getattr(memory, adapter.update)([adapter.first_index(5) + x for x in offsets], values)
    adapter.push(memory, stack(3), 3)
    assert memory._rows.priorities().tolist() == [1, 1, 1, 1, 0]


@every_prioritized
def test_nan_counts_as_zero_in_replay_memory_and_raises_elsewhere(name):
    adapter = ADAPTERS[name]
    memory, indices = adapter.make(2, 2), [adapter.first_index(2)]
    if name in ("prioritized", "slow"):
        memory.update_priority_on_tree(indices, [np.nan])
        # NumPy 1's power can differ from Python's in the last bit.
        least = np.power([0.01], 0.5)[0] if name == "slow" else 0.01**0.5
        assert memory._rows.priorities().tolist() == [least, 1]
    else:
        with pytest.raises(ValueError, match=r"(?i)nan"):
            getattr(memory, adapter.update)(indices, [np.nan])


@pytest.mark.parametrize("name", ["td_memory", "prioritized_memory", "utils_memory"])
def test_zero_priorities_are_never_drawn(name):
    adapter = ADAPTERS[name]
    memory, first = adapter.make(3, 3), adapter.first_index(3)
    getattr(memory, adapter.update)([first, first + 2], [0, 0])
    assert set(adapter.draws(memory)) == {(1, 1)}
    getattr(memory, adapter.update)([first + 1], [0])
    with pytest.raises(ValueError, match="all 0"):
        adapter.sample(memory, 1)


@pytest.mark.parametrize("steps", [0, 8])
@pytest.mark.parametrize(
    ("name", "method", "step"),
    [
        ("plain", "push", (1, 2, 3)),
        ("low_footprint", "push", (stack(9), 0, torch.zeros(4), 0)),
        ("td_memory", "add_memory", ("odd", 0, 0, 0, 0, -1.0)),
        ("prioritized_memory", "append", (0, 0, 0, 0, np.ones(2))),
        ("mxnet_memory", "append", (np.ones((84, 84)), 0, "much", False)),
        ("utils_memory", "push", (stack(9), 0, 999, False)),
    ],
)
def test_a_failed_push_changes_nothing(name, method, step, steps):
    adapter = ADAPTERS[name]
    memory = adapter.make(8, steps)
    with pytest.raises((TypeError, ValueError)):
        getattr(memory, method)(*step)
    for number in range(steps, 12):
        adapter.push(memory, stack(number), number)
    assert adapter.draws(memory) == adapter.draws(adapter.make(8, 12))
    assert not memory._rows._kept
