"""Holds views of one of our arrays and of the real one, and does the same to both."""

import copy
import pickle

import numpy as np
import pytest

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from goreplay.containers import _checkout
from support.container_kit import exact, is_tensor, torch
from support.platforms import CAN_FORK
from support.safety_kit import in_child

ROWS = 6
QUICK = settings(
    max_examples=60, stateful_step_count=40, derandomize=True, deadline=None,
    suppress_health_check=list(HealthCheck), phases=["generate"],
)  # fmt: skip
which, seeds = st.integers(0, 99), st.integers(0, 99)
bounds = st.none() | st.integers(-ROWS, ROWS)
rows = st.integers(-ROWS, ROWS - 1)
slices = st.builds(slice, bounds, bounds, st.none() | st.integers(1, 3))
DERIVATIONS = [
    lambda x: x.reshape(-1),
    lambda x: x.swapaxes(0, -1),
    lambda x: x[::2],
    lambda x: x[1:],
    lambda x: x[..., ::3],
    lambda x: x[:1].reshape(-1),
    lambda x: x[len(x) // 2] if x.ndim > 1 and len(x) else x,
    lambda x: x[None],
    lambda x: x.flatten(),
    lambda x: x.contiguous() if is_tensor(x) else np.ascontiguousarray(x),
    lambda x: x.detach() if is_tensor(x) else x[::-1],
    lambda x: x.numpy() if is_tensor(x) else as_tensor(x),
]


def as_tensor(array):
    return torch.from_numpy(array) if torch and min(array.strides, default=0) >= 0 else array


def values_like(array, seed):
    """Zeros and ones, which suit any dtype and SB3's flags, and differ from place to place."""
    values = np.random.default_rng(seed).integers(0, 2, tuple(array.shape))
    return (
        torch.from_numpy(values).to(array.dtype) if is_tensor(array) else values.astype(array.dtype)
    )


class ViewMachine(RuleBasedStateMachine):
    """A subclass sets `ours` and `theirs`, and says which arrays they have and how to read them."""

    def __init__(self):
        super().__init__()
        self.views, self.forks, self.idle_bytes = [], 0, _checkout.IDLE_BYTES

    def teardown(self):
        _checkout.IDLE_BYTES = self.idle_bytes

    def array(self, owner, which):
        return owner

    def content(self, owner):
        """All of it, read in a way that takes no view."""
        return exact(owner[list(range(ROWS))])

    def arrays(self, which):
        return self.array(self.ours, which), self.array(self.theirs, which)

    def held(self, which):
        return self.views[which % len(self.views)]

    def hold(self, ours, theirs):
        if theirs.ndim:
            self.views = [*self.views[-5:], (ours, theirs)]

    @invariant()
    def the_views_show_the_same(self):
        for ours, theirs in self.views:
            assert exact(ours) == exact(theirs)

    @rule()
    def read_everything(self):
        assert self.content(self.ours) == self.content(self.theirs)

    @rule(soon=st.booleans())
    def check_in_sooner_or_later(self, soon):
        _checkout.IDLE_BYTES = 1 if soon else self.idle_bytes

    @rule(which=which, key=rows | slices | st.tuples(rows | slices, slices) | st.just(...))
    def take_a_view(self, which, key):
        self.hold(*(array[key] for array in self.arrays(which)))

    @precondition(lambda self: self.views)
    @rule(which=which, how=st.sampled_from(DERIVATIONS), keep=st.booleans())
    def derive_a_view(self, which, how, keep):
        pair = self.held(which) if keep else self.views.pop(which % len(self.views))
        self.hold(*map(how, pair))

    @precondition(lambda self: self.views)
    @rule(which=which, seed=seeds, how=st.integers(0, 2), keep=st.booleans())
    def write_through_a_view(self, which, seed, how, keep):
        pair = self.held(which) if keep else self.views.pop(which % len(self.views))
        values = values_like(pair[1], seed)
        for view in pair:
            if how == 0:
                view[...] = values
            elif how == 1:
                view *= values
            elif is_tensor(view):
                torch.maximum(view, values, out=view)
            else:
                np.maximum.at(view, ..., values)

    @rule(
        which=which,
        key=rows | slices | st.tuples(rows | slices, slices) | st.just([3, 0]),
        seed=seeds,
    )
    def assign(self, which, key, seed):
        ours, theirs = self.arrays(which)
        ours[key] = theirs[key] = values_like(theirs[key], seed)

    @rule(which=which, first=rows, second=rows)
    def swap(self, which, first, second):
        for array in self.arrays(which):
            array[first], array[second] = array[second], array[first]

    @rule(deep=st.booleans())
    def copy_it(self, deep):
        twin = copy.deepcopy(self.ours) if deep else pickle.loads(pickle.dumps(self.ours))
        assert self.content(twin) == self.content(self.theirs)

    @precondition(lambda self: CAN_FORK and self.views and not self.forks)
    @rule(seed=seeds)
    def fork(self, seed):
        """The child has the writes so far, and the parent gets none of the child's."""
        if seed % 8 == 0:  # a child takes long to load Go
            self.forks += 1
            in_child(self.start_child, seed)

    def start_child(self, seed):
        if torch:
            torch.set_num_threads(1)  # its pool of threads would hang after a fork
        self.in_child(seed)

    def in_child(self, seed):
        self.write_through_a_view(0, seed, 0, keep=False)
        self.the_views_show_the_same()
        self.read_everything()
