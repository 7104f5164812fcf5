"""deque and List equal their built-ins over the whole interface, errors included."""

import collections
import copy
import operator
import pickle
import random

import numpy as np
import pytest

import goreplay
from support.container_kit import exact, makers, outcome

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

items = st.builds(lambda make, n: make(n), st.sampled_from(makers()), st.integers(0, 5))
# The built-ins compare with `==`, which arrays refuse, so searches use values that have none.
comparable = st.sampled_from([None, 0, 1, 1.0, 2, "text 1", (1, 2), {"a": 1}])
several = st.lists(items | comparable, max_size=5)
numbers = st.integers(-9, 9)
indices = numbers | st.builds(np.int64, numbers) | st.sampled_from([True, 1.5, "0", None, 2**40])
bounds = st.none() | numbers
slices = st.builds(slice, bounds, bounds, st.none() | st.integers(-3, 3))
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def has_no_arrays(values):
    return "numpy" not in (text := repr(exact(list(values)))) and "torch" not in text


class Machine(RuleBasedStateMachine):
    def both(self, action):
        assert outcome(action, self.ours) == outcome(action, self.theirs)

    def call(self, method, *args, **options):
        self.both(lambda each: getattr(each, method)(*args, **options))

    @invariant()
    def same_content(self):
        self.both(lambda each: (len(each), bool(each), list(each), list(reversed(each))))

    @invariant()
    def no_object_outlives_its_item(self):
        assert self.ours.stats()["kept_by_reference"] <= len(self.theirs)

    @rule(item=items | comparable)
    def append(self, item):
        self.call("append", item)

    @rule(values=several | st.just(5))
    def extend(self, values):
        self.call("extend", values)

    @rule(count=st.integers(100, 300), kept=st.integers(0, 9))
    def cross_pages(self, count, kept):
        self.call("extend", range(count))
        self.same_content()
        self.both(lambda each: [each.__delitem__(n % len(each)) for n in range(len(each) - kept)])

    @rule()
    def extend_by_itself(self):
        if len(self.theirs) < 10:
            self.both(lambda each: each.extend(each))

    @rule(index=indices, item=items)
    def insert(self, index, item):
        self.call("insert", index, item)

    @rule(index=indices | slices)
    def read(self, index):
        self.both(lambda each: each[index])

    @rule(index=indices, item=items)
    def assign(self, index, item):
        self.both(lambda each: operator.setitem(each, index, item))

    @rule(index=slices, values=several | st.just(5))
    def assign_a_slice(self, index, values):
        self.both(lambda each: operator.setitem(each, index, values))

    @rule(index=indices | slices)
    def delete(self, index):
        self.both(lambda each: operator.delitem(each, index))

    @rule(method=st.sampled_from(["pop", "reverse", "clear"]))
    def without_arguments(self, method):
        self.call(method)

    @rule(method=st.sampled_from(["count", "index", "remove", "__contains__"]), value=comparable)
    def search(self, method, value):
        if has_no_arrays(self.theirs):
            self.call(method, value)

    @rule(value=comparable, start=numbers, stop=numbers)
    def search_a_range(self, value, start, stop):
        if has_no_arrays(self.theirs):
            self.call("index", value, start, stop)

    @rule(values=st.lists(comparable, max_size=3), test=st.sampled_from(COMPARISONS))
    def compare(self, values, test):
        if has_no_arrays(self.theirs):
            for other in (type(self.theirs)(values), tuple(values), copy.copy(self.theirs)):
                self.both(lambda each, other=other: (test(each, other), test(other, each)))

    @rule(values=several, times=st.sampled_from([-1, 0, 1, 2, 1.5]))
    def arithmetic(self, values, times):
        other = type(self.theirs)(values)
        self.both(lambda each: [list(x) for x in (each + other, other + each)])
        self.both(lambda each: each + tuple(values))
        self.both(lambda each: [list(x) for x in (each * times, times * each)])
        if len(self.theirs) < 10:
            self.both(lambda each: operator.iadd(each, tuple(values)) is each)
            self.both(lambda each: operator.imul(each, times) is each)

    @rule(how=st.sampled_from(["copy", "shallow", "deep", "pickle"]))
    def go_on_with_a_copy(self, how):
        source = self.ours
        self.ours = {
            "copy": lambda: source.copy(),
            "shallow": lambda: copy.copy(source),
            "deep": lambda: copy.deepcopy(source),
            "pickle": lambda: pickle.loads(pickle.dumps(source)),
        }[how]()
        assert type(self.ours) is type(source)
        source.clear()

    @rule(seed=numbers, count=st.integers(0, 4))
    def draw(self, seed, count):
        self.both(lambda each: random.Random(seed).sample(each, count))
        self.both(lambda each: random.Random(seed).shuffle(each))

    @rule()
    def change_while_iterating(self):
        def action(each):
            seen = []
            for item in each:
                seen.append(item)
                if len(seen) == 1:
                    each.pop()
            return seen

        self.both(action)

    @rule()
    def has_no_hash(self):
        self.both(hash)

    def teardown(self):
        self.ours.clear()
        stats = self.ours.stats()
        assert (stats["frames"], stats["kept_by_reference"]) == (0, 0)


class DequeMachine(Machine):
    @initialize(values=several, maxlen=st.none() | st.integers(0, 7), compress=st.booleans())
    def start(self, values, maxlen, compress):
        self.ours = goreplay.deque(values, maxlen, compress=compress)
        self.theirs = collections.deque(values, maxlen)

    @invariant()
    def same_limit(self):
        self.both(lambda each: each.maxlen)

    @rule(item=items)
    def appendleft(self, item):
        self.call("appendleft", item)

    @rule(values=several)
    def extendleft(self, values):
        self.call("extendleft", values)

    @rule()
    def popleft(self):
        self.call("popleft")

    @rule(count=indices)
    def rotate(self, count):
        self.call("rotate", count)

    @rule()
    def misuse(self):
        self.call("pop", 0)
        self.both(lambda each: setattr(each, "maxlen", 3))
        self.both(lambda each: type(each)([], -1))
        self.both(lambda each: type(each)([], 1e3))


class ListMachine(Machine):
    @initialize(values=several, compress=st.booleans())
    def start(self, values, compress):
        self.ours, self.theirs = goreplay.List(values, compress=compress), list(values)

    @rule(index=indices)
    def pop_at(self, index):
        self.call("pop", index)

    @rule(reverse=st.booleans())
    def sort(self, reverse):
        self.call("sort", key=lambda item: len(repr(exact(item))) % 3, reverse=reverse)

    @rule(chosen=st.lists(numbers, max_size=4), item=items)
    def index_as_an_object_array(self, chosen, item):
        real = np.fromiter(self.theirs, object, len(self.theirs))
        for index in (chosen, np.array(chosen, int), np.arange(len(real)) % 2 == 0):
            ours, theirs = (outcome(lambda x, i=index: list(x[i]), x) for x in (self.ours, real))
            assert ours == theirs
        if all(-len(real) <= at < len(real) for at in chosen):
            self.ours[np.array(chosen, int)] = [item] * len(chosen)
            for at in chosen:
                self.theirs[at] = item


QUICK = settings(
    max_examples=120, stateful_step_count=30, derandomize=True, deadline=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
TestDeque, TestList = DequeMachine.TestCase, ListMachine.TestCase
TestDeque.settings = TestList.settings = QUICK
pytestmark = pytest.mark.filterwarnings("ignore:goreplay. most of this container")
