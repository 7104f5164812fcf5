"""Views of the SB3 and CleanRL buffers' arrays alias as SB3's do, and samples show their writes."""

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

from support.view_machine import QUICK, ROWS, ViewMachine, seeds, values_like, which

# isort: split
from gymnasium import spaces
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule
from stable_baselines3.common import buffers

from goreplay.integrations import cleanrl, sb3
from support.adapter_kit import ACTIONS, BOX, OBSERVATIONS, draw
from support.container_kit import exact
from support.sb3_kit import environments, steps

NAMES = ["rewards", "dones", "timeouts", "actions", "observations", "next_observations"]
STACKS = spaces.Box(0, 255, (4, 30, 30), np.uint8)
SMALL_FRAMES = spaces.Box(-5, 5, (17,), np.float32)
SET_UPS = [
    (sb3.ReplayBuffer, buffers.ReplayBuffer, STACKS, {}),
    (sb3.ReplayBuffer, buffers.ReplayBuffer, SMALL_FRAMES, {}),
    (sb3.ReplayBuffer, buffers.DictReplayBuffer, OBSERVATIONS["dict"], {}),
    (cleanrl.ReplayBuffer, buffers.ReplayBuffer, BOX, {}),
]


class Machine(ViewMachine):
    @initialize(set_up=st.sampled_from(SET_UPS), count=st.integers(0, 8), compress=st.booleans())
    def start(self, set_up, count, compress):
        ours, theirs, space, options = set_up
        arguments = 2 * ROWS, space, ACTIONS["box"], "cpu", 2
        self.ours = ours(*arguments, **options, compress=compress)
        self.theirs = theirs(*arguments, **options)
        self.steps = steps(environments(2, space, ACTIONS["box"]), 99)
        for _ in range(count):
            self.add()

    def array(self, owner, which):
        array = getattr(owner, NAMES[which % len(NAMES)])
        return array["image"] if isinstance(array, dict) else array

    def content(self, owner):
        arrays = [super(Machine, self).content(self.array(owner, at)) for at in range(len(NAMES))]
        return owner.pos, owner.full, arrays

    @rule()
    def add(self):
        step = next(self.steps)
        self.ours.add(*step)
        self.theirs.add(*step)

    @precondition(lambda self: self.theirs.size())
    @rule(seed=seeds)
    def sample(self, seed):
        ours, theirs = (draw(x, seed, size=3)[:5] for x in (self.ours, self.theirs))
        assert exact(ours) == exact(theirs)

    @rule(which=which, seed=seeds, keep=st.booleans())
    def replace_an_array(self, which, seed, keep):
        if isinstance(old := getattr(self.theirs, name := NAMES[which % len(NAMES)]), dict):
            return
        if keep:
            self.hold(getattr(self.ours, name)[:], old)
        pair = values_like(old, seed), values_like(old, seed)
        setattr(self.ours, name, pair[0])
        setattr(self.theirs, name, pair[1])
        if seed % 2:
            self.hold(*pair)

    @precondition(lambda self: self.theirs.pos < ROWS - 1)
    @rule()
    def move_on(self):
        self.ours.pos = self.theirs.pos = self.theirs.pos + 1

    @precondition(lambda self: self.theirs.pos)
    @rule(rows=st.integers(1, 3))
    def go_back(self, rows):
        self.ours.pos = self.theirs.pos = max(self.theirs.pos - rows, 0)


TestBuffers = Machine.TestCase
TestBuffers.settings = QUICK
