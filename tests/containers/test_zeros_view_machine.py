"""Views of a zeros, and all that derives from them, alias as those of a real array do."""

import numpy as np
import pytest

from support.view_machine import QUICK, ROWS, ViewMachine

# isort: split
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from support.container_kit import torch
from support.zeros_kit import packed


class Machine(ViewMachine):
    LIBRARY = np

    @initialize(
        row=st.sampled_from([(3,), (2, 700), (4, 16, 16), (30, 30, 2), (3, 2, 2, 300)]),
        dtype=st.sampled_from(["uint8", "float32", "int64"]),
        compress=st.booleans(),
    )
    def start(self, row, dtype, compress):
        shape, dtype = (ROWS, *row), getattr(self.LIBRARY, dtype)
        first = packed(shape, dtype, compress=compress)
        self.ours = first, packed(shape, dtype, share=first)
        self.theirs = tuple(self.LIBRARY.zeros(shape, dtype=dtype) for _ in range(2))

    @rule(which=st.integers(0, 9))
    def turn_dense(self, which):
        if which > 7:
            self.ours[which % 2]._turn_dense()

    def array(self, owner, which):
        return owner[which % 4 == 0]

    def content(self, owner):
        return [*map(super().content, owner)]


class TensorMachine(Machine):
    LIBRARY = torch

    def __init__(self):
        pytest.importorskip("torch")
        super().__init__()


TestArrays, TestTensors = Machine.TestCase, TensorMachine.TestCase
TestArrays.settings = TestTensors.settings = QUICK
