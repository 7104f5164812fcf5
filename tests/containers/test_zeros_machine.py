"""zeros equals a real array or tensor, for every kind of index and write, errors included."""

import copy
import operator
import pickle

import numpy as np
import pytest

from support.container_kit import exact, outcome, torch
from support.zeros_kit import dense, is_dense, packed

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

ROWS = 6
GRIDS = [(3, 2, 2, 2, 2), (3, 2, 2, 5), (1, 3, 2, 2, 5)]  # with further axes that count steps
numbers = st.integers(-7, 7)
bounds = st.none() | numbers
slices = st.builds(slice, bounds, bounds, st.none() | st.integers(-2, 3))
lists = st.lists(numbers, max_size=3)
masks = st.lists(st.booleans(), min_size=ROWS - 1, max_size=ROWS)
firsts = st.one_of(
    numbers,
    st.builds(np.int32, numbers),
    slices,
    lists,
    masks,
    st.builds(np.array, numbers | masks),
    st.builds(lambda x: np.array([x, x[::-1]], int), lists),
    st.sampled_from([..., None, np.arange(ROWS * 3).reshape(ROWS, 3) % 4 == 1]),
)
further = st.integers(-2, 2) | slices | st.sampled_from([..., None, [0, 1], [1, 1]])
further |= st.sampled_from([slice(None), np.array([[2], [-1]]), [True, False, True]])
keys = firsts | st.builds(lambda first, rest: (first, *rest), firsts, st.lists(further, max_size=2))
views = st.integers(-ROWS, ROWS - 1) | st.builds(slice, bounds, bounds)


class Machine(RuleBasedStateMachine):
    LIBRARY = np
    DTYPES = ("uint8", "float32", "float64", "bool", "int64")

    @initialize(
        row=st.sampled_from([(), (3,), (2, 70), (4, 16, 16), (9, 9, 2), *GRIDS]),
        make=st.sampled_from([packed] * 5 + [dense]),
        data=st.data(),
        compress=st.booleans(),
    )
    def start(self, row, make, data, compress):
        name = data.draw(st.sampled_from(self.DTYPES))
        dtype = np.dtype(name).type if self.LIBRARY is np else getattr(self.LIBRARY, name)
        self.sibling = make((ROWS, *row), dtype, compress=compress)
        self.ours = make((ROWS, *row), dtype, share=self.sibling)
        self.theirs = self.LIBRARY.zeros((ROWS, *row), dtype=dtype)

    def both(self, action):
        assert outcome(action, self.ours) == outcome(action, self.theirs)

    def write(self, key, value):
        def all_or_nothing(real):
            # torch writes the rows that come before a bad index, and a packed array writes none.
            operator.setitem(copy.deepcopy(real), key, value)
            real[key] = value

        def assign(each):
            each[key] = value

        ours = outcome(assign, self.ours)
        assert ours == outcome(assign if is_dense(self.ours) else all_or_nothing, self.theirs)

    def values(self, shape, seed, dtype="float64"):
        return np.random.default_rng(seed).integers(0, 3, shape).astype(dtype) * 1

    def key(self, key):
        def read(part):
            return outcome(lambda real: real[part], self.theirs)

        # A second fault may win over a bad first index, which torch overlooks in an empty result.
        if isinstance(key, tuple) and (first := read(key[0]))[0] == "raises" and read(key) != first:
            return key[0]
        return key

    @invariant()
    def same_content(self):
        self.both(lambda each: (each[:], len(each), tuple(each.shape), str(each.dtype), each.ndim))

    @rule(key=keys)
    def read(self, key):
        self.both(lambda each: each[self.key(key)])

    @rule(key=keys, seed=st.integers(0, 3), axes=st.integers(0, 4), exact=st.booleans())
    def assign(self, key, seed, axes, exact):
        key = self.key(key)
        try:
            shape = tuple(self.theirs[key].shape)[axes:]
        except (IndexError, ValueError):
            shape, exact = (), True  # with two faults, either error would be right
        value = self.values(shape, seed)
        if exact:
            value = (
                value.to(self.theirs.dtype)
                if torch and self.LIBRARY is torch
                else value.astype(self.theirs.dtype)
            )
        if self.LIBRARY is np or not repeats(self.theirs, key):  # torch leaves the winner open
            self.write(key, value)

    @rule(key=firsts, value=st.sampled_from([0, 1, 2.5, True]))
    def assign_a_number(self, key, value):
        self.write(self.key(key), value)

    @rule(row=numbers)
    def assign_what_does_not_fit(self, row):
        self.write(row, self.values((5, 5), 0))

    @rule(key=views | lists.map(set).map(sorted))
    def add_in_place(self, key):
        def action(each):
            each[key] += 1

        if not repeats(self.theirs, key):
            self.both(action)

    @rule(key=views, inner=further, between=st.booleans())
    def write_into_a_view(self, key, inner, between):
        def action(each):
            view = each[key]
            if between:
                each[0] = 2
            view[inner] = 1
            return view if view.ndim else None

        # Which error torch gives for a list into an empty view depends on the storage behind it.
        is_list = isinstance(inner, list | np.ndarray)
        if self.LIBRARY is np or not is_list or self.theirs[key].numel():
            self.both(action)

    @rule(row=st.integers(0, ROWS - 1))
    def share_frames_with_the_sibling(self, row):
        self.sibling[row] = self.ours[row]
        assert exact(self.sibling[row]) == exact(self.theirs[row])

    @rule()
    def use_it_whole(self):
        self.both(lambda each: (each == 1, each * 2, 2 + each, each.sum(), list(each)))
        self.both(lambda each: np.asarray(each[:].tolist()))
        self.both(bool)

    @rule(chance=st.integers(0, 7))
    def turn_dense(self, chance):
        if chance == 7:
            self.ours._turn_dense()

    @rule(deep=st.booleans())
    def go_on_with_a_copy(self, deep):
        pair = self.ours, self.sibling
        self.ours, self.sibling = copy.deepcopy(pair) if deep else pickle.loads(pickle.dumps(pair))
        pair[0][:] = 1


def repeats(real, key):
    places = np.arange(np.prod(real.shape)).reshape(real.shape)
    try:
        chosen = np.asarray(
            (torch.from_numpy(places) if torch and torch.is_tensor(real) else places)[key]
        )
    except (IndexError, ValueError):
        return False
    return len(np.unique(chosen)) < chosen.size


class TensorMachine(Machine):
    LIBRARY = torch
    DTYPES = ("uint8", "float32", "bool", "bfloat16")

    def __init__(self):
        pytest.importorskip("torch")
        super().__init__()

    def values(self, shape, seed):
        return torch.as_tensor(super().values(shape, seed))

    def key(self, key):
        def typed(part):
            return torch.from_numpy(part) if isinstance(part, np.ndarray) else part

        return super().key(tuple(map(typed, key)) if isinstance(key, tuple) else typed(key))


QUICK = settings(
    max_examples=150, stateful_step_count=25, derandomize=True, deadline=None,
    suppress_health_check=list(HealthCheck), phases=["generate"],
)  # fmt: skip
TestArrays = Machine.TestCase
TestTensors = TensorMachine.TestCase
TestArrays.settings = TestTensors.settings = QUICK
