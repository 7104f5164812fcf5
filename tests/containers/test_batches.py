"""`sample` and `stack` give what the user's own code makes of the built-in's items."""

import collections
import gc
import inspect
import itertools
import random
import weakref
from random import sample as imported_early

import numpy as np
import pytest

import goreplay
import goreplay.testing
from goreplay._records import batches
from support.container_kit import Opaque, Step, exact, frame, makers, outcome, stack, torch

needs_torch = pytest.mark.skipif(
    torch is None, reason="could not import 'torch': No module named 'torch'"
)
pytestmark = pytest.mark.filterwarnings("ignore:goreplay. most of this container")

# Each gives the value that one member has in the item with this number.
VALUES = [
    lambda n: n,
    lambda n: n if n % 3 else n / 2,
    lambda n: n % 2 == 0 if n % 5 else np.bool_(n),
    lambda n: np.float32(n) if n % 2 else float(n),
    lambda n: np.longlong(n),
    lambda n: np.array(n, np.uint8),
    lambda n: np.full(3, n, ">f4"),
    lambda n: np.full((1, 3), n, np.float32 if n % 4 else np.float64),
    lambda n: np.full((n % 3 + 1, 2), n),
    lambda n: np.zeros((0, 2)),
    lambda n: stack(n, 40),
    lambda n: np.moveaxis(stack(n), 0, -1),
    lambda n: frame(n).T if n % 2 else frame(n),
    lambda n: (n, np.full(2, n)),
    lambda n: {"pose": np.full(2, n / 3)},
    lambda n: (n, n / 2 if n % 3 else n, np.float32(n), n % 2 == 0),
    lambda n: (np.int8(n), np.uint8(n) if n % 2 else np.float16(n)),
    lambda n: ((n, 1), (2, n)) if n % 4 else ((n, None), (2, n)),
    lambda n: (n,) * (n % 2 + 1),
    lambda n: f"text {n}",
    lambda n: n if n % 2 else None,
]
JOINS = [np.stack, np.array, np.asarray, np.vstack, np.concatenate, np.hstack, list]
if torch:
    VALUES += [
        lambda n: torch.tensor(n),
        lambda n: torch.tensor([n / 2]),
        lambda n: torch.tensor([n % 2 == 0, True]),
        lambda n: torch.tensor([[n]]) if n % 3 else torch.tensor([[n / 2]]),
        lambda n: torch.full((2, 3), n, dtype=torch.bfloat16),
        lambda n: torch.full((n % 2 + 1, 3), n),
        lambda n: torch.from_numpy(stack(n, 20) / np.float32(255))[None],
        lambda n: torch.from_numpy(stack(n)).permute(1, 2, 0),
    ]
    JOINS += [torch.stack, torch.cat, torch.vstack, torch.tensor]


def described(values):
    """An object array's bytes are addresses, so its members are compared instead."""
    return [x.tolist() if getattr(x, "dtype", None) == np.dtype(object) else x for x in values]


@pytest.mark.filterwarnings("ignore")  # of both sides, about slow or deprecated conversions
@pytest.mark.parametrize("make", VALUES)
def test_a_join_gives_what_it_gives_for_the_items_or_fails_too(make):
    items = [(make(n), make(n + 1)) for n in range(12)]
    memory = goreplay.List(items)
    for join, rows in itertools.product(JOINS, ([7], [0, 6], [5, 0, 1, 2, 2, -1, 3])):
        chosen = [items[row] for row in rows]
        want = outcome(lambda j, x: described(map(j, zip(*x, strict=True))), join, chosen)
        for _ in range(2):  # the second batch is made by what the first has found out
            got = outcome(lambda j, x: described(memory.stack(x, j)), join, rows)
            has_none = any(value is None for item in chosen for value in item)
            advice = want[0] == "raises" and has_none and got == ("raises", ValueError)
            assert got == want or advice, join


def test_each_member_may_have_a_join_of_its_own():
    items = [Step(np.full(3, n), n, np.full((1, 2), n), n / 2) for n in range(9)]
    memory, rows = goreplay.deque(items), [4, 1, 1]
    states, actions, after, rewards = zip(*(items[row] for row in rows), strict=True)
    want = Step(np.stack(states), np.vstack(actions), np.concatenate(after), np.stack(rewards))
    for join in (
        (np.stack, np.vstack, np.concatenate, None),
        {"action": np.vstack, 2: np.concatenate},
    ):
        assert exact(memory.stack(rows, join)) == exact(want)


@needs_torch
@pytest.mark.parametrize("name", ["next_state", 2, ["next_state"]])
def test_an_optional_member_gives_its_values_and_their_mask(name):
    def step(n):
        state = torch.full((1, 4), n / 2)
        return Step(state, torch.tensor([[n]]), state + 1 if n % 3 else None, torch.ones(1) * n)

    memory = goreplay.deque(map(step, range(20)))
    for rows in ([1, 3, 5, 6, 0, 19], [1, 2], [3, 9]):
        batch, items = memory.stack(rows, torch.cat, optional=name), [*map(step, rows)]
        present = [item.next_state for item in items if item.next_state is not None]
        want = torch.cat(present) if present else None, torch.tensor([n % 3 > 0 for n in rows])
        assert exact(batch.next_state) == exact(want)
        assert exact(batch.reward) == exact(torch.cat([item.reward for item in items]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"item\.next_state, which is None in some.*Name it in `optional`"),
        ({"join": np.stack}, "Name it in `optional`"),
        ({"optional": "nxet_state"}, r"no 'nxet_state' in a Step of \.state"),
        ({"join": (np.stack,) * 3}, "join has 3 functions for a Step"),
        ({"join": {"done": np.stack}}, "join: there is no 'done'"),
    ],
)
def test_a_batch_that_cannot_be_made_names_the_cause(options, message):
    memory = goreplay.List(Step(frame(n), n, frame(n) if n else None, 0.0) for n in range(3))
    with pytest.raises(ValueError, match=message):
        memory.stack([0, 1], **options)


def test_a_batch_is_the_callers_own():
    memory = goreplay.List((stack(n, 40), n) for n in range(4))
    for states, _ in (memory.sample(4, np.stack), memory.stack(np.arange(8)[::-2] // 2)):
        states += 1
    assert exact(list(memory)) == exact([(stack(n, 40), n) for n in range(4)])


@pytest.mark.parametrize(
    ("size", "count"), [(0, 0), (21, 5), (22, 5), (277, 64), (278, 64), (70, 70)]
)
def test_every_way_to_sample_makes_the_built_ins_draws(size, count):
    kinds = makers()
    items = [kinds[n % len(kinds)](n) for n in range(size)]
    memory, generator = goreplay.deque(items), random.Random()

    def seeded(draw, source=random):
        source.seed(3)
        return exact([draw(), draw()]), source.getstate()

    want = seeded(lambda: random.sample(items, count))
    assert seeded(lambda: memory.sample(count)) == want
    assert seeded(lambda: random.sample(memory, k=count)) == want
    assert seeded(lambda: imported_early(memory, count)) == want
    assert seeded(lambda: generator.sample(memory, count), generator) == want


def test_a_joined_sample_has_the_same_draws():
    memory = goreplay.List((n, -n) for n in range(500))
    random.seed(0)
    drawn = random.sample(range(500), 40)
    random.seed(0)
    assert memory.sample(40, np.array)[0].tolist() == drawn


@pytest.mark.parametrize("count", [-1, 4, 1.5, "2", None, np.int64(2), True])
def test_a_bad_or_unusual_count_has_the_built_ins_outcome(count):
    want = outcome(random.Random(0).sample, [1, 2, 3], count)
    assert outcome(random.Random(0).sample, goreplay.List([1, 2, 3]), count) == want


def test_random_sample_unpacks_only_the_items_that_it_draws():
    made = []

    class Counted:
        def __setstate__(self, state):
            made.append(state)

    items = [Counted() for _ in range(100)]
    for n, item in enumerate(items):
        item.n = n
    memory = goreplay.List(items, by_value=[Counted])
    made.clear()
    random.sample(memory, 30)
    assert len(made) == 30


def test_random_sample_is_as_before_for_all_else():
    assert [*inspect.signature(random.sample).parameters] == ["population", "k", "counts"]
    assert sorted(random.sample(goreplay.List("ab"), 3, counts=[1, 2])) == ["a", "b", "b"]

    class Doubled(goreplay.List):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    class Rigged(random.Random):
        def random(self):
            return 0.0

    assert all(n % 2 == 0 for n in random.sample(Doubled(range(1, 900, 2)), 5))
    assert Rigged().sample(goreplay.List(range(9)), 3) == Rigged().sample(range(9), 3)


@needs_torch
@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.numpy().fill(-1),
        lambda x: x.unsqueeze_(0),
        lambda x: setattr(x, "data", torch.ones(1, 2)),
    ],
)
def test_a_write_into_a_sampled_tensor_raises_and_leaves_its_neighbours(write, held):
    memory = goreplay.deque((torch.full((1, 2), n / 2), n) for n in range(200))
    items = random.sample(memory, 150)
    write(items[70][0])
    assert all(x.tolist() == [[n / 2] * 2] for x, n in items[:70] + items[71:])
    if not held:
        del items
    with pytest.raises(RuntimeError, match="changed in place"):
        len(memory)
    assert all(x.tolist() == [[n / 2] * 2] for x, n in memory)


@needs_torch
def test_a_view_that_outlives_its_sampled_tensor_is_still_watched():
    memory = goreplay.deque((torch.full((1, 2), n / 2),) for n in range(50))
    view = random.sample(memory, 20)[3][0].numpy()
    len(memory)
    view += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        len(memory)


@needs_torch
def test_the_collector_passes_over_a_sampled_tensor_only_while_it_is_watched():
    memory = goreplay.deque([(torch.ones(2),)])
    [(tensor,)] = memory.sample(1)
    assert not gc.is_tracked(tensor)
    tensor.cycle, alive = tensor, weakref.ref(tensor)
    del tensor
    memory.clear()
    gc.collect()
    assert alive() is None


@needs_torch
@pytest.mark.filterwarnings("ignore")
def test_a_tensor_that_only_looks_like_the_last_is_stored_as_it_is():
    plain = torch.ones(1)
    odd = [torch.tensor([3j]).conj().imag, plain.to_sparse(), torch.ones(1, requires_grad=True)]
    odd += [torch.nested.nested_tensor([plain]), torch.ones(1, device="meta")]
    memory = goreplay.List()
    for value in odd:
        memory.extend([(plain,), (plain,), (value,)])
    found = [value for (value,) in memory[2::3]]
    assert found[0].tolist() == [-3]
    assert all(a is b for a, b in zip(found[1:], odd[1:], strict=True))


@pytest.mark.parametrize("kind", ["deque", "List"])
@pytest.mark.parametrize("order", [iter, reversed])
def test_a_long_loop_sees_what_its_body_assigns_ahead(kind, order):
    def run(memory):
        seen = []
        for at, item in enumerate(order(memory)):
            seen.append(item)
            if at % 37 == 36:
                memory[at + 1 if order is iter else -at - 2] = (np.full(2, -at), Opaque(at % 2))
            if at % 50 == 49:
                memory[at + 2 if order is iter else -at - 3] = (np.full(2, -at), at)
        return exact(seen)

    items = [(np.full(2, n), n) for n in range(390)]
    built_in = collections.deque if kind == "deque" else list
    assert run(getattr(goreplay, kind)(items)) == run(built_in(items))


def test_a_long_loop_over_a_list_ends_where_its_body_has_cut_it():
    def run(memory):
        return [(item, memory.pop()) if item % 20 == 19 else item for item in memory]

    assert run(goreplay.List(range(300))) == run(list(range(300)))


@pytest.mark.parametrize("by_value", [(), list])
def test_a_join_takes_apart_items_that_are_lists(by_value):
    memory = goreplay.deque(([n, 10 + n, 20.0] for n in range(3)), by_value=by_value)
    assert [x.tolist() for x in memory.stack([0, 1, 2], np.array)] == [
        [0, 1, 2],
        [10, 11, 12],
        [20] * 3,
    ]


def test_a_batch_is_the_callers_own_even_beside_an_object():
    memory = goreplay.List((np.zeros(3), "text") for _ in range(2))
    memory.stack([0, 1], list)[0][0][:] = 1
    assert memory[0][0].tolist() == [0] * 3


def test_what_one_container_takes_apart_does_not_change_the_batches_of_another():
    goreplay.List([Opaque(0)], by_value=[Opaque])
    items = [Opaque(1), Opaque(2)]
    assert goreplay.List(items).stack([0, 1]).tolist() == items


def test_sample_reads_as_a_subclass_does():
    class Doubled(goreplay.List):
        def __getitem__(self, index):
            return (2 * super().__getitem__(index),)

    memory = Doubled(range(1, 900, 2))
    assert all(n % 2 == 0 for (n,) in memory.sample(5, optional=[]))
    assert not (memory.sample(5, np.array)[0] % 2).any()


@needs_torch
def test_an_optional_dict_of_tensors_gets_a_tensor_for_its_mask():
    memory = goreplay.List([({"x": torch.ones(1)}, 0), (None, 1)])
    assert exact(memory.stack([0, 1], optional=0)[0][1]) == exact(torch.tensor([True, False]))


def test_an_error_of_an_items_class_does_not_end_a_loop():
    class Fussy:
        def __setstate__(self, state):
            raise IndexError("its own")

    (item := Fussy()).n = 0
    with pytest.raises(IndexError, match="its own"):
        list(goreplay.List([1, item], by_value=[Fussy]))


@pytest.mark.parametrize("join", [np.array, np.vstack, np.concatenate, tuple])
def test_lists_of_numbers_are_joined_without_making_the_items(join, monkeypatch):
    items = [([n, n / 2 if n % 2 else 0], [[n], [1]]) for n in range(6)]
    memory = goreplay.List(items, by_value=[list])
    monkeypatch.setattr(batches.Batches, "of_items", None)
    assert exact(memory.stack(range(6), join)) == exact(tuple(map(join, zip(*items, strict=True))))


def sorted_by_sum(values):
    return sorted(values, key=np.sum)


@pytest.mark.parametrize("join", [np.stack, (np.array, np.vstack), {1: np.array}, sorted_by_sum])
def test_verifying_finds_a_batch_that_differs_from_the_items(join, monkeypatch):
    memory = goreplay.List([(n, np.full(2, n)) for n in range(6)])
    make = batches.Batches.make
    with goreplay.testing.verified():
        memory.sample(3, join)
        monkeypatch.setattr(batches.Batches, "make", lambda *x: tuple(y[::-1] for y in make(*x)))
        with pytest.raises(AssertionError, match=r"the batch\[0\].* differs"):
            memory.sample(3, join)


def test_verifying_calls_the_programs_own_join_once():
    memory, calls = goreplay.List([(n,) for n in range(6)]), itertools.count()
    with goreplay.testing.verified():
        assert memory.sample(3, lambda _: next(calls)) == (0,)
    assert next(calls) == 1


@pytest.mark.filterwarnings("ignore:.*'np.bool_' scalars")  # from torch.tensor, on NumPy 1
@pytest.mark.parametrize("make", VALUES)
def test_verifying_passes_every_batch_that_can_be_made(make):
    memory = goreplay.List([(make(n), [n / 3, None]) for n in range(8)])
    for join in JOINS:
        unverified = outcome(lambda join=join: len(memory.stack(range(8), (join, np.array))))
        with goreplay.testing.verified():
            assert outcome(lambda x=join: len(memory.stack(range(8), (x, np.array)))) == unverified
