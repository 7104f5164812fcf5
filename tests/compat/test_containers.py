"""The views that stand in for the originals' containers, and attributes that cannot change."""

import copy
import pickle

import numpy as np
import pytest

from goreplay import ReplayMemory

torch = pytest.importorskip("torch")

from support.adapters import ADAPTERS  # noqa: E402

TREES = {
    "slow": "memory",
    "td_memory": "memory",
    "prioritized_memory": "tree",
    "utils_memory": "tree",
}
CAPACITIES = {
    "plain": "capacity",
    "slow": "capacity",
    "td_memory": "max_memory",
    "prioritized_memory": "capacity",
    "mxnet_memory": "memory_size",
}
every_clone = pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda view: pickle.loads(pickle.dumps(view))]
)


@every_clone
def test_a_copy_of_the_steps_is_a_list(clone):
    memory = ReplayMemory(3)
    assert clone(memory.memory) == []
    for n in range(4):
        memory.push(n, n, None, n)
    steps = clone(memory.memory)
    memory.push(9, 9, None, 9)
    assert type(steps) is list
    assert [step.state for step in steps] == [3, 1, 2]


def test_pickled_steps_grow_with_their_number_and_not_its_square():
    memory = ReplayMemory(500)
    for _ in range(500):
        memory.push(torch.rand(1, 4), 0, None, 0)
    for steps in (memory.memory, memory.memory[:]):
        assert len(pickle.dumps(steps)) < 500 * 1000


@every_clone
def test_a_copy_of_a_column_is_an_array(clone):
    memory = ADAPTERS["mxnet_memory"].make(3, 2)
    actions = clone(memory.actions)
    memory.append(0, 9, 0, False)
    assert type(actions) is np.ndarray
    actions[0] = 7
    assert (actions.tolist(), memory.actions.tolist()) == ([7, 1, 0], [0, 1, 9])


def test_what_a_view_gives_pickles_without_private_names():
    for value in (
        ADAPTERS["plain"].make(2, 1).memory,
        ADAPTERS["mxnet_memory"].make(2, 1).actions,
        ADAPTERS["prioritized_memory"].make(2, 1).tree.get(0),
    ):
        pickled = pickle.dumps(value, 2)
        assert b"goreplay.compat._" not in pickled
        assert b"_memory\n_" not in pickled


@every_clone
@pytest.mark.parametrize("name", TREES)
def test_a_tree_refuses_to_be_copied(name, clone):
    with pytest.raises(TypeError, match="the memory itself"):
        clone(getattr(ADAPTERS[name].make(3, 2), TREES[name]))


@pytest.mark.parametrize("attribute", ["max", "capacity", "index", "full"])
@pytest.mark.parametrize("name", TREES)
def test_a_tree_refuses_assignment(name, attribute):
    tree = getattr(ADAPTERS[name].make(3, 2), TREES[name])
    tree.capacity = 3
    with pytest.raises(AttributeError, match="read-only"):
        setattr(tree, attribute, 50)


def test_a_tree_that_is_held_stays_current():
    memory = ADAPTERS["prioritized_memory"].make(3, 2)
    tree = memory.tree
    tree.max = 1
    memory.update_priorities([2], [5.0])
    memory.append(0, 0, 0, 0, False)
    assert (tree.max, tree.index, tree.full) == (5, 0, True)


@pytest.mark.parametrize(("name", "attribute"), CAPACITIES.items())
def test_the_capacity_takes_only_the_value_that_it_has(name, attribute):
    class Restating(ADAPTERS[name].cls):
        def __init__(self, *arguments):
            setattr(self, attribute, 5)
            assert getattr(self, attribute) == 5
            super().__init__(*arguments)
            setattr(self, attribute, 8.0)

    memory = ADAPTERS[name].make(8, cls=Restating)
    with pytest.raises(AttributeError, match=f"{attribute} is fixed at 8"):
        setattr(memory, attribute, 9)
    assert getattr(memory, attribute) == getattr(copy.deepcopy(memory), attribute) == 8


@pytest.mark.parametrize(
    ("name", "slot_at", "slots"),
    [
        ("slow", lambda tree, mass: tree.get_leaf(mass)[0] - 4, [3, 3, 4, 0, 1, 2]),
        ("prioritized_memory", lambda tree, mass: tree.find(mass)[1], [3, 3, 4, 0, 1, 2]),
        ("utils_memory", lambda tree, mass: tree.get(mass)[1], [3, 3, 4, 0, 1, 2]),
        ("td_memory", lambda tree, mass: tree.get(mass)[0] - 4, [3, 4, 0, 1, 2, 2]),
    ],
)
def test_a_mass_between_two_slots_goes_the_originals_way(name, slot_at, slots):
    tree = getattr(ADAPTERS[name].make(5, 5), TREES[name])
    assert [slot_at(tree, mass) for mass in range(6)] == slots
    assert slot_at(tree, np.float32(1)) == slots[1]
    assert slot_at(tree, np.nextafter(1, 2)) == 4
