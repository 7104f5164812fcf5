"""Compares what a program gives on a second device with what it gives on the CPU."""

import collections
import dataclasses
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

CPU = torch.device("cpu")


def plain(value, device):
    """Nested lists that are equal for equal values. A tensor says whether it is on `device`."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(item, device) for key, item in value.items()}
    if isinstance(value, tuple | list | collections.deque):
        return [plain(item, device) for item in value]
    if isinstance(value, torch.Tensor):
        return [value.device == device, value.dtype, value.shape, value.tolist()]
    return [value.dtype, value.shape, value.tolist()] if isinstance(value, np.ndarray) else value


def assert_as_on_the_cpu(program, device, results_on=None):
    """`program(device)` gives what `program(CPU)` does, with its tensors on `results_on`."""
    results = []
    for given, expected in (CPU, CPU), (device, results_on or device):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        results.append(plain(program(given), expected))
    assert results[1] == results[0]


def frames(count, *shape):
    """Bytes that differ from frame to frame."""
    return torch.from_numpy(
        np.random.default_rng(0).integers(256, size=(count, *shape), dtype="u1")
    )
