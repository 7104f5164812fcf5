"""What the containers store and stack, and how they fare in threads, forks and tight memory."""

import collections
import gc
import itertools
import os
import pickle
import random
import sys
import warnings
import weakref

import numpy as np
import pytest

import goreplay
from goreplay._native import free_memory
from goreplay._records import flattening
from support.container_kit import Opaque, Step, exact, frame, makers, stack, step
from support.platforms import FORK
from support.safety_kit import alongside, in_child, isolated, make_go_collect

every_sequence = pytest.mark.parametrize("kind", [goreplay.deque, goreplay.List])


@pytest.mark.parametrize(
    "arrange",
    [
        lambda before, after: (before, 0, after),
        lambda before, after: {"next": after, "now": ((before[None],),)},
        lambda before, after: (np.moveaxis(after, 0, -1), before),
    ],
)
def test_each_frame_is_stored_once_wherever_it_stands(arrange):
    memory = goreplay.deque((arrange(stack(n), stack(n + 1)) for n in range(50)), maxlen=20)
    assert memory.stats()["frames"] == 20 + 4


def test_arrays_share_frames_and_unwritten_rows_cost_nothing():
    states = goreplay.zeros((10**9, 4, 16, 16), np.uint8)
    next_states = goreplay.zeros(shape=(10**9, 4, 16, 16), dtype=np.uint8, share=states)
    for n in range(20):
        states[n], next_states[n] = stack(n), stack(n + 1)
    assert states.stats()["frames"] == 20 + 4
    assert states.stats()["bytes"] < 20_000
    assert not states[[-1, 10**8]].any()
    assert len(pickle.dumps((states, next_states))) < 20_000


@pytest.mark.parametrize(("compress", "most"), [(False, 7300), (True, 400)])
@pytest.mark.parametrize("scale", [None, 1, 255])
def test_float_frames_are_narrowed_and_frames_can_be_compressed(scale, compress, most):
    def obs(n):
        return stack(n, 84) if scale is None else stack(n, 84) / np.float32(scale)

    memory = goreplay.List(((obs(n), obs(n + 1)) for n in range(10)), compress=compress)
    fixed = memory.stats()["bytes"]
    memory.extend((obs(n), obs(n + 1)) for n in range(10, 410))
    assert (memory.stats()["bytes"] - fixed) / 400 < most
    assert exact(memory[77]) == exact((obs(77), obs(78)))


def test_values_that_vary_are_still_copied():
    memory = goreplay.List(
        (frame(n), n if n % 2 else n / 2, None if n % 3 else frame(n)) for n in range(99)
    )
    assert memory.stats()["kept_by_reference"] == 0


def test_arrays_of_many_lengths_are_all_copied():
    def item(n):
        return np.arange(n * 37, dtype=np.float32), np.full((n, 40), n)

    memory = goreplay.List(map(item, range(200)))
    assert memory.stats()["kept_by_reference"] == 0
    assert exact(list(pickle.loads(pickle.dumps(memory)))) == exact([*map(item, range(200))])


def test_an_item_past_a_limit_is_kept_by_reference(monkeypatch):
    monkeypatch.setattr(flattening, "MAX_FORMS", 3)
    loop = {}
    loop["a"] = loop["b"] = loop
    items = [tuple(range(257)), tuple([None] * 2000), loop, *((0,) * n for n in range(5))]
    memory = goreplay.List(items)
    same = [ours is theirs for ours, theirs in zip(memory, items, strict=True)]
    assert same[:3] + same[-1:] == [True] * 4
    assert memory[3:] == items[3:]


def test_a_named_tuple_that_is_defined_anew_for_each_item(monkeypatch):
    monkeypatch.setattr(flattening, "MAX_FORMS", 100)
    items = [collections.namedtuple("Step", "state")(frame(n)) for n in range(200)]
    memory = goreplay.List(items)
    assert exact(memory[:64]) == exact(items[:64])
    assert exact(memory[64:]) == exact([type(items[0])(*item) for item in items[64:]])
    assert (memory.stats()["frames"], memory.stats()["kept_by_reference"]) == (200, 0)
    subclasses = [type("Step", (type(items[0]),), {})(frame(n)) for n in range(150)]
    assert exact(list(memory := goreplay.List(subclasses))) == exact(subclasses)
    assert memory.stats()["frames"] == 150


@every_sequence
def test_kept_values_stay_with_their_items_after_a_clear_and_in_any_column(kind):
    def item(n):
        return tuple(f"{n}:{column}" for column in range(12))

    memory = kind(map(item, range(3)))
    memory.clear()
    memory.extend(map(item, range(3, 8)))
    assert list(memory) == [*map(item, range(3, 8))]


def test_an_object_is_let_go_with_its_item_and_a_cycle_is_collected():
    memory = goreplay.deque([first := Opaque(1)], maxlen=1)
    first = weakref.ref(first)
    memory.append(Opaque(memory))
    assert first() is None
    twin = pickle.loads(pickle.dumps(memory))
    assert twin[0].value is twin
    memory = weakref.ref(memory)
    gc.collect()
    assert memory() is None


def test_a_failed_write_keeps_nothing():
    memory = goreplay.List()
    with pytest.raises(IndexError):
        memory[0] = Opaque(1)
    assert memory.stats()["kept_by_reference"] == 0


def test_an_item_that_was_read_can_be_found_again():
    memory = goreplay.deque(map(step, range(3)))
    memory.remove(memory[0])
    assert (len(memory), memory[0] in memory, memory == memory.copy()) == (2, True, True)


@every_sequence
def test_a_subclass_keeps_its_attributes(kind):
    subclass = type("Memory", (kind,), {})
    memory = subclass([1, 2])
    memory.position = 7
    twin = memory.copy()
    assert (type(twin), twin.position, list(twin)) == (subclass, 7, [1, 2])


@every_sequence
@pytest.mark.parametrize(
    "reward", [float, lambda n: n if n % 2 else n / 2], ids=["same", "varying"]
)
def test_stack_is_zip_and_np_stack(kind, reward):
    items = [Step(stack(n), n, {"flag": n > 2, "at": np.float32(n)}, reward(n)) for n in range(6)]
    chosen = [5, -2, 0, 5]
    state, action, after, rewards = zip(*(items[at] for at in chosen), strict=True)
    after = {key: np.stack([each[key] for each in after]) for key in ("flag", "at")}
    expected = Step(np.stack(state), np.stack(action), after, np.stack(rewards))
    for indices in (chosen, np.int32(chosen)):
        assert exact(kind(items).stack(indices)) == exact(expected)


def test_stack_gives_tensors_and_object_arrays():
    torch = pytest.importorskip("torch")
    for other in (None, "text"):
        memory = goreplay.List((torch.full((1, 2), n), other) for n in range(3))
        tensors, others = memory.stack(torch.tensor([2, 0]))
        assert exact(tensors) == exact(torch.tensor([[[2, 2]], [[0, 0]]]))
        assert (others.dtype, others.tolist()) == (object, [other] * 2)


@pytest.mark.parametrize(
    ("indices", "error", "message"),
    [
        ([0, 1], ValueError, r"item\.next_state, which is None in some and a ndarray"),
        ([0, 2], ValueError, r"item\.state, .*\(4, 16, 16\).*\(4, 8, 8\)"),
        ([0, 3], ValueError, r"cannot stack item, "),
        ([0, 4], IndexError, "index 4"),
        ([], ValueError, "one or more"),
        ([0.0], TypeError, "integers"),
    ],
)
def test_stack_names_what_it_cannot_join(indices, error, message):
    items = [step(0), step(1)._replace(next_state=None), step(2)._replace(state=stack(2, 8)), None]
    with pytest.raises(error, match=message):
        goreplay.List(items).stack(indices)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: goreplay.zeros(3, object), TypeError, r"List\(\[None\] \* n\)"),
        (lambda: goreplay.zeros(()), ValueError, "shape"),
        (lambda: goreplay.zeros((1e3, 2)), TypeError, "integers"),
        (lambda: goreplay.zeros((2, 2**30)), ValueError, "a row can have"),
        (lambda: goreplay.zeros(2, share=np.zeros(2)), TypeError, "share"),
        (lambda: goreplay.zeros(2, share=goreplay.zeros(2), compress=True), ValueError, "first"),
        (lambda: goreplay.deque(compress="false"), TypeError, "compress"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("item", [lambda n: [stack(n), n], lambda n: (n, Opaque(stack(n)))])
def test_it_warns_once_when_most_content_is_kept_by_reference(item):
    with pytest.warns(RuntimeWarning, match="by reference.* has a (list|Opaque)") as caught:
        goreplay.deque(map(item, range(1500)), maxlen=10)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_few_small_objects_pass_in_silence():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(goreplay.List((stack(n), "left", [n]) for n in range(1500))) == 1500
        assert len(goreplay.List((0.5, "left") for _ in range(1500))) == 1500


def fill_a_deque():
    goreplay.deque((stack(n, 32) for n in range(300)), maxlen=10**6)


def fill_a_list_of_nones():
    memory = goreplay.List([None] * 10**6)
    for n in range(300):
        memory[n] = stack(n, 32)


def fill_zeros():
    rows = goreplay.zeros((10**6, 4, 32, 32), np.uint8)
    for n in range(300):
        rows[n] = stack(n, 32)


@pytest.mark.parametrize("fill", [fill_a_deque, fill_a_list_of_nones, fill_zeros])
def test_it_warns_when_memory_will_run_out(fill, monkeypatch):
    monkeypatch.setattr(free_memory, "available", lambda: (1.4e9, "in memory"))
    fill()
    monkeypatch.setattr(free_memory, "available", lambda: (0.9e9, "in memory"))
    with pytest.warns(RuntimeWarning, match=r"will take 1\.[12] GB.*compress=True") as caught:
        fill()
    assert [warning.filename for warning in caught] == [__file__]


def test_a_list_with_no_limit_warns_before_a_quarter_more_would_not_fit(monkeypatch):
    monkeypatch.setattr(free_memory, "available", lambda: (1e6, "in memory"))
    with pytest.warns(RuntimeWarning, match="on its way to"):
        goreplay.List(frame(n, 512) for n in range(400))


@isolated()
def test_threads_share_a_deque():
    sys.setswitchinterval(1e-5)
    numbers = itertools.count()

    def append():
        memory.append((step(n := next(numbers)), str(n)))

    memory = goreplay.deque(maxlen=200)
    for _ in range(200):
        append()

    def check():
        for item, name in random.sample(memory, 5):
            assert exact(item) == exact(step(int(name)))
        items, names = memory.stack([0, 199])
        assert items.action.tolist() == [*map(int, names)]

    alongside(append, 201, check, 200, threads=2)
    assert memory.stats()["kept_by_reference"] == 200


@FORK
@isolated()
def test_a_forked_child_gets_a_snapshot():
    items = [make(n) for make in makers()[:10] for n in range(3)]
    memory, rows = goreplay.deque(items, compress=True), goreplay.zeros((3, 4, 16, 16), np.uint8)
    rows[0] = stack(0)
    make_go_collect()

    def use():
        memory.append(new := np.ones((5, 500)))  # frames of a new size, in a new runtime
        assert exact(list(memory)) == exact([*items, new])
        rows[1] = rows[0]
        assert exact(rows[1]) == exact(stack(0))
        if os.getppid() == parent:
            memory.pop()
            in_child(use)

    parent = os.getpid()
    in_child(use)
    assert (len(memory), rows[1].any()) == (len(items), False)


def transposed(n):
    return np.ascontiguousarray(stack(n, 84).transpose(1, 2, 0)).transpose(2, 0, 1)


def test_an_array_keeps_its_memory_order_and_still_shares_frames():
    items = [(transposed(n), transposed(n + 1)[None], n) for n in range(20)]
    memory = pickle.loads(pickle.dumps(goreplay.List(items)))
    assert exact(list(memory)) == exact(items)
    assert memory.stats()["frames"] == 20 + 4
    assert memory[3][0].strides == items[3][0].strides
    assert not memory[3][0].flags.writeable
    expected = [np.stack(values) for values in zip(*items, strict=True)]
    assert [np.stack(x).strides[-3:] for x in zip(*memory, strict=True)] == [
        x.strides[-3:] for x in expected
    ]
    assert exact(list(memory.stack(range(20)))) == exact(expected)
    assert memory.stack(range(20))[0].strides == expected[0].strides


def test_a_tensor_keeps_its_memory_order():
    torch = pytest.importorskip("torch")
    pixels = torch.rand(9, 9, 4)
    item = pixels.permute(2, 0, 1).unsqueeze(0), pixels[None].permute(0, 3, 1, 2), pixels[0].T
    memory = goreplay.deque([item])
    assert exact(memory[0]) == exact(item)
    assert [x.stride() for x in memory[0]] == [x.stride() for x in item]
    assert exact(memory.stack([0])[2]) == exact(item[2][None])


@pytest.mark.parametrize("kind", [goreplay.deque, goreplay.List])
def test_making_a_subclass_calls_none_of_its_methods(kind):
    class Memory(kind):
        def extend(self, states, actions):
            super().extend(zip(states, actions, strict=True))

    memory = Memory([(0, 0)])
    memory.extend([1], [2])
    assert list(memory) == [(0, 0), (1, 2)]


def test_compressed_bytes_grow_with_each_frame():
    """A forecast from a few hundred steps would be far off if they grew in large pieces."""
    memory, rng, sizes = goreplay.List(compress=True), np.random.default_rng(0), []
    for _ in range(200):
        frame = np.zeros((84, 84), np.uint8)
        frame[0] = rng.integers(256, size=84)
        memory.append(frame)
        sizes.append(memory.stats()["bytes"])
    assert 84 < np.diff(sizes).min() <= np.diff(sizes).max() < 2000
