"""Steps that are lists, dataclasses and other objects of the program's."""

import collections
import copy
import dataclasses
import gc
import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import goreplay
from goreplay.compat.trees import SumTree
from goreplay.testing import verified
from support.container_kit import exact, frame, stack
from support.own_types import Frozen, Graph, LazyFrames, Loose, Plain, Slotted, SlottedFrames

LINKS = np.array([[0, 1], [1, 0]])


def lazy(n, side=16):
    return LazyFrames([frame(n + back, side)[..., None] for back in range(4)])


def used(frames):
    np.asarray(frames)
    return frames


# For each type: what to name, a step from its number, and the stack in such a step.
STEPS = {
    "frozen": ((), lambda n, side: Frozen(stack(n, side), n), lambda x: x.state),
    "slotted": ((), lambda n, side: Slotted(stack(n, side), n), lambda x: x.state),
    "list": (list, lambda n, side: [stack(n, side), n, [stack(n + 1, side)]], lambda x: x[0]),
    "dataclass": ([Loose], lambda n, side: Loose(stack(n, side), n), lambda x: x.state),
    "object": ([Plain], lambda n, side: Plain(stack(n, side), n), lambda x: x.state),
    "lazy": (
        [LazyFrames],
        lambda n, side: (used(lazy(n, side)), n, lazy(n + 1, side)),
        lambda x: np.moveaxis(np.array(x[0]), -1, 0),
    ),
    "slotted lazy": (
        [SlottedFrames],
        lambda n, side: SlottedFrames(list(stack(n, side))),
        np.array,
    ),
    "graph": (
        [Graph],
        lambda n, side: Graph(x=stack(n, side), links=LINKS),
        lambda x: x.store.graph().store.values["x"],
    ),
    "deque": (
        [collections.deque],
        lambda n, side: collections.deque(stack(n, side), maxlen=4),
        np.array,
    ),
}
every_type = pytest.mark.parametrize(("named", "make", "state"), STEPS.values(), ids=STEPS)


@every_type
def test_an_atari_step_takes_one_frame(named, make, state):
    memory = goreplay.deque((make(n, 84) for n in range(10)), by_value=named)
    before = memory.stats()["bytes"]
    memory.extend(make(n, 84) for n in range(10, 210))
    assert (memory.stats()["bytes"] - before) / 200 <= 7600
    assert memory.stats()["kept_by_reference"] == 0
    assert all(exact(state(x)) == exact(stack(n, 84)) for n, x in enumerate(memory))


@every_type
@pytest.mark.parametrize(
    "twin", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_goes_on_taking_them_apart(named, make, state, twin):
    with verified():
        memory = twin(goreplay.List([make(0, 16)], by_value=named))
        memory.append(make(1, 16))
        assert [exact(state(x)) for x in memory] == [exact(stack(0)), exact(stack(1))]
        assert memory.stats()["kept_by_reference"] == 0
        assert memory[0] in memory
        assert type(memory.pop()) is type(make(0, 16))


@every_type
def test_what_was_stored_or_read_is_let_go(named, make, state):
    memory = goreplay.deque(by_value=named)
    for n in range(30):
        memory.append(item := make(n, 16))
        memory.append(item)
        state(memory[n])
    del item
    for _ in range(4):
        len(memory)
    assert not memory._items.table.flattener.watch


def test_an_object_in_a_cycle_is_let_go():
    (item := Plain(frame(0), 0)).history.append(item)
    memory = goreplay.List([item], by_value=Plain)
    read = memory[0]
    assert read.history[1] is read
    item, read = weakref.ref(item), weakref.ref(read)
    len(memory)
    gc.collect()
    assert (item(), read()) == (None, None)


CHANGES = [
    ("frozen", "object.__setattr__(x, 'reward', 5)"),
    ("slotted", "object.__setattr__(x, 'reward', 5)"),
    ("dataclass", "x.reward = 5"),
    ("dataclass", "x.doubled = 5"),
    ("dataclass", "del x.reward"),
    ("object", "x.extra = 5"),
    ("object", "x.history.append(5)"),
    ("object", "inner = x.history; del x; len(m); len(m); inner.append(5)"),
    ("lazy", "np.asarray(x[2]); x[2].priority = 5"),
    ("lazy", "x[2]._frames.pop()"),
    ("slotted lazy", "x.shape = 5"),
    ("graph", "x.store.values['y'] = 5"),
    ("graph", "inner = x.store.values; del x; len(m); inner.clear()"),
    ("deque", "x.rotate()"),
]


@pytest.mark.parametrize(
    "source", ["m.append(x := make(0, 16))", "m.append(make(0, 16)); x = m[0]"]
)
@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_a_change_raises_once_and_the_item_stays(name, change, source):
    named, make, state = STEPS[name]
    memory = goreplay.List(by_value=named)
    exec(f"{source}; {change}", scope := {"m": memory, "make": make, "np": np})
    with pytest.raises(RuntimeError, match="stays as it was"):
        len(memory)
    assert memory == [make(0, 16)]
    scope.clear()
    assert exact(state(memory[0])) == exact(stack(0))


def test_a_change_to_a_list_raises():
    memory = goreplay.List([item := [frame(0), 0]], by_value=list)
    for change in ("x[1] = 5", "x.append(5)", "x += [5]", "x.reverse()", "del x[0]"):
        with pytest.raises(TypeError, match="assign a new item"):
            exec(change, {"x": memory[0]})
    item[1] = 5
    with pytest.raises(RuntimeError, match="stays as it was"):
        len(memory)
    assert exact(memory.pop()) == exact([frame(0), 0])


@pytest.mark.parametrize("kind", [Loose, Plain])
def test_a_change_is_stored_by_assigning_and_one_object_can_be_refilled(kind):
    memory, item = goreplay.List(by_value=kind), kind(frame(0), 0)
    for item.reward in range(3):
        memory.append(item)
    read = memory[0]
    read.reward = 7
    memory[0] = read
    assert [x.reward for x in memory] == [7, 1, 2]


def test_filling_a_cache_is_no_change_but_writing_into_it_is():
    memory = goreplay.List([lazy(0), Loose(frame(0), 0)], by_value=[LazyFrames, Loose])
    with verified():
        memory.append(frames := lazy(1))
        np.asarray(frames)
        assert exact(np.array(memory[2])) == exact(np.array(frames))
    assert memory[1].doubled.max() == 2
    pixels = np.asarray(memory[0])
    len(memory)
    pixels += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        memory[0]


class Copying(Plain):
    def __setstate__(self, state):
        vars(self).update(copy.deepcopy(state))


def test_a_write_into_an_array_that_the_class_has_copied_raises():
    with pytest.raises(ValueError, match="read-only"):
        goreplay.List([Copying(frame(0), 0)], by_value=Plain)[0].state.fill(1)


@pytest.mark.parametrize("kind", [Frozen, Plain, Copying])
def test_a_write_into_an_objects_tensor_raises(kind):
    torch = pytest.importorskip("torch")
    memory = goreplay.List([kind(torch.zeros(2), 0)], by_value=Plain)
    memory[0].state.add_(1)
    with pytest.raises(RuntimeError, match="stays as it was"):
        len(memory)
    assert memory[0].state.tolist() == [0, 0]


def test_only_a_frozen_dataclass_that_a_copy_can_stand_for_is_copied_unasked():
    by_identity = dataclasses.make_dataclass("Step", ["state"], frozen=True, eq=False)
    extended = type("Extended", (Frozen,), {})
    items = [by_identity(0), extended(0, 0), Plain(0, 0), [0], Loose(0, 0)]
    memory = goreplay.List([*items, Frozen(items[3], 0)])
    assert all(ours is theirs for ours, theirs in zip(memory, items, strict=False))
    assert memory[-1].state is items[3]


def test_post_init_does_not_run_again():
    @dataclasses.dataclass(frozen=True)
    class Step:
        reward: float

        def __post_init__(self):
            object.__setattr__(self, "reward", self.reward * 2)
            object.__setattr__(self, "sign", self.reward > 0)

    assert vars(goreplay.List([Step(1.0)])[0]) == {"reward": 2.0, "sign": True}


def test_stack_gives_one_dataclass_or_list_and_an_array_of_other_objects():
    def item(n):
        return [Frozen(frame(n), n), Slotted(frame(n), n), Loose(frame(n), n)]

    frames = np.stack([frame(2), frame(0)])
    batch = goreplay.List(map(item, range(3)), by_value=[list, Loose]).stack([2, 0])
    assert [type(x) for x in (batch, *batch)] == [list, Frozen, Slotted, Loose]
    assert [exact((x.state, x.reward)) for x in batch] == [exact((frames, np.array([2, 0])))] * 3
    with verified():
        batch = goreplay.List(map(lazy, range(3)), by_value=LazyFrames).stack([2, 0])
    assert exact(np.stack(batch)) == exact(np.stack([lazy(2), lazy(0)]))


@pytest.mark.parametrize("bad", ["list", [[]], None, list[int], [Plain(0, 0)]])
def test_by_value_takes_only_classes(bad):
    with pytest.raises(TypeError, match="by_value takes classes"):
        SumTree(2, by_value=bad)


def test_what_pickle_cannot_copy():
    lock = threading.Lock()
    memory = goreplay.List([Plain(frame(0), lock)], by_value=[Plain])
    assert memory[0].reward is lock
    memory = goreplay.List(by_value=type(lock))
    with pytest.raises(TypeError, match="by_value: pickle cannot copy a lock"):
        memory.append(("text", lock))
    assert (len(memory), memory.stats()["kept_by_reference"]) == (0, 0)


@pytest.mark.parametrize("is_dataclass", [False, True])
def test_a_class_that_is_made_for_each_item_and_cannot_be_replaced_gives_a_warning(is_dataclass):
    def item(n):
        if is_dataclass:
            return dataclasses.make_dataclass("Step", ["state"], frozen=True)(frame(n))
        kind = collections.namedtuple("Step", "state")
        kind.state = frame(n)
        return kind

    with pytest.warns(RuntimeWarning, match="class of its own, Step. Define that once"):
        goreplay.List(map(item, range(170)))


@pytest.mark.filterwarnings("ignore:.*by reference")
@pytest.mark.parametrize("count", [200, 1500])
@pytest.mark.parametrize("shared", [False, True])
def test_stats_counts_what_is_kept_by_reference_once(count, shared):
    memory, table = goreplay.List(), np.zeros(100_000)
    tracemalloc.start()
    try:
        frames = [frame(n, 32) for n in range(count + 4)]
        for n in range(count):
            window = frames[n : n + 4] if shared else [x.copy() for x in frames[n : n + 4]]
            memory.append((Plain(window, str(n)), [table]))
        del frames
        held = tracemalloc.get_traced_memory()[0] + table.nbytes
    finally:
        tracemalloc.stop()
    assert memory.stats()["bytes"] == pytest.approx(held, rel=0.1)


def test_a_write_through_a_tuple_that_outlives_its_object_raises():
    memory = goreplay.List([Plain(([1],), 0)], by_value=[Plain])
    held = memory[0].state
    len(memory), len(memory)
    held[0].append(2)
    with pytest.raises(RuntimeError, match="was changed"):
        len(memory)


@pytest.mark.parametrize("kind", [Loose, Plain])
def test_changing_what_was_read_and_appending_it_raises(kind):
    memory = goreplay.deque([kind(0.0, 0)], by_value=[kind])
    (step := memory[0]).state = 7.0
    with pytest.raises(RuntimeError, match="was changed"):
        memory.append(step)


def test_an_item_with_too_many_values_is_not_blamed_on_its_type():
    with pytest.warns(RuntimeWarning, match="past a limit, such as 256 values"):
        goreplay.deque((([n / 2] * 300, 1) for n in range(100)), by_value=[list])


def test_a_named_tuple_whose_class_is_made_for_each_item_verifies():
    with verified():
        memory = goreplay.List(collections.namedtuple("Step", "reward")(x) for x in range(70))
        assert memory[69].reward == 69
