"""Views of a zeros, and all that derives from them, alias as those of a real array do."""

import numpy as np
import pytest

from support.view_machine import QUICK, ROWS, ViewMachine

# isort: split
from hypothesis import strategies as st
from hypothesis.stateful import initialize

import goreplay
from support.container_kit import torch


class Machine(ViewMachine):
    LIBRARY = np

    @initialize(
        row=st.sampled_from([(3,), (2, 700), (4, 16, 16), (30, 30, 2)]),
        dtype=st.sampled_from(["uint8", "float32", "int64"]),
        compress=st.booleans(),
    )
    def start(self, row, dtype, compress):
        shape, dtype = (ROWS, *row), getattr(self.LIBRARY, dtype)
        first = goreplay.zeros(shape, dtype, compress=compress)
        self.ours = first, goreplay.zeros(shape, dtype, share=first)
        self.theirs = tuple(self.LIBRARY.zeros(shape, dtype=dtype) for _ in range(2))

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
