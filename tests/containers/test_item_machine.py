"""Whatever a program holds of a container's items, no write to a stored one is lost in silence.

The model is a list of copies, with a serial number for each. A write must raise at the next call if
it changes something that came from, or went into, an item that is still stored, and only then.
"""

import copy
import pickle
import random

import numpy as np
import pytest

pytest.importorskip("torch")

from support.view_machine import DERIVATIONS, QUICK, seeds, which

# isort: split
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import goreplay
from support.container_kit import Step, exact, frame, is_tensor, stack, torch
from support.platforms import CAN_FORK
from support.safety_kit import in_child

pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
CALLS = {
    "len": len,
    "read": lambda memory: memory[0],
    "loop": lambda memory: next(iter(memory)),
    "stack": lambda memory: memory.stack([0]),
    "append": lambda memory: memory.append(None),
    "pop": lambda memory: memory.pop(),
    "pickle": pickle.dumps,
}


def new_item(n):
    pixels = torch.from_numpy(stack(n, 20))
    values = [pixels, pixels.permute(1, 2, 0), frame(n, 40), frame(n, 5).T, torch.full((2, 3), n)]
    first, second = values[n % 5], values[n // 5 % 5]
    return Step(first, n, second, {"ret": 0.0}) if n % 2 else {"obs": first, "next": (second,)}


def values_of(item):
    if isinstance(item, dict):
        return [item["obs"], item["next"][0]]
    return [item.state, item.next_state]


class Machine(RuleBasedStateMachine):
    @initialize(maxlen=st.sampled_from([None, 3]), compress=st.booleans())
    def start(self, maxlen, compress):
        self.memory = goreplay.List(compress=compress)
        if maxlen:
            self.memory = goreplay.deque(maxlen=maxlen, compress=compress)
        self.maxlen, self.model, self.held, self.serial, self.forked = maxlen, [], [], 0, False
        self.append(0)

    def entry(self, item):
        self.serial += 1
        self.hold(self.serial, item if isinstance(item, dict) else item.reward)
        return self.serial, copy.deepcopy(item)

    def hold(self, serial, value):
        self.held = [*self.held[-7:], (serial, value)]

    @rule(n=seeds)
    def append(self, n):
        self.memory.append(item := new_item(n))
        self.model = [*self.model, self.entry(item)][-(self.maxlen or 99) :]

    @rule(at=which, n=seeds)
    def replace(self, at, n):
        self.memory[at % len(self.model)] = item = new_item(n)
        self.model[at % len(self.model)] = self.entry(item)

    @precondition(lambda self: len(self.model) > 1)
    @rule(at=which)
    def delete(self, at):
        del self.memory[at % len(self.model)], self.model[at % len(self.model)]

    @rule(n=seeds)
    def start_again(self, n):
        self.memory.clear()
        self.model = []
        self.append(n)

    @rule()
    def reverse(self):
        self.memory.reverse()
        self.model.reverse()

    @rule(at=which, side=st.integers(0, 1), way=st.sampled_from(["index", "loop", "sample"]))
    def read(self, at, side, way):
        serial, expected = self.model[at := at % len(self.model)]
        if way == "sample":
            rows = random.Random(0).sample(range(count := len(self.model)), count)
            item = random.Random(0).sample(self.memory, count)[rows.index(at)]
        else:
            item = list(self.memory)[at] if way == "loop" else self.memory[at]
        assert exact(item) == exact(expected)
        self.hold(serial, values_of(item)[side])

    @precondition(lambda self: self.held)
    @rule(at=which, how=st.sampled_from(DERIVATIONS), keep=st.booleans())
    def derive(self, at, how, keep):
        serial, value = self.held[at % len(self.held)]
        if isinstance(value, dict) or 0 in (derived := how(value)).shape:
            return
        if not keep:
            del self.held[at % len(self.held)]
        self.hold(serial if np.shares_memory(value, derived) else None, derived)

    @precondition(lambda self: self.held)
    @rule(at=which, call=st.sampled_from(list(CALLS)), keep=st.booleans(), seed=seeds)
    def write(self, at, call, keep, seed):
        serial, value = self.held[at := at % len(self.held)]
        if isinstance(value, dict):
            value["ret"] = value.get("ret", 0) + 1
        elif is_tensor(value) or value.flags.writeable:
            value[(-1,) * value.ndim] += 1
        else:
            with pytest.raises(ValueError, match="read-only"):
                value += 1
            return
        if not keep:
            del self.held[at], value
        if serial in dict(self.model):
            if CAN_FORK and not self.forked and seed % 10 == 0:  # a child takes long to load Go
                self.forked = True
                in_child(self.raises, call)
            self.raises(call)
        self.same_items()

    def raises(self, call):
        with pytest.raises(RuntimeError, match="stays as it was"):
            CALLS[call](self.memory)

    @rule()
    def same_items(self):
        expected = exact([item for _, item in self.model])
        assert exact(list(self.memory)) == expected
        assert exact(list(pickle.loads(pickle.dumps(self.memory)))) == expected


TestItems = Machine.TestCase
TestItems.settings = QUICK
